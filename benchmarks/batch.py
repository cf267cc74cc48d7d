"""A batch on two workers, one of which is killed; and a pre-labelled Run. Run it on an idle machine."""

import contextlib
import csv
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
import torch

import ctlabel
from benchmarks.timing import seconds_of
from ctlabel.imaging.volume import Volume
from ctlabel.store.folder_source import BATCH_FOLDER
from recipes.public_data import REFERENCE_SERIES
from tests.support.scans import array, chest, write
from tests.support.servers import Server, Slicer, free_port, wait_for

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


def batch(folder: Path) -> None:
    write_scans(folder / "scans", 200, (2.0, 2.0, 2.5))
    run = run_with_a_kill(folder / "scans", folder / "out", 170)
    print(dict(run.statuses), f"with a worker killed after {run.killed_at}. Again: {run.second_run}")
    seconds, ended = run.samples[:, 0], run.samples[:, 1]
    first, last = np.searchsorted(ended, [20, 170])
    print(
        f"A good scan costs a worker {2 * (seconds[last] - seconds[first]) / (ended[last] - ended[first]) / 0.9:.2f} s"
    )
    for low, high in ((10, 20), (190, 200)):
        print(f"GB at {high}, command and worker: {run.samples[(ended >= low) & (ended <= high), 2:].max(axis=0)}")
    outputs = sorted((folder / "out").glob("*.nii.gz"))
    scans = [folder / "scans" / done.stem for done in outputs]
    # Cores share caches and memory, so two predicts side by side are what two workers compare with.
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        times = list(pool.map(predict_seconds, scans, [folder / done.name for done in outputs]))
    unequal = sum(not np.array_equal(array(done), array(folder / done.name)) for done in outputs)
    print(
        f"A warm predict beside another: {statistics.mean(times[2:]):.2f} s. {unequal} of {len(times)} outputs differ"
    )
    for name, inputs in (("A warm predict alone", scans[:21]), ("The reference series", [REFERENCE_SERIES] * 4)):
        times = [predict_seconds(scan, folder / "one.nii.gz") for scan in inputs]
        print(f"{name}: {statistics.mean(times[1:]):.2f} s")


def predict_seconds(scan: Path, output: Path) -> float:
    torch.set_num_threads(1)
    return seconds_of(lambda: ctlabel.predict("lung", scan).save(output))


def prelabelled(folder: Path) -> None:
    shutil.copytree(REFERENCE_SERIES, folder / "studies" / "reference")
    for ahead in (0, 3):
        with Server(folder / "studies", folder / "log", prelabel=ahead, models="lung") as server:
            if ahead:
                wait_for(lambda: list(folder.glob("studies/.ctlabel/cache/prelabels/[!.]*")), 120, "the pre-label")
            time.sleep(15)  # for the appraisal to end
            client = Slicer(server.url, folder).client
            study = client.next_sample("random", {})["id"]
            times = [seconds_of(lambda: client.infer("lung", study, {})) for _ in range(4)]  # noqa: B023
            print(f"prelabel={ahead}: Run takes {np.round(times, 2)} s")
        shutil.rmtree(folder / "studies" / ".ctlabel")


if __name__ == "__main__":
    for part in (prelabelled, batch):
        with tempfile.TemporaryDirectory() as scratch:
            part(Path(scratch))
