"""Training on only the cores that other programs leave free.

PyTorch's threads wait for each other after every operation. If one has to share its core, all of them stall, and two
trainings on two cores each take five times as long as one.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil
import torch

from ctlabel.parallel import set_torch_threads

LOOK_SECONDS = 1.0


@contextmanager
def on_free_cores() -> Iterator[Callable[[], None]]:
    """Yield a function to call between steps. It fits this thread's PyTorch to what the last second left free."""
    most, before = torch.get_num_threads(), _seconds()

    def adjust() -> None:
        nonlocal before
        if time.monotonic() - before[0] >= LOOK_SECONDS:
            now = _seconds()
            set_torch_threads(min(max(round((now[1] - before[1]) / (now[0] - before[0])), 1), most))
            before = now

    try:
        yield adjust
    finally:
        set_torch_threads(most)


def _seconds() -> tuple[float, float]:
    """Return the time, and the seconds for which the cores have so far been idle or at work for this process."""
    return time.monotonic(), psutil.cpu_times().idle + time.process_time()
