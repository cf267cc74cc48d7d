"""Sending submitted labels to the PACS, again and again until they arrive."""

import logging

from ctlabel.server.background.repeater import Repeater
from ctlabel.store.pacs.connection import Pacs
from ctlabel.store.pacs.outbox import send_waiting
from ctlabel.store.site import Site

logger = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 2.0, 30.0


class PacsSender:
    def __init__(self, site: Site, pacs: Pacs) -> None:
        self._site, self._pacs, self._pause = site, pacs, FIRST_PAUSE_SECONDS
        self.problem = ""
        self.repeater = Repeater("Sending to the PACS", self._step)

    def _step(self) -> float:
        problem = next(iter(send_waiting(self._site, self._pacs)), "")
        if problem and problem != self.problem:
            logger.warning("Labels are saved here, and will be sent again: %s", problem)
        self.problem = problem
        self._pause = min(1.5 * self._pause, MAX_PAUSE_SECONDS) if problem else FIRST_PAUSE_SECONDS
        return self._pause if problem else 10
