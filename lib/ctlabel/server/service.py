"""What the server does for its routes: the site, its models, and the work in the background."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from monailabel.interfaces.app import MONAILabelApp

from ctlabel import __version__, memory
from ctlabel.datasets.monai_label import read_in
from ctlabel.engine.engine import Engine
from ctlabel.engine.prelabels import Prelabels
from ctlabel.engine.registry import PROMPTER, SAVED, SCRIBBLES, pipeline_named, pipeline_to_train
from ctlabel.errors import NotFound, Unavailable
from ctlabel.imaging.formats import split_extension
from ctlabel.pipelines.common.pipeline import Pipeline
from ctlabel.server.background.appraiser import Appraiser
from ctlabel.server.background.batches import Batches
from ctlabel.server.background.folder_watch import FolderWatch
from ctlabel.server.background.idle_work import IdleWork
from ctlabel.server.background.pacs_sender import PacsSender
from ctlabel.server.background.prelabeller import Prelabeller
from ctlabel.server.background.supervisor import Supervisor
from ctlabel.server.background.warm_up import warming_up
from ctlabel.server.clients import Client
from ctlabel.server.conf import Conf
from ctlabel.server.datastore import SiteDatastore
from ctlabel.server.login import Logins
from ctlabel.server.long_runs import LongRuns
from ctlabel.server.reviewer_module import ReviewerModule
from ctlabel.server.served_models import ServedModels
from ctlabel.server.tasks.infer import ModelTask, SavedTask, SiteTask
from ctlabel.server.tasks.prompt import PromptTask, ScribblesTask
from ctlabel.server.tasks.strategy import (
    HandOutRules,
    InformativeStrategy,
    RandomStrategy,
    ResumeStrategy,
    ReviewStrategy,
)
from ctlabel.server.tasks.train import ModelTrainer
from ctlabel.store.pacs.outbox import waiting
from ctlabel.store.site import Site
from ctlabel.store.study_ids import file_safe

START_SEARCH_SECONDS = 5  # for renamed scans; the search goes on in the background
QUIET_SECONDS = 5  # background work waits this long after a request


class Service(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        self.site = Site(studies)
        self.settings = Conf.parse(conf or {}, self.site)
        self.engine, self.store, self.watch = Engine(self.site), SiteDatastore(self.site), FolderWatch(self.site)
        self.models = ServedModels(self.site, self.settings)
        self._offer, self._offer_lock = self.models.now(), threading.Lock()
        self.prelabels = Prelabels(self.engine, self.site.state / "cache" / "prelabels")
        self.prelabeller = Prelabeller(self.site, self.engine, self.prelabels, self.models, self.settings.prelabel)
        self.batches = Batches(self.site, self.engine, self.prelabels)
        self.prompter = PromptTask(self.store, self.engine)
        self._requests: set[object] = set()
        self.long_runs, self.logins, self.reviewer_module = LongRuns(), Logins(self.site), ReviewerModule(self.store)
        self._last_request = time.monotonic()
        description = (
            "Auto-labels for chest and liver CT that learn from your corrections. For research; not a medical device."
        )
        super().__init__(app_dir, studies, conf or {}, "ctlabel", description, __version__)
        self.supervisor = Supervisor(self.site, self.retrained, self.settings.retrain_after)
        self.appraiser = Appraiser(self.site, self.engine)
        self.idle_work = IdleWork(
            self.prelabeller, self.appraiser, self.models, self._is_busy, lambda: self.supervisor.is_training
        )
        self.repeaters = [self.watch.repeater, self.supervisor.repeater, self.idle_work.repeater]
        if self.settings.serves(PROMPTER.name):
            self.repeaters.append(warming_up(self.site))
        self.sender = PacsSender(self.site, self.site.pacs) if self.site.pacs else None
        if self.sender:
            self.repeaters.append(self.sender.repeater)

    def init_datastore(self) -> SiteDatastore:
        if self.site.pacs is None:  # a PACS is listed in the background, so that the server starts while it is down
            self.site.studies.refresh(search_seconds=START_SEARCH_SECONDS)
            read_in(self.site)
        return self.store

    def init_infers(self) -> dict[str, SiteTask]:
        runnable = self._offer.runnable
        tasks: dict[str, SiteTask] = {p.name: ModelTask(self.store, self.engine, self.prelabels, p) for p in runnable}
        first = dict(list(tasks.items())[:1])
        for task in first.values():
            task.runs_on_opening = True
        listed = [*(label for one in runnable for label in one.labels if not one.is_slow), *self._offer.own_structures]
        # SmartEdit starts with the first model that takes clicks.
        prompting = {PROMPTER.name: self.prompter, SCRIBBLES: ScribblesTask(self.store, self.engine)}
        tasks = {**first, **prompting, **tasks} if self.settings.serves(PROMPTER.name) else tasks
        return {**tasks, SAVED: SavedTask(self.store, self.engine, listed)}

    def init_trainers(self) -> dict[str, ModelTrainer]:
        return {
            pipeline.name: self._trainer_of(pipeline) for pipeline in (*self._offer.trained, *self._offer.untrained)
        }

    def init_strategies(self) -> dict[str, Any]:
        rules = HandOutRules(self.prelabeller.expect, self.settings.second_reading_share)
        return {
            "random": RandomStrategy([pipeline.name for pipeline in self._offer.trained], rules),
            **{f"active_{p.name}": InformativeStrategy(p, rules) for p in self._offer.appraising},
            "resume": ResumeStrategy(),
            "review": ReviewStrategy(),
        }

    def retrained(self) -> dict[str, ModelTrainer]:
        """Return the trainers of the models that exist, without those that would make a new one."""
        return {pipeline.name: self._trainer_of(pipeline) for pipeline in self.models.now().trained}

    def _trainer_of(self, pipeline: Pipeline) -> ModelTrainer:
        return ModelTrainer(self.site, pipeline, self.settings.training, lambda: self.supervisor.repeater.wake())

    def _follow_models(self) -> None:
        """Take in models and structures that have appeared since the last request."""
        with self._offer_lock:
            if (offer := self.models.now()) != self._offer:
                self._offer = offer
                self._infers, self._trainers = self.init_infers(), self.init_trainers()
                self._strategies = self.init_strategies()

    def info(self) -> dict[str, Any]:
        if self.site.pacs is None:
            self.watch.catch_up(0.15)
        self._follow_models()
        info = super().info()
        # Viewers read only the first entry, so it is the run in progress, or else the latest.
        stats = sorted(info["train_stats"].items(), key=lambda item: _interest(item[1]))
        return {
            **info,
            "labels": self.listed_labels(),
            "train_stats": dict(stats),
            "running": self.long_runs.progress(),
            **self._pacs_status(),
        }

    def listed_labels(self) -> list[str]:
        self._follow_models()
        return self._infers[SAVED].info()["labels"]

    def on_save_label(self, image_id: str, label_id: str) -> None:
        self.supervisor.repeater.wake()
        if self.sender:
            self.sender.repeater.wake()

    def infer(self, request: dict[str, Any], datastore: Any = None) -> dict[str, Any]:
        """`image` is a study's id, never a path."""
        with self.working():
            file, params = self.infer_task(request.get("model"))(request)
        return {"label": file, "tag": "original", "file": file, "params": params}

    def infer_task(self, model: Any) -> SiteTask:
        self._follow_models()
        if isinstance(model, str) and "," in model:
            for name in model.split(","):
                _named("model", self._infers, name.strip())  # refuses one that is not served
            return ModelTask(self.store, self.engine, self.prelabels, pipeline_named(model, self.site))
        return _named("model", self._infers, model)

    def train(self, request: dict[str, Any]) -> dict[str, Any]:
        model = request.get("model")
        if not isinstance(model, str) or not self.settings.serves(model):
            return _named("trainer", self._trainers, model)(request)
        return self._trainer_of(pipeline_to_train(self.site, model))(request)

    def choose_study(self, request: dict[str, Any]) -> str | None:
        self._follow_models()
        strategy = _named("strategy", self._strategies, request.get("strategy") or "random")
        for patience_seconds in (1, 10):  # a slow look for new studies is worth waiting for only if none is left
            self.watch.catch_up(patience_seconds)
            with self.working():
                if study := strategy(request, self.store)["id"]:
                    break
        self.idle_work.repeater.wake()
        if study is None and self.watch.problem:
            raise Unavailable(self.watch.problem)
        return study

    def dicom_uids(self, study_id: str) -> dict[str, str]:
        """Empty unless the study is in the PACS."""
        study = self.site.studies.get(study_id)
        if not study.key.startswith("pacs:"):
            return {}
        place = json.loads(study.location)
        return {"StudyInstanceUID": place["study"], "SeriesInstanceUID": place["series"], "PatientID": study.patient}

    def next_sample(self, request: dict[str, Any]) -> dict[str, Any]:
        study = self.choose_study(request)
        if study is None:
            return {}
        with self.working():
            path = Path(self.store.get_image_uri(study))
        # Slicer keeps downloads by name, so the name changes whenever the voxels do.
        name = f"{file_safe(study)}-{str(self.site.studies.get(study).fingerprint)[:8]}{split_extension(path)[1]}"
        sample = {"id": study, "path": str(path), "name": name, **self.dicom_uids(study)}
        if review := self.site.reviews.returned_to(Client.in_request(request).author).get(study):
            # Slicer shows nothing of this reply but `PatientID`, as the name of the volume.
            shown = f"{sample.get('PatientID') or study}, returned by {review.reviewer}: {review.comment} (run saved)"
            sample |= {"comment": review.comment, "PatientID": " ".join(shown.split())}
        return sample

    @contextmanager
    def working(self) -> Iterator[None]:
        """Mark a request that reads scans: background work waits for it, and its memory is counted."""
        token = object()
        self._requests.add(token)
        try:
            with memory.turn():
                yield
        finally:
            self._last_request = time.monotonic()
            self._requests.discard(token)

    def _pacs_status(self) -> dict[str, Any]:
        if self.sender is None:
            return {}
        return {
            "pacs": {"waiting": len(waiting(self.site.index)), "problem": self.sender.problem or self.watch.problem}
        }

    def _is_busy(self) -> bool:
        return bool(self._requests) or time.monotonic() - self._last_request < QUIET_SECONDS


def _interest(stats: dict[str, Any]) -> tuple[int, int]:
    return (0, stats["run"]) if stats.get("status") == "RUNNING" else (1, -stats.get("run", 0))


def _named(what: str, tasks: dict[str, Any], name: Any) -> Any:
    if not isinstance(name, str) or name not in tasks:
        raise NotFound(f"There is no {what} {str(name)[:60]!r}; choose {', '.join(tasks)}.")
    return tasks[name]
