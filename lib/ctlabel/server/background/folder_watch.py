"""Noticing new studies without a restart."""

import logging
import time

from ctlabel.errors import Unavailable
from ctlabel.server.background.repeater import Repeater
from ctlabel.store.site import Site

logger = logging.getLogger(__name__)

IDLE_SECONDS = 5
REST_FACTOR = 10  # a large archive is looked through for at most a tenth of the time
QUICK_SECONDS = 0.1
SEARCH_SECONDS = 1  # of each look, for labelled scans whose files were renamed


class FolderWatch:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._took = self._previous = self._tidied_at = 0.0
        self.problem = ""
        self.repeater = Repeater("Study listing", self._step, retry_seconds=IDLE_SECONDS)

    def catch_up(self, wait_seconds: float) -> None:
        """Where a look is quick, take one now, so that a file copied a moment ago is already listed."""
        if self._took < max(QUICK_SECONDS, wait_seconds / 10):
            self.repeater.wake(wait_seconds=wait_seconds)

    def _step(self) -> float:
        started = time.monotonic()
        try:
            self._site.studies.refresh(search_seconds=0)
            took = time.monotonic() - started
            self._site.studies.find_labelled_scans(SEARCH_SECONDS)
            self.problem = ""
        except Unavailable as error:
            if str(error) != self.problem:
                logger.warning("%s", error)
            self.problem = str(error)
            return IDLE_SECONDS
        # Reading new series is slow once; only two slow looks in a row mean a large archive.
        self._took, self._previous = min(took, self._previous), took
        if time.time() - self._tidied_at > 3600:
            self._tidied_at = time.time()
            self._site.openings.forget_old()
        return max(IDLE_SECONDS, REST_FACTOR * self._took)
