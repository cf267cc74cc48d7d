"""One MONAI Label train task for every model, and runs as viewers expect to read them."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from monailabel.interfaces.tasks.train import TrainTask

from ctlabel.engine.registry import pipeline_to_train
from ctlabel.engine.training import queue_run
from ctlabel.learning.planning import training_options
from ctlabel.learning.promotion import HeldOutScore, mean_scores
from ctlabel.learning.runs import Run, Runs
from ctlabel.learning.versions import Versions
from ctlabel.pipelines.common.pipeline import Pipeline
from ctlabel.server.tasks.infer import own_options, viewer_config, viewer_help
from ctlabel.store.site import Site

PROGRESS_STEPS = 100  # viewers draw progress from a count of epochs


class ModelTrainer(TrainTask):
    def __init__(self, site: Site, pipeline: Pipeline, defaults: dict[str, int], on_queued: Callable[[], None]) -> None:
        super().__init__(f"Train {pipeline.name} from the submitted labels; it is served only if it does better")
        self.pipeline, self._site, self._on_queued = pipeline, site, on_queued
        self._defaults = defaults

    def config(self) -> dict[str, Any]:
        return {**viewer_config(training_options(self._site, self.pipeline)), **self._defaults}

    def info(self) -> dict[str, Any]:
        return {**super().info(), "help": viewer_help(training_options(self._site, self.pipeline))}

    def stats(self) -> dict[str, Any]:
        """`best_metric` is the served version's score on held-out corrections; 0 while there is none."""
        run, versions = Runs(self._site).latest(self.pipeline.name), Versions(self._site)
        served, score = versions.served(self.pipeline.name), 0.0
        for version in versions.all(self.pipeline.name):
            means = mean_scores([HeldOutScore(**one) for one in version.record["held_out"]], corrected=True)
            if means and served in (version.number, version.record["parent"]):
                score = means[served == version.number]
            elif served == version.number:
                score = version.record.get("auc", score)
        stats: dict[str, Any] = {
            "best_metric": score,
            "epoch": 0,
            "total_epochs": PROGRESS_STEPS,
            "served_version": served,
        }
        if run:
            stats |= {"epoch": int(run.progress * PROGRESS_STEPS), "run": run.id}
            stats |= {"status": run.status, "message": "".join(run.messages[-1:])}
        if run and run.ended:
            stats["total_time"] = f"{run.ended - run.started:.0f} s"
        return stats

    def __call__(self, request: dict[str, Any], datastore: Any = None) -> dict[str, Any]:
        """Queues the run and returns at once."""
        pipeline = pipeline_to_train(self._site, self.pipeline.name)
        run = queue_run(self._site, pipeline, {**self._defaults, **own_options(request)})
        self._on_queued()
        return describe_run(run)


def describe_run(run: Run) -> dict[str, Any]:
    times = {"start_ts": run.started, "end_ts": run.ended}
    return {
        "id": str(run.id),
        "status": run.status,
        "request": {"model": run.model, **run.settings},
        "progress": run.progress,
        "details": run.messages or ["Preparing."],
        **{key: f"{datetime.fromtimestamp(value):%Y-%m-%d %H:%M:%S}" for key, value in times.items() if value},
    }
