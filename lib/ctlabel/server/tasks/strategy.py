"""One MONAI Label strategy for every way of choosing the next study."""

from collections.abc import Callable, Sequence
from typing import Any

from monailabel.interfaces.tasks.strategy import Strategy

from ctlabel.engine.registry import pipeline_named
from ctlabel.errors import Refusal
from ctlabel.learning.strategies import Chooser, next_unlabelled, resume
from ctlabel.pipelines.common.options import Option
from ctlabel.pipelines.common.pipeline import Pipeline
from ctlabel.server.clients import Client
from ctlabel.server.datastore import SiteDatastore
from ctlabel.server.tasks.infer import viewer_config

ANY = "any"


class _Unlabelled(Strategy):
    """`on_use` is told of each choice, so that the next ones can be prepared."""

    def __init__(self, description: str, on_use: Callable[[Chooser], None]) -> None:
        super().__init__(description)
        self._on_use = on_use

    def _next(self, chooser: Chooser, request: dict[str, Any], datastore: SiteDatastore) -> dict[str, Any]:
        self._on_use(chooser)
        client = Client.in_request(request)
        return {"id": next_unlabelled(datastore.site, client.key, chooser, named=client.named)}


class RandomStrategy(_Unlabelled):
    def __init__(self, models: Sequence[str], on_use: Callable[[Chooser], None]) -> None:
        super().__init__("A random study with no label at all, or with none for the chosen model", on_use)
        self._model = Option("model", ANY, "Whose labels are missing", (ANY, *models))

    def info(self) -> dict[str, Any]:
        return {**super().info(), "config": viewer_config([self._model])}

    def __call__(self, request: dict[str, Any], datastore: SiteDatastore) -> dict[str, Any]:
        model = str(self._model.parse(request.get("model", ANY)))
        return self._next(Chooser(None if model == ANY else pipeline_named(model, datastore.site)), request, datastore)


class InformativeStrategy(_Unlabelled):
    def __init__(self, pipeline: Pipeline, on_use: Callable[[Chooser], None]) -> None:
        super().__init__(
            f"The study that {pipeline.name} would learn most from: one it is unsure of, and unlike those labelled",
            on_use,
        )
        self._pipeline = pipeline

    def __call__(self, request: dict[str, Any], datastore: SiteDatastore) -> dict[str, Any]:
        return self._next(Chooser(self._pipeline, informative=True), request, datastore)


class ResumeStrategy(Strategy):
    def __init__(self) -> None:
        super().__init__("Reopen the named study, or the one labelled last; then run the model `saved`")

    def info(self) -> dict[str, Any]:
        return {**super().info(), "config": {"study": ""}}

    def __call__(self, request: dict[str, Any], datastore: SiteDatastore) -> dict[str, Any]:
        study, client = request.get("study") or request.get("image") or "", Client.in_request(request)
        if not isinstance(study, str | int):
            raise Refusal("The option study must be a study's id.")
        return {"id": resume(datastore.site, client.key, client.author, str(study).strip(), named=client.named)}
