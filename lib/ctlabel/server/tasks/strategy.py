"""One MONAI Label strategy for every way of choosing the next study."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from monailabel.interfaces.tasks.strategy import Strategy

from ctlabel.engine.doubts import review_queue
from ctlabel.engine.registry import pipeline_named
from ctlabel.errors import Refusal
from ctlabel.learning.strategies import Chooser, next_in_order, next_unlabelled, resume
from ctlabel.pipelines.common.options import Option
from ctlabel.pipelines.common.pipeline import Pipeline
from ctlabel.server.clients import Client
from ctlabel.server.datastore import SiteDatastore
from ctlabel.server.login import NotAllowed
from ctlabel.server.tasks.infer import viewer_config

ANY = "any"


@dataclass(frozen=True)
class HandOutRules:
    """How work is handed out. `on_use` is told of each choice, so that the next ones can be prepared."""

    on_use: Callable[[Chooser], None]
    second_reading_share: float


class _Unlabelled(Strategy):
    """A person's returned studies come first, and then those that wait for a second reader."""

    def __init__(self, description: str, rules: HandOutRules) -> None:
        super().__init__(description)
        self._rules = rules

    def _next(self, chooser: Chooser, request: dict[str, Any], datastore: SiteDatastore) -> dict[str, Any]:
        self._rules.on_use(chooser)
        site, client, share = datastore.site, Client.in_request(request), self._rules.second_reading_share
        returned = {study: review.time for study, review in site.reviews.returned_to(client.author).items()}
        structures = chooser.pipeline.learns if chooser.pipeline else None
        again = (
            site.readings.due(client.author, client.key_prefix, share, structures) if share and client.is_signed else []
        )
        study = next_unlabelled(
            site, client.key, chooser, named=client.named, first=returned | dict.fromkeys(again, 0.0)
        )
        if study and study in again:
            site.readings.hand_out(str(site.studies.get(study).fingerprint), client.author)
        return {"id": study}


class RandomStrategy(_Unlabelled):
    def __init__(self, models: Sequence[str], rules: HandOutRules) -> None:
        super().__init__("A random study with no label at all, or with none for the chosen model", rules)
        self._model = Option("model", ANY, "Whose labels are missing", (ANY, *models))

    def info(self) -> dict[str, Any]:
        return {**super().info(), "config": viewer_config([self._model])}

    def __call__(self, request: dict[str, Any], datastore: SiteDatastore) -> dict[str, Any]:
        model = str(self._model.parse(request.get("model", ANY)))
        return self._next(Chooser(None if model == ANY else pipeline_named(model, datastore.site)), request, datastore)


class InformativeStrategy(_Unlabelled):
    def __init__(self, pipeline: Pipeline, rules: HandOutRules) -> None:
        super().__init__(
            f"The study that {pipeline.name} would learn most from: one it is unsure of, and unlike those labelled",
            rules,
        )
        self._pipeline = pipeline

    def __call__(self, request: dict[str, Any], datastore: SiteDatastore) -> dict[str, Any]:
        return self._next(Chooser(self._pipeline, informative=True), request, datastore)


class ReviewStrategy(Strategy):
    def __init__(self) -> None:
        super().__init__("A labelled study that waits for review, the likeliest to be wrong first")

    def __call__(self, request: dict[str, Any], datastore: SiteDatastore) -> dict[str, Any]:
        site, client = datastore.site, Client.in_request(request)
        if not client.may_review:
            raise NotAllowed("The strategy review needs the role reviewer.")
        study = next_in_order(site, client.key, review_queue(site, client.author), named=client.named)
        if study:
            site.readings.end_blindness(str(site.studies.get(study).fingerprint), client.author)
        return {"id": study}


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
