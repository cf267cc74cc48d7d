"""What the timed benchmarks share."""

import threading
import time
from collections.abc import Callable

import psutil


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def peak_gb(work: Callable[[], object], pid: int) -> float:
    """Return the most memory that a process holds while `work` runs."""
    process, done = psutil.Process(pid), threading.Event()
    peak = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.02):
            peak = max(peak, process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        work()
    finally:
        done.set()
    return peak / 1e9
