"""Limiting how many voxels the server's threads work on at once.

A thread takes a `turn` for one piece of work, and calls `claim` before it decodes a scan or a label. The claim waits
until other turns have left enough room, and lasts until the turn ends. Outside a turn it does nothing.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ctlabel.errors import Unavailable

CAPACITY_VOXELS = 500_000_000
LARGEST_CLAIM_VOXELS = 400_000_000  # less than the capacity, so that ordinary scans pass beside the largest one
WAIT_SECONDS = 600

_changed = threading.Condition()
_claims: dict[int, int] = {}  # by thread


@contextmanager
def turn() -> Iterator[None]:
    """Hold whatever this thread claims until the block ends. A turn inside another is part of the outer one."""
    thread = threading.get_ident()
    with _changed:
        is_outermost = thread not in _claims
        _claims.setdefault(thread, 0)
    try:
        yield
    finally:
        if is_outermost:
            with _changed:
                del _claims[thread]
                _changed.notify_all()


def has_claim() -> bool:
    return bool(_claims.get(threading.get_ident()))


def claim(voxels: int) -> None:
    """Wait until there is room for work on this many voxels."""
    thread, wanted = threading.get_ident(), min(voxels, LARGEST_CLAIM_VOXELS)
    with _changed:
        if _claims.get(thread, wanted) >= wanted:
            return
        # Two threads that each kept a small claim while waiting for a large one could wait for each other.
        _claims[thread] = 0
        _changed.notify_all()
        if not _changed.wait_for(lambda: sum(_claims.values()) + wanted <= CAPACITY_VOXELS, WAIT_SECONDS):
            raise Unavailable("The server is busy with other large scans. Try again in a few minutes.")
        _claims[thread] = wanted
