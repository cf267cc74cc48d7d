"""A batch on two workers, one of which is killed; and a pre-labelled Run. Run it on an idle machine."""

import os
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

import ctlabel
from benchmarks.timing import seconds_of
from public_data.scans import REFERENCE_SERIES
from tests.support.batches import run_with_a_kill, write_scans
from tests.support.scans import array
from tests.support.servers import Server, Slicer, wait_for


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
    os.environ["OMP_NUM_THREADS"] = "1"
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
