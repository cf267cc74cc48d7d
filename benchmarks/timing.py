"""What the timed benchmarks share."""

import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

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


def command_cost(*arguments: object) -> tuple[float, float]:
    """Run a ctlabel command, and return its seconds and its peak memory in GB."""
    command = [Path(sys.executable).with_name("ctlabel"), *map(str, arguments)]
    process, peak, started = psutil.Popen(command, stdout=subprocess.DEVNULL), 0, time.perf_counter()
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - started, peak / 1e9
