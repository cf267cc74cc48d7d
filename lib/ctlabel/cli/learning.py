"""ctlabel train and models."""

import threading
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from ctlabel.cli.common import Approved, Options, Studies, parse_pairs, progress_bar, say, show_table
from ctlabel.errors import Refusal

if TYPE_CHECKING:
    from ctlabel.pipelines.common.pipeline import Pipeline
    from ctlabel.store.site import Site


def train(
    model: Annotated[str, typer.Argument(help="A model, or any structure that has labels.")],
    studies: Studies,
    seconds: Annotated[
        int | None,
        typer.Option(help="How long to train. Preparing and testing come on top.", show_default="the model's"),
    ] = None,
    option: Options = None,
    structure: Annotated[
        list[str] | None, typer.Option(help="For a new model of several structures: give this once for each.")
    ] = None,
    teacher: Annotated[
        str, typer.Option(metavar="MODEL", help="Also learn from this model's results on the unlabelled scans.")
    ] = "",
    workers: Annotated[
        int | None, typer.Option(min=1, max=256, help="How many scans the teacher labels at once.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the teacher on this Dask cluster.")
    ] = None,
    approved: Approved = False,
) -> None:
    """Train a model from the labels, and serve it if it does better. An interrupted run is resumed.

    Name a labelled structure that no model draws, and you get a model of it under that name.

    For several devices: torchrun --standalone --nproc-per-node N -m ctlabel train ...
    """
    from ctlabel.learning.together import follow
    from ctlabel.networks import distributed

    given: dict[str, object] = {**parse_pairs(option), **({} if seconds is None else {"seconds": seconds})}
    with distributed.process_group():
        if distributed.rank():
            follow()
        else:
            _lead(model, studies, given, structure or [], _Teacher(teacher, workers, scheduler), approved)


@dataclass(frozen=True)
class _Teacher:
    name: str
    workers: int | None
    scheduler: str | None

    def label_for(self, site: "Site", student: "Pipeline") -> None:
        from ctlabel.engine.cluster import on_dask
        from ctlabel.engine.teaching import Answers

        answers = Answers.of(site, student, self.name)
        with progress_bar() as bar:
            task = bar.add_task(f"Asking {self.name}")
            runner = partial(on_dask, workers=self.workers, scheduler=self.scheduler)
            tally = answers.ask(runner, lambda done, total: bar.update(task, completed=done, total=total))
        say(f"{self.name} on {tally} {answers.plan.output / 'summary.csv'} has each one's result or problem.")


def _lead(
    model: str, studies: str, given: dict[str, object], structures: list[str], teacher: _Teacher, approved: bool
) -> None:
    from ctlabel.engine.registry import pipeline_named, pipeline_to_train
    from ctlabel.engine.training import carry_out, run_to_do
    from ctlabel.learning.runs import Runs
    from ctlabel.store.site import Site

    site = Site(studies)
    site.refresh_if_reachable()
    taught = pipeline_named(teacher.name, site).labels if teacher.name else ()
    pipeline = pipeline_to_train(site, model, structures, taught)
    if teacher.name:
        teacher.label_for(site, pipeline)
    runs, finished = Runs(site), threading.Event()
    with runs.exclusively(), progress_bar() as bar:
        run = run_to_do(site, pipeline, given, teacher=teacher.name, approved=approved)
        task = bar.add_task(f"Training {pipeline.name}", total=1)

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
    model: Annotated[str | None, typer.Argument(help="Also show this model's score on each test study.")] = None,
    rollback: Annotated[
        bool, typer.Option("--rollback", help="Go back to the version that was in use before.")
    ] = False,
    to: Annotated[int | None, typer.Option(min=0, help="Use this version; 0 is the shipped one.")] = None,
) -> None:
    """List model versions with their scores, or roll one back."""
    from ctlabel.engine.registry import trained_pipeline, trained_pipelines
    from ctlabel.learning.versions import SHIPPED, Versions
    from ctlabel.store.site import Site

    site = Site(studies)
    versions = Versions(site)
    if rollback or to is not None:
        if model is None:
            raise Refusal("Name the model to roll back: ctlabel models lung --rollback --studies DIR.")
        learner = trained_pipeline(model, site).learner
        say(f"{learner.name} now serves version {versions.roll_back(learner, to)}.")
        return
    rows: list[tuple[object, ...]] = []
    for pipeline in [trained_pipeline(model, site)] if model else trained_pipelines(site):
        served = versions.served(pipeline.name)
        rows.append(
            (
                pipeline.name,
                SHIPPED,
                "yes" * (served == SHIPPED),
                "shipped" if pipeline.learner.shipped else "none",
                "",
                pipeline.validation("shipped"),
            )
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
    for name, tool in () if model else site.definitions.tools().items():
        rows.append((name, "", "yes", f"{datetime.fromtimestamp(tool.added):%Y-%m-%d %H:%M} from {tool.title}", "", ""))
    show_table(("Model", "Version", "Served", "Made", "Studies", "Scores when made"), rows)
    scores = [
        (v.number, s["study"], "corrected" if s["corrected"] else "accepted", f"{s['before']:.4f}", f"{s['after']:.4f}")
        for v in (versions.all(trained_pipeline(model, site).name) if model else ())
        for s in v.record["held_out"]
    ]
    if scores:
        show_table(("Version", "Test study", "Label", "Score before", "Score after"), scores)
