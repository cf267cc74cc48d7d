"""The lock that lets one process at a time change a site's models."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ctlabel.errors import Busy


@contextmanager
def training_lock(state: Path, *, wait_seconds: float = 1) -> Iterator[None]:
    """Hold the lock for the block. The system releases it if the process dies."""
    try:
        lock = FileLock(state / "training.lock").acquire(timeout=wait_seconds)
    except Timeout as error:
        raise Busy("Another training run is using these studies; wait for it, or stop it.") from error
    with lock:
        yield
