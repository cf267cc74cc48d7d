"""ctlabel evaluate."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ctlabel.cli.common import Approved, Options, Studies, parse_pairs, progress_bar, say, show_table, showing_progress
from ctlabel.errors import Refusal

if TYPE_CHECKING:
    from ctlabel.reports.evaluation import Evaluation
    from ctlabel.store.site import Site

_TITLES = {
    "dice": "Dice",
    "hd95_mm": "HD95, mm",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "centreline_dice": "Centreline Dice",
}


def evaluate(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help="A model, or several to compare.")],
    studies: Studies,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A folder for CSV files and plots.")] = None,
    version: Annotated[
        int | None,
        typer.Option(min=0, help="The version to score; 0 is the shipped one.", show_default="the served one"),
    ] = None,
    option: Options = None,
    approved: Approved = False,
) -> None:
    """Score a model, or compare several, on the labelled patients that none of them was trained on."""
    from ctlabel.engine.engine import Engine
    from ctlabel.engine.evaluation import evaluate as score_scans
    from ctlabel.engine.registry import pipeline_named
    from ctlabel.engine.training import training_case
    from ctlabel.grading.evaluation import evaluate_grade
    from ctlabel.reports.grading import HEADER, GradeEvaluation
    from ctlabel.store.site import Site

    site = Site(studies)
    named = [pipeline_named(name, site) for given in models for name in given.split(",") if name.strip()]
    model, *others = dict.fromkeys(part.name for one in named for part in one.parts or [one]) or [""]
    if option and (others or model != "liver_grade"):
        raise Refusal("Only liver_grade is evaluated with options; other models are scored as they are served.")
    site.refresh_if_reachable()
    if others:
        if version is not None:
            raise Refusal("--version is for one model; several are compared as they are served.")
        _compare(site, [model, *others], approved, output)
        return
    case_of = partial(training_case, Engine(site), site, pipeline_named(model, site))
    with progress_bar() as bar:
        task = bar.add_task(f"Scoring {model}", total=1)
        report = (
            evaluate_grade(
                site,
                parse_pairs(option),
                case_of,
                version=version,
                approved=approved,
                report=lambda done: bar.update(task, completed=done),
            )
            if model == "liver_grade"
            else score_scans(
                site,
                model,
                version=version,
                approved=approved,
                tick=lambda done, total: bar.update(task, completed=done / total),
            )
        )
    if isinstance(report, GradeEvaluation):
        show_table(HEADER, report.rows())
        show_table(*report.confusion())
    else:
        _show(report)
    for note in report.notes:
        say(note)
    if output:
        report.write(output)


def _compare(site: "Site", models: list[str], approved: bool, output: Path | None) -> None:
    from ctlabel.engine.evaluation import evaluate as score_scans
    from ctlabel.reports.evaluation import COMPARISON, comparison
    from ctlabel.store.spreadsheet import write_csv

    reports, notes = [], []
    for model in models:
        try:
            with showing_progress():
                reports.append(score_scans(site, model, approved=approved, beside=models))
            notes += [f"{model}: {note}" for note in reports[-1].notes]
        except Refusal as refusal:
            notes.append(str(refusal))
    if not reports:
        raise Refusal("\n".join(notes))
    say("Figures are means over patients, with 95% intervals. Times are medians, and include what a model needs.")
    show_table(COMPARISON, comparison(reports))
    say("\n".join(notes))
    if output:
        write_csv(output / "comparison.csv", COMPARISON, comparison(reports))
        for report in reports:
            report.write(output / report.model)


def _show(report: "Evaluation") -> None:
    say(f"{report.model} {report.version}. Overall figures are means over patients, with 95% intervals.")
    if overall := report.overall():
        shown = [m for m in _TITLES if m != "centreline_dice" or any(by[m].patients for by in overall.values())]
        formats = {metric: ".1f" if metric == "hd95_mm" else ".4f" for metric in shown}
        rows = [(c.study, c.structure, *(format(getattr(c, m), f) for m, f in formats.items())) for c in report.cases]
        for structure, by in overall.items():
            rows.append(
                (f"Overall, {by['dice'].patients} patients", structure, *(format(by[m], f) for m, f in formats.items()))
            )
        show_table(("Study", "Structure", *(_TITLES[metric] for metric in shown)), rows)
    if rates := report.froc_rows():
        show_table(
            ("False positives a scan", "Sensitivity"), [(r, f"{s:.3f} ({a:.3f} to {b:.3f})") for r, s, a, b in rates]
        )
        lesions, score = sum(len(scan.lesions) for scan in report.scans), sum(row[1] for row in rates) / len(rates)
        say(f"FROC score {score:.3f}, on {lesions} lesions in {len(report.scans)} scans.")
