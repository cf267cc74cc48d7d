"""Letting whoever asked for long work follow it, and stop it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Watcher = Callable[[str], None]  # is told how the work stands, and stops it by raising an error
_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def report(progress: str) -> None:
    """Tell this thread's watcher, if it has one. Long work calls this a few times a second."""
    if watcher := _watcher.get():
        watcher(progress)
