"""Appraising studies for active learning."""

import logging

from cachetools import TTLCache

from ctlabel.engine.engine import Engine
from ctlabel.errors import Incomplete, Refusal, Unavailable
from ctlabel.learning.appraisals import POOL, SPARE_POOL, Appraisals
from ctlabel.learning.strategies import labelled_for
from ctlabel.pipelines.common.pipeline import Case, Pipeline
from ctlabel.store.site import Site

logger = logging.getLogger(__name__)

RETRY_SECONDS = 600  # for a series of which only a part has arrived


class Appraiser:
    def __init__(self, site: Site, engine: Engine) -> None:
        self._site, self._engine = site, engine
        self._incomplete: TTLCache[str, bool] = TTLCache(10_000, RETRY_SECONDS)

    def appraise_one(self, pipeline: Pipeline, *, in_use: bool = True) -> bool:
        """False if none is due."""
        appraisals, version = Appraisals(self._site, pipeline.name), self._engine.served(pipeline)
        size = POOL if in_use else SPARE_POOL
        study = appraisals.next_due(version, labelled_for(self._site, pipeline), size, skip=self._incomplete)
        if study is None:
            return False
        weights, appraisal = self._engine.weights(pipeline, version), None
        try:
            volume = self._site.studies.volume(study.id, keep=False)
            appraisal = pipeline.learner.appraise(
                Case(volume, self._engine.structures(pipeline, volume, study.id)), weights
            )
        except Unavailable:
            raise
        except Incomplete:
            self._incomplete[study.id] = True
            return True
        except Refusal as refusal:
            logger.info("%s will not be offered for %s: %s", study.id, pipeline.name, refusal)
        except Exception:  # or one odd scan would stop all later ones from being appraised
            logger.exception("%s could not be appraised for %s", study.id, pipeline.name)
        appraisals.put(study, version, appraisal)
        return True
