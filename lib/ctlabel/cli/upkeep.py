"""ctlabel backup, restore and check."""

import math
import shlex
from pathlib import Path
from typing import Annotated

import typer

from ctlabel.cli.common import Studies, say
from ctlabel.errors import Refusal


def backup(
    studies: Studies, output: Annotated[Path, typer.Option("--output", "-o", help="The ZIP file to write.")]
) -> None:
    """Save the labels, lab values and retrained models in one file. The server can go on running."""
    from ctlabel.store.backup import back_up
    from ctlabel.store.site import Site

    written = back_up(Site(studies), output)
    say(f"Wrote {output}, with {written.revisions} revisions in {written.files} files. It does not hold your scans.")
    for problem in written.left_out:
        say(problem, error=True)
    if written.left_out:
        raise Refusal("The backup lacks the damaged files. Keep your earlier backups, which may have them.")


def restore(
    file: Annotated[Path, typer.Argument(help="A file that `ctlabel backup` wrote.")],
    studies: Studies,
    files_only: Annotated[
        bool, typer.Option("--files-only", help="Put back only lost or damaged files, and keep later work current.")
    ] = False,
) -> None:
    """Take the labels and models back to a backup. What they replace is saved first."""
    from ctlabel.store import restoring
    from ctlabel.store.site import Place

    done = restoring.restore(Place.of(studies), file, files_only=files_only)
    say(f"Put back {done.files} file(s){'' if files_only else ' and the index'} from {file}.")
    if done.newer:
        say(f"{done.newer} revision(s) that are not in the backup are no longer in the history.")
    for undo in done.undo:
        site = studies if undo.parent == Place.of(studies).state else undo.parent
        say(f"To undo this: ctlabel restore {shlex.quote(str(undo))} --studies {shlex.quote(str(site))}")


def check(studies: Studies) -> None:
    """Verify every stored mask and weights file, and name the labels whose scan cannot be found."""
    from ctlabel.store.checking import check_files, check_uploads, states_in, stranded_labels
    from ctlabel.store.index import Index
    from ctlabel.store.labels import Labels
    from ctlabel.store.site import Site

    site = Site(studies)
    site.refresh_if_reachable(search_seconds=math.inf)
    damaged, stranded, sound = check_uploads(site), [], 0
    for state in states_in(site.state):
        index = Index(state)
        findings = check_files(index, state)
        damaged, sound = damaged + findings.problems, sound + len(findings.intact)
        stranded += stranded_labels(Labels(index, state))
    for problem in (*damaged, *stranded):
        say(problem, error=True)
    advice = [f"{len(damaged)} file(s) are damaged: run `ctlabel restore FILE --files-only`."] * bool(damaged)
    if stranded:
        advice.append(
            f"{len(stranded)} labelled scan(s) are missing: put them back under any name, or withdraw the labels."
        )
    if advice:
        raise Refusal(" ".join(advice))
    say(f"All {sound} mask and weights files are sound, and every label has its scan.")
