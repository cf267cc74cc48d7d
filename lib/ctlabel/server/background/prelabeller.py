"""Running models on the studies that are open or will be handed out next, before anyone asks."""

import logging
from collections.abc import Iterator

from cachetools import LRUCache

from ctlabel.engine.engine import Engine
from ctlabel.engine.prelabels import Prelabels
from ctlabel.errors import Refusal, Unavailable
from ctlabel.learning.strategies import Chooser, upcoming
from ctlabel.pipelines.common.pipeline import Pipeline
from ctlabel.server.served_models import ServedModels
from ctlabel.store.site import Site

logger = logging.getLogger(__name__)

RECENT_CHOOSERS = 3


class Prelabeller:
    """It follows the strategies and models that annotators use. At first those are `random` and the first model."""

    def __init__(self, site: Site, engine: Engine, prelabels: Prelabels, models: ServedModels, ahead: int) -> None:
        self._site, self._engine, self._prelabels, self._ahead = site, engine, prelabels, ahead
        self._models = models
        self._choosers = [Chooser()]
        self._tried: LRUCache[tuple[str, str], tuple[str, str]] = LRUCache(5000)

    def expect(self, chooser: Chooser) -> None:
        self._choosers = list(dict.fromkeys([chooser, *self._choosers]))[:RECENT_CHOOSERS]

    def prelabel_one(self) -> bool:
        """False if none is due."""
        for study, pipeline in self._wanted() if self._ahead else ():
            found, basis = self._site.studies.find(study), self._prelabels.basis(pipeline, study)
            if found is None or not found.present or self._tried.get((study, pipeline.name)) == (found.stamp, basis):
                continue
            try:
                volume = self._site.studies.volume(study, keep=False)
                if self._prelabels.get(pipeline, study, volume) is None:
                    self._prelabels.put(study, self._engine.run(pipeline.name, volume, study=study), basis)
            except Unavailable:
                raise
            except Refusal as refusal:
                logger.info("%s is not pre-labelled by %s: %s", study, pipeline.name, refusal)
            except Exception:  # or one odd scan would hold up all later ones
                logger.exception("%s could not be pre-labelled by %s", study, pipeline.name)
            self._tried[study, pipeline.name] = (found.stamp, basis)
            return True
        return False

    def models_in_use(self) -> list[Pipeline]:
        used = self._site.openings.recent_models() | {
            chooser.pipeline.name for chooser in self._choosers if chooser.pipeline
        }
        pipelines = [pipeline for pipeline in self._models.now().runnable if pipeline.kind != "deepgrow"]
        # Slicer runs the first model whenever it opens a study.
        return [p for number, p in enumerate(pipelines) if not number or p.name in used]

    def _wanted(self) -> Iterator[tuple[str, Pipeline]]:
        pipelines = self.models_in_use()
        for study, served in self._site.leases.open_studies().items():
            yield from ((study, pipeline) for pipeline in pipelines if pipeline.name not in served)
        for chooser in self._choosers:
            yield from (
                (study, pipeline) for study in upcoming(self._site, chooser, self._ahead) for pipeline in pipelines
            )
