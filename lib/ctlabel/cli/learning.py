"""ctlabel train, models and evaluate."""

import threading
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from ctlabel.cli.common import Options, Studies, parse_pairs, progress_bar, say, show_table
from ctlabel.errors import Refusal

Model = Annotated[str, typer.Argument(help="lung, lung_nodule or lung_nodule_click.")]


def train(
    model: Model,
    studies: Studies,
    seconds: Annotated[int | None, typer.Option(help="Time budget for fitting.", show_default="the model's")] = None,
    option: Options = None,
) -> None:
    """Retrain a model from the labels, and serve it if it does better. An interrupted run is resumed."""
    from ctlabel.engine.registry import trained_pipeline
    from ctlabel.engine.training import carry_out, run_to_do
    from ctlabel.learning.runs import Runs
    from ctlabel.store.site import Site

    pipeline, site = trained_pipeline(model), Site(studies)
    site.refresh_if_reachable()
    runs, given = Runs(site), {**parse_pairs(option), **({} if seconds is None else {"seconds": seconds})}
    finished = threading.Event()
    with runs.exclusively(), progress_bar() as bar:
        run, task = run_to_do(site, pipeline, given), bar.add_task(f"Training {pipeline.name}", total=1)

        def follow() -> None:
            while not finished.wait(1):
                bar.update(task, completed=runs.get(run.id).progress)

        threading.Thread(target=follow, daemon=True).start()
        try:
            ended = carry_out(site, run.id)
        finally:
            finished.set()
    say("\n".join(ended.messages[:-1]))
    if ended.status != "DONE":
        raise Refusal(ended.messages[-1])
    say(ended.messages[-1])


def models(
    studies: Studies,
    model: Annotated[str | None, typer.Argument(help="Show this model's scores by held-out study.")] = None,
    rollback: Annotated[
        bool, typer.Option("--rollback", help="Serve the version that the served one replaced.")
    ] = False,
    to: Annotated[int | None, typer.Option(min=0, help="Serve this version instead; 0 is the shipped one.")] = None,
) -> None:
    """List model versions with their scores, or roll one back."""
    from ctlabel.engine.registry import PIPELINES, trained_pipeline
    from ctlabel.learning.versions import SHIPPED, Versions
    from ctlabel.store.site import Site

    versions = Versions(Site(studies))
    if rollback or to is not None:
        if model is None:
            raise Refusal("Name the model to roll back: ctlabel models lung --rollback --studies DIR.")
        learner = trained_pipeline(model).learner
        say(f"{learner.name} now serves version {versions.roll_back(learner, to)}.")
        return
    rows = []
    for pipeline in dict.fromkeys(trained_pipeline(name) for name in ([model] if model else PIPELINES)):
        served = versions.served(pipeline.name)
        rows.append(
            (pipeline.name, SHIPPED, "yes" * (served == SHIPPED), "shipped", "", pipeline.validation("shipped"))
        )
        for v in versions.all(pipeline.name):
            made = f"{datetime.fromtimestamp(v.time):%Y-%m-%d %H:%M} from {v.record['parent']}"
            rows.append(
                (
                    v.model,
                    v.number,
                    "yes" * (served == v.number),
                    made,
                    str(len(v.record["training"])),
                    v.record["verdict"],
                )
            )
    show_table(("Model", "Version", "Served", "Made", "Studies", "Scores when made"), rows)
    scores = [
        (v.number, s["study"], "corrected" if s["corrected"] else "accepted", f"{s['before']:.4f}", f"{s['after']:.4f}")
        for v in (versions.all(trained_pipeline(model).name) if model else ())
        for s in v.record["held_out"]
    ]
    if scores:
        show_table(("Version", "Held-out study", "Label", "Parent's score", "Score"), scores)


def evaluate(
    model: Model,
    studies: Studies,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A folder for CSV files and plots.")] = None,
    version: Annotated[
        int | None, typer.Option(min=0, help="0 is the shipped one.", show_default="the served one")
    ] = None,
) -> None:
    """Score a model on the labelled patients that it was not trained on."""
    from ctlabel.engine.evaluation import evaluate as run
    from ctlabel.reports.evaluation import METRICS
    from ctlabel.store.site import Site

    site = Site(studies)
    site.refresh_if_reachable()
    with progress_bar() as bar:
        task = bar.add_task(f"Scoring {model}")
        report = run(
            site, model, version=version, tick=lambda done, total: bar.update(task, completed=done, total=total)
        )
    say(f"{report.model} {report.version}. Overall figures are means over patients, with 95% intervals.")
    if report.cases:
        formats = {metric: ".1f" if metric == "hd95_mm" else ".4f" for metric in METRICS}
        rows = [(c.study, c.structure, *(format(getattr(c, m), f) for m, f in formats.items())) for c in report.cases]
        for structure, by in report.overall().items():
            rows.append(
                (f"Overall, {by['dice'].patients} patients", structure, *(format(by[m], f) for m, f in formats.items()))
            )
        show_table(("Study", "Structure", "Dice", "HD95, mm", "Sensitivity", "Specificity"), rows)
    if rates := report.froc_rows():
        show_table(
            ("False positives a scan", "Sensitivity"), [(r, f"{s:.3f} ({a:.3f} to {b:.3f})") for r, s, a, b in rates]
        )
        lesions = sum(len(scan.lesions) for scan in report.scans)
        score = sum(row[1] for row in rates) / len(rates)
        say(f"FROC score {score:.3f}, on {lesions} lesions in {len(report.scans)} scans.")
    for note in report.notes:
        say(note)
    if output:
        report.write(output)
