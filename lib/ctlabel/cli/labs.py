"""ctlabel labs."""

from pathlib import Path
from typing import Annotated

import typer

from ctlabel.cli.common import Studies, say, show_table
from ctlabel.errors import Refusal

MAX_PROBLEMS_SHOWN = 50


def labs(
    table: Annotated[Path, typer.Argument(metavar="FILE", help="A CSV or .xlsx table of lab values.")],
    studies: Studies,
    window: Annotated[
        int, typer.Option(metavar="DAYS", min=0, max=3650, help="The most days between lab values and their scan.")
    ] = 30,
    cause: Annotated[str | None, typer.Option(help="alcoholic, cholestatic or other, for rows that give none.")] = None,
    encoding: Annotated[
        str, typer.Option(help="The text encoding of a CSV file, such as gb18030.", show_default="UTF-8")
    ] = "utf-8-sig",
) -> None:
    """Import lab values, match them to scans, and print each patient's MELD and grade."""
    from ctlabel.store.lab_table import read_labs
    from ctlabel.store.meld import GRADE_WORDS
    from ctlabel.store.site import Site

    results, problems = read_labs(table, cause=cause, encoding=encoding)
    site = Site(studies)
    site.refresh_if_reachable()
    patients = site.patients()
    site.labs.add(results, window)
    scans: dict[object, list[str]] = {}
    for study, lab in site.labs.matched(patients).items():
        scans.setdefault((patients[study].id.casefold(), lab.day), []).append(site.studies.title(study))
    dated = {patient.id.casefold() for patient in patients.values() if patient.day}
    known = {patient.id.casefold() for patient in patients.values() if patient.known}
    rows = []
    for one in sorted(results, key=lambda one: (one.patient, one.day)):
        key, values = one.patient.casefold(), one.values
        why = (
            "no scan of this patient"
            if key not in known
            else "the scan has no date"
            if key not in dated
            else f"not the nearest within {window} days"
        )
        matched = ", ".join(scans.get((key, one.day), [f"none: {why}"]))
        rows.append((one.patient, one.day, f"{values.meld:.2f}", GRADE_WORDS[values.grade], values.unos_meld, matched))
    if rows:
        show_table(("Patient", "Date", "MELD", "Grade", "UNOS MELD", "Scans"), rows)
    if len(dated) < len({patient.id.casefold() for patient in patients.values()}):
        say("Scans without a known patient and date cannot be matched; list them in patients.csv.")
    for note in site.patient_notes():
        say(note, error=True)
    for problem in problems[:MAX_PROBLEMS_SHOWN]:
        say(problem, error=True)
    if problems:
        raise Refusal(f"{len(problems)} row(s) were left out; {len(results)} were imported.")
