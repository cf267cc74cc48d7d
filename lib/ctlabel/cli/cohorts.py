"""ctlabel batch and report."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ctlabel.cli.common import Model, Options, Studies, parse_pairs, progress_bar, say
from ctlabel.errors import Refusal


def batch(
    model: Model,
    scans: Annotated[str, typer.Argument(metavar="INPUT_DIR", help="A folder of image files and DICOM series.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A new folder, or that of a run to resume.")],
    workers: Annotated[
        int | None,
        typer.Option(min=1, max=256, help="How many scans to work on at once.", show_default="by the cores and memory"),
    ] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Work on this Dask cluster.")] = None,
    studies: Annotated[str | None, typer.Option("--studies", "-s", help="Use this site's retrained models.")] = None,
    option: Options = None,
) -> None:
    """Run a model on every scan in a folder. Run it again to resume."""
    if workers and scheduler:
        raise Refusal("Give --workers or --scheduler, not both.")
    from ctlabel.engine.batch import plan_batch, run_batch
    from ctlabel.engine.cluster import on_dask
    from ctlabel.store.site import Site

    site = Site(studies) if studies else None
    plan, listed = plan_batch(model, scans, output, site, parse_pairs(option))
    for one in {listed, site or listed}:
        one.refresh_if_reachable()
    found = listed.studies.all()
    if not found:
        raise Refusal(f"{scans} holds no CT series and no image file.")
    with progress_bar() as bar:
        task, runner = bar.add_task(model), partial(on_dask, workers=workers, scheduler=scheduler)
        tally = run_batch(
            plan,
            found,
            runner,
            lambda done, total: bar.update(
                task, completed=done, total=total, description=f"{model}: {done} of {total}"
            ),
        )
    say(" ".join([str(tally), *tally.notes, f"{output / 'summary.csv'} has each one's measurements or problem."]))
    if tally.statuses["failed"] or not tally.statuses["done"]:
        raise typer.Exit(1)


def report(
    studies: Studies,
    output: Annotated[Path, typer.Option("--output", "-o", help="The HTML file to write.")] = Path("report.html"),
    server: Annotated[str, typer.Option(help="The server whose OHIF the studies link to.")] = "http://127.0.0.1:8000",
) -> None:
    """Write one page with the project's progress, corrections, scores and the studies to review."""
    if output.suffix.lower() not in (".html", ".htm"):
        raise Refusal(f"The report is HTML, but was to be called {output.name}.")
    if not server.startswith(("http://", "https://")):
        raise Refusal("--server takes an address such as http://host:8000.")
    from ctlabel.engine.progress import team_report
    from ctlabel.files import write_text
    from ctlabel.store.site import Site

    site = Site(studies)
    site.refresh_if_reachable()
    write_text(output, team_report(site, viewer=f"{server.rstrip('/')}/ohif"))
    say(f"Wrote {output}.")
