"""Starting the trainer process: for queued runs, for runs that a kill left open, and when enough labels are new."""

import logging
import os
import subprocess
import sys
from collections.abc import Callable, Mapping

from ctlabel.engine.training import new_corrections
from ctlabel.errors import Busy, Refusal
from ctlabel.learning.runs import Run, Runs
from ctlabel.server.background.repeater import Repeater
from ctlabel.server.tasks.train import ModelTrainer
from ctlabel.store.site import Site

logger = logging.getLogger(__name__)

MAX_CRASHES = 3


class Supervisor:
    def __init__(self, site: Site, trainers: Callable[[], Mapping[str, ModelTrainer]], retrain_after: int) -> None:
        self._site, self._trainers, self._retrain_after = site, trainers, retrain_after
        self._runs = Runs(site)
        self._running: tuple[int, subprocess.Popen[bytes]] | None = None
        self._looked_at: tuple[int, ...] | None = None
        self.repeater = Repeater("Training", self._step)

    @property
    def is_training(self) -> bool:
        return self._running is not None

    def stop_runs(self) -> Run | None:
        stopped = self._runs.open()
        for run in stopped:
            self._runs.end(run.id, "STOPPED", "Stopped; the served model is unchanged.")
        self.repeater.wake(wait_seconds=5)
        return self._runs.get(stopped[0].id) if stopped else None

    def _step(self) -> float:
        if self._running:
            self._check_on(*self._running)
        self._queue_due_runs()
        waiting = self._runs.open()
        if waiting and not self._running and self._is_free():
            command = [sys.executable, "-m", "ctlabel.engine.worker", self._site.location, str(waiting[0].id)]
            self._running = (waiting[0].id, subprocess.Popen([*command, str(os.getpid())], stdin=subprocess.DEVNULL))
        return 1 if waiting else 5

    def _check_on(self, run_id: int, process: subprocess.Popen[bytes]) -> None:
        run = self._runs.get(run_id)
        if run.status == "STOPPED":
            process.kill()
        elif process.poll() is None:
            return
        process.communicate()
        self._running = None
        if run.status == "RUNNING" and process.returncode:
            self._runs.count_crash(run_id)
            if run.attempts + 1 >= MAX_CRASHES:
                cause = (
                    f"its process died {MAX_CRASHES} times (exit {process.returncode}), most often for lack of memory"
                )
                self._runs.end(run_id, "ERROR", f"Training failed: {cause}.")
        self._runs.drop_stale_checkpoints()

    def _queue_due_runs(self) -> None:
        state = (self._site.labels.last_revision(), self._site.labs.last(), len(self._runs.open()))
        if not self._retrain_after or state == self._looked_at:
            return
        self._looked_at = state
        for model, trainer in self._trainers().items():
            if new_corrections(self._site, trainer.pipeline) >= self._retrain_after:
                try:
                    trainer({})
                except Refusal as refusal:
                    logger.info("%s is not retrained yet: %s", model, refusal)

    def _is_free(self) -> bool:
        try:
            with self._runs.exclusively(wait_seconds=0):
                return True
        except Busy:
            return False
