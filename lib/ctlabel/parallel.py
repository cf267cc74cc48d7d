"""Doing independent pieces of work side by side, on the cores that this process may use.

Each thread keeps PyTorch to its own share of the cores. That is quicker than giving every small operation to all of
them, and PyTorch's threads then do not spin while they wait for a core that another job holds.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from threading import Semaphore
from typing import Any, TypeVar

from threadpoolctl import LibController, ThreadpoolController

MAX_THREADS = 4  # more would mostly wait for the interpreter; PyTorch uses the other cores from within each
Item = TypeVar("Item")
Done = TypeVar("Done")
_seats: ContextVar[Semaphore | None] = ContextVar("seats", default=None)


def cores() -> int:
    """Return how many cores to use: all that the process may run on, or fewer if `OMP_NUM_THREADS` says so."""
    present = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(min(present, int(limit)), 1) if limit.isdecimal() else present


def side_by_side(work: Callable[[Item], Done], items: Iterable[Item], *, at_most: int = MAX_THREADS) -> list[Done]:
    """Return `work` of each item, in order. The earliest item's error is raised once the running work has ended.

    The work may call this again. All those calls share one set of seats, so no more threads run than there are cores.
    """
    items, outer = list(items), _seats.get()
    threads = min(len(items), cores(), at_most)
    if threads < 2:
        return [work(item) for item in items]
    seats, context = outer or Semaphore(min(cores(), MAX_THREADS)), copy_context()
    context.run(_seats.set, seats)
    torch = sys.modules.get("torch")
    share = max(torch.get_num_threads() // threads, 1) if torch else 1

    def start_thread() -> None:
        if torch:
            torch.get_num_threads()  # PyTorch sets a thread's count at its first use, which would undo the limit
            set_torch_threads(share)

    def run(item: Item) -> Done:
        with seats:
            return context.copy().run(work, item)

    if outer:
        outer.release()  # this thread only waits
    try:
        with ThreadPoolExecutor(threads, initializer=start_thread) as pool:
            return list(pool.map(run, items))
    finally:
        if outer:
            outer.acquire()


@contextmanager
def meanwhile(chore: Callable[[], object]) -> Iterator[None]:
    """Do a small chore in another thread while the block runs, which keeps all of its cores."""
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(chore)
        yield
        done.result()


def both(first: Callable[[], Item], second: Callable[[], Done]) -> tuple[Item, Done]:
    """Call two functions side by side, and return what each returns."""
    works: list[Callable[[], Any]] = [first, second]
    one, other = side_by_side(lambda work: work(), works)
    return one, other


def in_parts(length: int, size: int) -> list[slice]:
    """Split the indices up to `length` into runs of at most `size`."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def set_torch_threads(count: int) -> None:
    """Set how many threads PyTorch uses for the calling thread. `torch.set_num_threads` would affect later ones too."""
    for pool in thread_pools("openmp"):
        pool.set_num_threads(count)


@cache
def thread_pools(kind: str) -> list[LibController]:
    """Return the thread pools of the loaded `openmp` or `blas` libraries."""
    return ThreadpoolController().select(user_api=kind).lib_controllers
