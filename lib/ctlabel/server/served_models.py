"""Which models the server offers now. A site's own can appear at any time, also from another process."""

from dataclasses import dataclass

from ctlabel.engine.registry import (
    CHEST,
    PIPELINES,
    outside_pipelines,
    own_pipelines,
    trained_pipeline,
    untrained_pipelines,
)
from ctlabel.learning.versions import SHIPPED, Versions
from ctlabel.pipelines.common.pipeline import Pipeline
from ctlabel.server.conf import Conf
from ctlabel.store.site import Site


@dataclass(frozen=True)
class Offer:
    """`runnable` can be run, `trained` retrain by themselves, and `untrained` are made only when someone asks."""

    runnable: tuple[Pipeline, ...]
    trained: tuple[Pipeline, ...]
    untrained: tuple[Pipeline, ...]
    own_structures: tuple[str, ...]

    @property
    def appraising(self) -> list[Pipeline]:
        return [pipeline for pipeline in self.trained if pipeline.name in PIPELINES or pipeline in self.runnable]


class ServedModels:
    def __init__(self, site: Site, conf: Conf) -> None:
        self._site, self._conf = site, conf
        self._last: tuple[object, Offer] | None = None

    def now(self) -> Offer:
        """Return the offer, which is worked out again only after a change to the labels or the definitions."""
        (state,) = self._site.index.rows(
            "SELECT (SELECT MAX(id) FROM revisions), (SELECT total(time) FROM models),"
            " (SELECT total(time) FROM structures), (SELECT group_concat(model || number) FROM served_versions)"
        )
        last = self._last
        if last is None or last[0] != tuple(state):
            last = self._last = (tuple(state), self._offer())
        return last[1]

    def _offer(self) -> Offer:
        built_in, versions = [PIPELINES[name] for name in PIPELINES if self._conf.serves(name)], Versions(self._site)
        own = [pipeline for name, pipeline in own_pipelines(self._site).items() if self._conf.serves(name)]
        tools = [tool for name, tool in outside_pipelines(self._site).items() if self._conf.serves(name)]
        defaults = [tool for tool in tools if tool.tool.default_for]  # viewers start with the first model
        return Offer(
            (
                *defaults,
                *built_in,
                *[CHEST] * self._conf.serves(CHEST.name),
                *(pipeline for pipeline in own if versions.served(pipeline.name) != SHIPPED),
                *(tool for tool in tools if tool not in defaults),
            ),
            (*dict.fromkeys(trained_pipeline(pipeline.name) for pipeline in built_in), *own),
            tuple(pipeline for pipeline in untrained_pipelines(self._site) if self._conf.serves(pipeline.name)),
            tuple(self._site.definitions.structures().own),
        )
