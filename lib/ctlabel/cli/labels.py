"""ctlabel history, import and export."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from ctlabel.cli.common import Approved, Author, Studies, author_or_login, parse_pairs, say, show_table
from ctlabel.errors import NotFound, Refusal


def history(
    studies: Studies,
    study: Annotated[
        str | None, typer.Argument(help="A study or its patient; without it, every study is listed.")
    ] = None,
    restore: Annotated[
        int | None,
        typer.Option(metavar="REVISION", min=1, max=2**62, help="Make this earlier revision the current label."),
    ] = None,
    author: Author = None,
) -> None:
    """List studies and their label revisions, or restore a revision."""
    from ctlabel.store.checking import stranded_labels
    from ctlabel.store.site import Site

    site = Site(studies)
    site.refresh_if_reachable()
    study = None if study is None else site.study_named(study)
    if restore is not None:
        if study is not None and restore not in {revision.id for revision in site.labels.history(study)}:
            raise NotFound(f"{study} has no revision {restore}.")
        new = site.labels.restore(restore, author_or_login(author))
        say(f"{site.studies.title(new.study)}: {new.structure} is back to revision {restore}, as revision {new.id}.")
    elif study is None:
        patients, current = site.patients(), site.labels.all_current(copies=True)
        rows = []
        for one in site.studies.all():
            labels = ", ".join(f"{name} ({r.kind})" for name, r in current.get(one.id, {}).items())
            patient, day = patients[one.id].cells()
            rows.append((one.id, patient or "unknown", day, one.description, labels, one.problem or ""))
        show_table(("Study", "Patient", "Date", "Series", "Labels", "Problem"), rows)
        for note in (*stranded_labels(site.labels), *site.patient_notes()):
            say(note)
    else:
        now, found = {r.id for r in site.labels.current(study, boxes=True).values()}, site.studies.find(study)
        revisions = []
        say(site.studies.title(study))
        for r in site.labels.history(study):
            notes = {
                "current": r.id in now,
                "set aside": r.standing == "set_aside",
                "some slices only": r.coverage == "slices",
                f"conflict with {r.conflict}": r.conflict,
                "on an earlier image": found and r.fingerprint != found.fingerprint,
            }
            when, state = (
                f"{datetime.fromtimestamp(r.time):%Y-%m-%d %H:%M:%S}",
                ", ".join(n for n, on in notes.items() if on),
            )
            revisions.append((r.id, r.structure, r.kind, r.author, when, r.voxels, r.changed, r.base, state))
        show_table(("Revision", "Structure", "Kind", "Author", "Time", "Voxels", "Changed", "Base", "State"), revisions)


def withdraw(
    study: Annotated[str, typer.Argument(help="A study's id, or its patient.")],
    structure: Annotated[str, typer.Argument(help="The structure whose label is taken back.")],
    studies: Studies,
    author: Author = None,
) -> None:
    """Take a structure of a study back to "not annotated". Its history is kept."""
    from ctlabel.store.site import Site

    site = Site(studies)
    site.refresh_if_reachable()
    study = site.study_named(study)
    for new in site.withdraw(study, [structure], author_or_login(author)):
        undo = f"ctlabel history --restore {new.base.removeprefix('revision ')}"
        say(f"{site.studies.title(study)}: {new.structure} is withdrawn, as revision {new.id}. `{undo}` undoes it.")


def add_structure(
    name: Annotated[str, typer.Argument(help="A structure of your own, or a built-in one to give aliases.")],
    studies: Studies,
    lesion: Annotated[
        bool, typer.Option("--lesion", help="It is a lesion: a scan may have none, one or several.")
    ] = False,
    inside: Annotated[list[str] | None, typer.Option(metavar="ORGAN", help="An organ that it lies in.")] = None,
    alias: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="Another name for it, such as GTV-1. Labels of that name move to it."),
    ] = None,
    author: Author = None,
) -> None:
    """Describe a structure: whether it is a lesion, which organ it lies in, and what else it is called."""
    from ctlabel.store import own_structures
    from ctlabel.store.site import Site

    site = Site(studies)
    site.refresh_if_reachable()
    new = own_structures.add_structure(site, name, lesion=lesion, inside=inside or (), aliases=alias or ())
    facts = [f"{new.name} is {'a lesion' if site.definitions.structures().is_lesion(new.name) else 'a structure'}"]
    facts += [f"lies inside {', '.join(new.inside)}"] * bool(new.inside)
    facts += [f"is also called {', '.join(new.aliases)}"] * bool(new.aliases)
    say("; ".join(facts) + ".")
    if moved := own_structures.gather_aliased_labels(site, new.name, author_or_login(author)):
        say(f"The labels of {moved} scan(s) were moved to {new.name}. Their history keeps the earlier names.")


def import_labels(
    source: Annotated[Path, typer.Argument(help="A label file, a folder of them, or a data set.")],
    studies: Studies,
    study: Annotated[
        str | None, typer.Option(help="The study that the labels belong to.", show_default="the file's name")
    ] = None,
    names: Annotated[str | None, typer.Option(metavar="NAME,NAME", help="The structures of values 1, 2, ...")] = None,
    partial: Annotated[bool, typer.Option(help="Say that the scans may have lesions that are not labelled.")] = False,
    only: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Import only this structure.")] = None,
    rename: Annotated[list[str] | None, typer.Option(metavar="OLD=NEW", help="Import it under another name.")] = None,
    accept_automatic: Annotated[
        bool, typer.Option("--accept-automatic", help="A person has checked what the file marks as a machine's.")
    ] = False,
    author: Author = None,
) -> None:
    """Import labels: label files, DICOM SEG, RTSTRUCT, a MONAI Label or nnU-Net folder, or a public data set."""
    from ctlabel.datasets.cases import import_cases
    from ctlabel.datasets.layouts import find_cases
    from ctlabel.imaging.selection import Selection
    from ctlabel.store.site import Site

    selection, failed = Selection(only or (), parse_pairs(rename, "--rename takes OLD=NEW"), accept_automatic), 0
    cases = find_cases(source, study, dict(enumerate(names.split(","), 1)) if names else None, selection)
    for outcome in import_cases(
        Site(studies), cases, author=author_or_login(author), partial=partial, selection=selection
    ):
        failed += bool(outcome.problem)
        say(f"{outcome.name}: {outcome.problem or '; '.join(outcome.details)}", error=bool(outcome.problem))
    if failed:
        raise Refusal(f"{failed} of {len(cases)} labels were not imported.")
    if unmatched := selection.unmatched():
        raise Refusal(f"No file has a structure {unmatched[0]!r}; they have {', '.join(sorted(selection.seen)[:150])}.")


def export_labels(
    studies: Studies,
    folder: Annotated[Path | None, typer.Argument(metavar="[OUT]", help="A new folder.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The same as OUT.")] = None,
    layout: Annotated[str, typer.Option("--format", help="monailabel, nnunet, seg, rtstruct or csv.")] = "monailabel",
    structure: Annotated[
        list[str] | None, typer.Option(help="Export only this structure; may be repeated.", show_default="all")
    ] = None,
    approved: Approved = False,
) -> None:
    """Export the current labels: with their images, as DICOM, or as tables of measurements."""
    from ctlabel.datasets import exporting
    from ctlabel.engine.exports import TABLES, exporter_named
    from ctlabel.store.checking import stranded_labels
    from ctlabel.store.site import Site

    target = output or folder
    if target is None:
        raise Refusal("Name the folder to export into with -o.")
    site = Site(studies)
    exporter, is_tables = exporter_named(layout), layout == TABLES
    problems = exporting.export_labels(
        site, exporter, target, structure or (), approved=approved, with_rejected=is_tables, with_key=not is_tables
    )
    verdicts = site.reviews.verdicts()
    for study, labels in ({} if approved or is_tables else site.labels.all_current()).items():
        if names := [name for name, label in labels.items() if verdicts.word_for(label) == "rejected"]:
            say(f"Left out {', '.join(names)} of {site.studies.title(study)}, which a reviewer returned.", error=True)
    left_out = {study: problem for study, problem in problems.items() if problem}
    for study, problem in left_out.items():
        say(f"Left out {site.studies.title(study)}: {problem}", error=True)
    for note in stranded_labels(site.labels):
        say(f"{note} They are not exported; `ctlabel check` searches every study.", error=True)
    for note in site.patient_notes():
        say(note, error=True)
    say(f"Exported {len(problems) - len(left_out)} of {len(problems)} labelled studies to {target}.")
    if left_out:
        raise typer.Exit(1)
