"""Settings of the whole process that make models quicker. All but the single heap are undone afterwards."""

import ctypes
import platform
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ctlabel.parallel import thread_pools

# The numbers of glibc's settings, from malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_MB = 2**20
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_lock, _settings, _runs = threading.Lock(), ExitStack(), 0


@contextmanager
def set_for_models() -> Iterator[None]:
    """Apply the settings until the last such block in any thread has ended."""
    global _runs
    with _lock:
        if not _runs:
            # After each call, even on a 3x3 matrix, the other threads of NumPy's BLAS would spin for a while.
            _settings.callback(_set_blas_threads, [pool.num_threads for pool in thread_pools("blas")])
            _set_blas_threads([1] * len(thread_pools("blas")))
            _settings.enter_context(_reusing_freed_memory())
        _runs += 1
    try:
        yield
    finally:
        with _lock:
            _runs -= 1
            if not _runs:
                _settings.close()


def _set_blas_threads(counts: Sequence[int]) -> None:
    """Set each BLAS library's threads, from a thread that then ends.

    threadpoolctl lets no other thread change them while the last one that did is alive, and the model that ends last
    may run in another thread than the one that began first.
    """

    def set_all() -> None:
        for pool, count in zip(thread_pools("blas"), counts, strict=True):
            pool.set_num_threads(count)

    setter = threading.Thread(target=set_all)
    setter.start()
    setter.join()


@contextmanager
def _reusing_freed_memory() -> Iterator[None]:
    """On Linux, keep freed arrays for the next ones, and give them back to the system at the end.

    Otherwise each thread keeps a heap of its own, and giving back each array interrupts every core.
    """
    if _glibc:
        _glibc.mallopt(_ARENA_MAX, 1)
        _glibc.mallopt(_MMAP_THRESHOLD, 128 * _MB)
        _glibc.mallopt(_TRIM_THRESHOLD, 1024 * _MB)
    yield
    if _glibc:
        # These are the values at which glibc's own thresholds settle in a process that uses large arrays.
        _glibc.mallopt(_MMAP_THRESHOLD, 32 * _MB)
        _glibc.mallopt(_TRIM_THRESHOLD, 64 * _MB)
        _glibc.malloc_trim(0)
