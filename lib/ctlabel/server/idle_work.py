"""What the server does while nobody is waiting for the processor."""

import os
import sys
import threading
from collections.abc import Callable, Sequence

from ctlabel.pipelines.common.pipeline import Pipeline
from ctlabel.server.appraiser import Appraiser
from ctlabel.server.background import Repeater
from ctlabel.server.prelabeller import Prelabeller


def lower_priority() -> None:
    if sys.platform == "linux":  # elsewhere a priority belongs to the whole process
        os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)


class IdleWork:
    """Pre-labelling comes first, as somebody will soon wait for it; then the models appraise studies in turn."""

    def __init__(
        self,
        prelabeller: Prelabeller,
        appraiser: Appraiser,
        pipelines: Sequence[Pipeline],
        is_busy: Callable[[], bool],
        is_training: Callable[[], bool],
    ) -> None:
        self._prelabeller, self._appraiser, self._is_busy = prelabeller, appraiser, is_busy
        self._turns, self._is_training = list(pipelines), is_training
        self.repeater = Repeater("Idle work", self._step)

    def _step(self) -> float:
        lower_priority()
        if self._is_busy():
            return 1
        if self._prelabeller.prelabel_one():
            return 0.1
        used = {pipeline.learner.name for pipeline in self._prelabeller.models_in_use()}
        for _ in range(0 if self._is_training() else len(self._turns)):
            self._turns.append(self._turns.pop(0))
            if self._appraiser.appraise_one(self._turns[-1], in_use=self._turns[-1].name in used):
                return 0.1
        return 10
