"""Requests that wait for another tool: how each stands, and stopping it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ctlabel.errors import Unavailable
from ctlabel.watching import watched_by


@dataclass(eq=False)
class _Run:
    owner: str
    progress: str = ""
    is_stopped: bool = False


class LongRuns:
    def __init__(self) -> None:
        self._runs: set[_Run] = set()

    @contextmanager
    def following(self, owner: str, check_client: Callable[[], None]) -> Iterator[None]:
        """Follow any tool that this thread runs. It is stopped when its client leaves, or its owner says so."""
        run = _Run(owner)

        def watch(progress: str) -> None:
            run.progress = progress
            check_client()
            if run.is_stopped:
                raise Unavailable("The run was stopped.")

        self._runs.add(run)
        try:
            with watched_by(watch):
                yield
        finally:
            self._runs.discard(run)

    def progress(self) -> list[str]:
        return [run.progress for run in list(self._runs) if run.progress]

    def stop(self, owner: str) -> int:
        """Stop this owner's runs, and return how many there were."""
        own = [run for run in list(self._runs) if run.owner == owner and run.progress]
        for run in own:
            run.is_stopped = True
        return len(own)
