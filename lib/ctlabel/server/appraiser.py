"""Appraising studies for active learning while nobody is waiting for the processor."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Sequence

from ctlabel.engine.engine import Engine
from ctlabel.errors import Refusal, Unavailable
from ctlabel.learning.appraisals import Appraisals
from ctlabel.learning.strategies import labelled_for
from ctlabel.pipelines.common.pipeline import Case, Pipeline
from ctlabel.server.background import Repeater
from ctlabel.store.site import Site

logger = logging.getLogger(__name__)


class Appraiser:
    def __init__(self, site: Site, engine: Engine, pipelines: Sequence[Pipeline], is_busy: Callable[[], bool]) -> None:
        self._site, self._engine, self._pipelines, self._is_busy = site, engine, pipelines, is_busy
        self.repeater = Repeater("Appraisal", self._step)

    def _step(self) -> float:
        if sys.platform == "linux":  # elsewhere a priority belongs to the whole process
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)
        pause = 10.0
        for pipeline in self._pipelines:
            if self._is_busy():
                return 1
            if self.appraise_one(pipeline):
                pause = 0.1
        return pause

    def appraise_one(self, pipeline: Pipeline) -> bool:
        """False if none is due."""
        appraisals, version = Appraisals(self._site, pipeline.name), self._engine.served(pipeline)
        study = appraisals.next_due(version, labelled_for(self._site, pipeline))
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
        except Refusal as refusal:
            logger.info("%s will not be offered for %s: %s", study.id, pipeline.name, refusal)
        except Exception:  # or one odd scan would stop all later ones from being appraised
            logger.exception("%s could not be appraised for %s", study.id, pipeline.name)
        appraisals.put(study, version, appraisal)
        return True
