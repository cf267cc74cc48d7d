"""A batch on a Dask cluster on loopback, of which one worker is killed."""

import contextlib
import csv
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from ctlabel.imaging.volume import Volume
from ctlabel.store.folder_source import BATCH_FOLDER
from tests.support.scans import chest, write
from tests.support.servers import free_port

BIN = Path(sys.executable).parent


def write_scans(folder: Path, count: int, spacing_mm: tuple[float, float, float]) -> None:
    """Every tenth is cut short."""
    for number in range(count):
        base = chest(number % 5, spacing_mm=spacing_mm).volume
        noise = np.random.default_rng(number).integers(-8, 9, base.hu.shape, np.int16)
        path = write(Volume(base.hu + noise, base.grid), folder / f"scan-{number:03}.nii")
        if number % 10 == 3:
            path.write_bytes(path.read_bytes()[:5000])


@contextlib.contextmanager
def cluster(folder: Path) -> Iterator[tuple[str, list[subprocess.Popen[bytes]]]]:
    """A scheduler and two one-thread workers on loopback. No nanny restarts a worker."""
    port, shared = free_port(), ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    address, env = f"tcp://127.0.0.1:{port}", {**os.environ, "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    worker = ["worker", address, "--nthreads", "1", "--no-nanny"]
    with (folder / "dask.log").open("ab") as log:
        commands = (["scheduler", "--port", str(port)], worker, worker)
        processes = [
            subprocess.Popen([BIN / "dask", *c, *shared], stdout=log, stderr=log, env=env, cwd=folder) for c in commands
        ]
    try:
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@dataclass(frozen=True)
class Run:
    """`samples` has rows of seconds, scans ended, and the GB of the command and of the worker that lives."""

    statuses: Counter[str]
    samples: np.ndarray
    killed_at: int
    second_run: str


def run_with_a_kill(scans: Path, output: Path, kill_after: int, *options: str) -> Run:
    with cluster(output.parent) as (address, (victim, survivor)):
        command = [BIN / "ctlabel", "batch", "lung", scans, "-o", output, "--scheduler", address, *options]
        driver, samples, killed_at = subprocess.Popen(command), [], 0
        watched = [psutil.Process(process.pid) for process in (driver, survivor)]
        while driver.poll() is None:
            ended = len(list((output / BATCH_FOLDER / "records").glob("[!.]*")))
            samples.append([time.monotonic(), ended, *(process.memory_info().rss / 1e9 for process in watched)])
            if ended >= kill_after and not killed_at:
                victim.kill()
                killed_at = ended
            time.sleep(0.2)
    with (output / "summary.csv").open(encoding="utf-8-sig") as file:
        statuses = Counter(row["status"] for row in csv.DictReader(file))
    # The scheduler is gone, so a second run can only succeed by doing nothing.
    return Run(statuses, np.array(samples), killed_at, subprocess.check_output(command, text=True))
