"""What every training run does: report progress, end with its cause, and store a version."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from ctlabel import __version__
from ctlabel.errors import Refusal
from ctlabel.learning.runs import Run, Runs
from ctlabel.learning.versions import Version, Versions
from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.pipeline import Case, Pipeline
from ctlabel.store.site import Site

logger = logging.getLogger(__name__)


class Stopped(Exception):
    """Someone ended the run from another process."""


class Training(ABC):
    """`case_of` gives a study's scan with the structures that the pipeline needs. Hold the training lock."""

    def __init__(self, site: Site, pipeline: Pipeline, run: Run, case_of: Callable[[str], Case]) -> None:
        self._site, self._learner, self._run, self._case_of = site, pipeline.learner, run, case_of
        self._runs, self._versions = Runs(site), Versions(site)
        self._reported_at = 0.0

    def train(self) -> None:
        """Whatever happens is recorded in the run; the served model changes only in the last step."""
        try:
            # A kill can fall between storing the version and ending the run.
            made = [version for version in self._versions.all(self._run.model) if version.record["run"] == self._run.id]
            self._runs.end(self._run.id, "DONE", _outcome(made[0]) if made else self._train())
        except Stopped:
            pass
        except Refusal as refusal:
            self._runs.end(self._run.id, "ERROR", f"Training failed: {refusal}")
        except Exception as error:
            logger.exception("Training of %s failed", self._run.model)
            self._runs.end(self._run.id, "ERROR", f"Training failed: {type(error).__name__}: {error}")
        self._runs.drop_stale_checkpoints()

    @abstractmethod
    def _train(self) -> str: ...

    def _budget(self, start: float, end: float) -> Budget:
        """For the stretch of the progress bar between two shares."""
        run = self._run
        return Budget(
            run.settings["seconds"],
            run.settings["steps"] or math.inf,
            seed=run.id,
            checkpoints=self._runs.checkpoints(run),
            report=lambda done: self._report(start + (end - start) * done),
        )

    def _finish(self, weights: Weights, record: dict[str, Any], *, promote: bool) -> str:
        run = self._run
        self._report(1.0)
        origin = {"run": run.id, "parent": run.parent, "ctlabel": __version__, "settings": run.settings}
        return _outcome(self._versions.add(run.model, weights, origin | record, promote=promote))

    def _say(self, message: str) -> None:
        if message not in self._runs.get(self._run.id).messages:
            self._runs.say(self._run.id, message)

    def _report(self, progress: float) -> None:
        if time.monotonic() - self._reported_at > 1 or progress == 1:
            self._reported_at = time.monotonic()
            if self._runs.get(self._run.id).status != "RUNNING":
                raise Stopped
            self._runs.set_progress(self._run.id, min(progress, 0.99))


def _outcome(version: Version) -> str:
    return f"Version {version.number}. {version.record['verdict']}"
