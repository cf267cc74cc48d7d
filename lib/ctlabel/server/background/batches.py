"""MONAI Label's batch inference: the batch command's code, one scan at a time at the lowest priority."""

import hashlib
import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from ctlabel import memory
from ctlabel.engine.batch import plan_batch, run_batch
from ctlabel.engine.batch_job import Plan, label_scan
from ctlabel.engine.engine import Engine
from ctlabel.engine.prelabels import Prelabels
from ctlabel.errors import Busy, Refusal, Unavailable
from ctlabel.learning.strategies import labelled_for
from ctlabel.pipelines.common.options import parse_options
from ctlabel.pipelines.common.pipeline import Pipeline
from ctlabel.server.background.idle_work import lower_priority
from ctlabel.store.site import Site
from ctlabel.store.sources import Study
from ctlabel.watching import watched_by

KEPT_RUNS = 20


class Batches:
    """Results go to the state folder and to the pre-label cache. They are never labels."""

    def __init__(self, site: Site, engine: Engine, prelabels: Prelabels) -> None:
        self._site, self._engine, self._prelabels = site, engine, prelabels
        self._running, self._stop = threading.Lock(), threading.Event()
        self.runs: list[dict[str, Any]] = []

    def start(self, pipeline: Pipeline, images: str, options: Mapping[str, Any], *, wait: bool) -> dict[str, Any]:
        chosen, served = parse_options(pipeline.options, options, pipeline.name), self._engine.weights_behind(pipeline)
        folder = f"{pipeline.name}-{hashlib.sha256(repr((chosen, served, Plan.ctlabel)).encode()).hexdigest()[:8]}"
        plan, _ = plan_batch(pipeline.name, self._site, self._site.state / "batches" / folder, self._site, chosen)
        labelled = labelled_for(self._site, pipeline)
        studies = [
            s for s in self._site.studies.all() if images == "all" or (s.id in labelled) == (images == "labeled")
        ]
        if not self._running.acquire(blocking=False):
            raise Busy("A batch is already running; wait for it, or stop it.")
        self._stop.clear()
        request = {"model": pipeline.name, "images": images, **chosen}
        run = {
            "id": folder,
            "status": "RUNNING",
            "request": request,
            "start_ts": _now(),
            "details": ["Preparing."],
            "folder": str(plan.output),
        }
        self.runs = [*self.runs[1 - KEPT_RUNS :], run]
        thread = threading.Thread(target=self._carry_out, args=(pipeline, plan, studies, run), daemon=True)
        thread.start()
        thread.join(None if wait else 0)
        return dict(run)

    def stop(self) -> dict[str, Any] | None:
        """It ends after the scan that it is on, or at once if another tool has that."""
        self._stop.set()
        return dict(self.runs[-1]) if self._running.locked() else None

    def _check_stopped(self, progress: str) -> None:
        if self._stop.is_set():
            raise Unavailable("The batch was stopped.")

    def _carry_out(self, pipeline: Pipeline, plan: Plan, studies: Sequence[Study], run: dict[str, Any]) -> None:
        def in_turn(plan: Plan, waiting: Sequence[Study]) -> Iterator[str]:
            for study in waiting:
                if self._stop.is_set():
                    return
                basis = self._prelabels.basis(pipeline, study.id)
                is_current = plan.versions == self._engine.versions_behind(pipeline) and pipeline.are_defaults(
                    plan.options
                )
                also = (
                    (lambda name, result, basis=basis: self._prelabels.put(name, result, basis)) if is_current else None
                )
                with memory.turn(), watched_by(self._check_stopped):
                    status = label_scan(plan, study, also)
                yield status

        try:
            lower_priority()
            tally = run_batch(
                plan, studies, in_turn, lambda done, total: run.update(details=[f"{done} of {total} scans."])
            )
            status, details = "STOPPED" if self._stop.is_set() else "DONE", str(tally)
        except Exception as error:
            logging.getLogger(__name__).exception("The batch failed")
            status, details = (
                "ERROR",
                str(error) if isinstance(error, Refusal) else f"It failed with {type(error).__name__}.",
            )
        run.update(status=status, details=[details], end_ts=_now())
        self._running.release()


def _now() -> str:
    return f"{datetime.now():%Y-%m-%d %H:%M:%S}"
