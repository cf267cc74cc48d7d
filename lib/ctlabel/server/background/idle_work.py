"""What the server does while nobody is waiting for the processor."""

import os
import sys
import threading
from collections.abc import Callable

from ctlabel.server.background.appraiser import Appraiser
from ctlabel.server.background.prelabeller import Prelabeller
from ctlabel.server.background.repeater import Repeater
from ctlabel.server.served_models import ServedModels


def lower_priority() -> None:
    if sys.platform == "linux":  # elsewhere a priority belongs to the whole process
        os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)


class IdleWork:
    """Pre-labelling comes first, as somebody will soon wait for it; then the models appraise studies in turn."""

    def __init__(
        self,
        prelabeller: Prelabeller,
        appraiser: Appraiser,
        models: ServedModels,
        is_busy: Callable[[], bool],
        is_training: Callable[[], bool],
    ) -> None:
        self._prelabeller, self._appraiser, self._is_busy = prelabeller, appraiser, is_busy
        self._models, self._is_training, self._turn = models, is_training, 0
        self.repeater = Repeater("Idle work", self._step)

    def _step(self) -> float:
        lower_priority()
        if self._is_busy():
            return 1
        if self._prelabeller.prelabel_one():
            return 0.1
        used = {pipeline.learner.name for pipeline in self._prelabeller.models_in_use()}
        pipelines = [] if self._is_training() else self._models.now().appraising
        for _ in pipelines:
            pipeline, self._turn = pipelines[self._turn % len(pipelines)], self._turn + 1
            if self._appraiser.appraise_one(pipeline, in_use=pipeline.name in used):
                return 0.1
        return 10
