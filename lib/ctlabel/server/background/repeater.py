"""Work that the server does on its own, in a thread that survives its errors."""

import logging
import threading
from collections.abc import Callable

from ctlabel import memory
from ctlabel.errors import Refusal

logger = logging.getLogger(__name__)


class Repeater:
    """Calls `step`, which returns the seconds to wait before the next call."""

    def __init__(self, name: str, step: Callable[[], float], *, retry_seconds: float = 30) -> None:
        self._step, self._retry_seconds = step, retry_seconds
        self._thread = threading.Thread(target=self._loop, name=name, daemon=True)
        self._changed = threading.Condition()
        self._asked = self._answered = 0
        self._stopped = False

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def wake(self, *, wait_seconds: float = 0) -> None:
        """Have a step begin now, and wait for its end for at most `wait_seconds`."""
        with self._changed:
            self._asked += 1
            ticket = self._asked
            self._changed.notify_all()
            if self._thread.is_alive():
                self._changed.wait_for(lambda: self._answered >= ticket, wait_seconds)

    def _loop(self) -> None:
        while not self._stopped:
            ticket, pause = self._asked, self._retry_seconds
            try:
                with memory.turn():
                    pause = self._step()
            except Refusal as refusal:
                logger.warning("%s: %s", self._thread.name, refusal)
            except Exception:
                logger.exception("%s failed, and will be tried again", self._thread.name)
            with self._changed:
                self._answered = ticket
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._stopped or self._asked > self._answered, pause)
