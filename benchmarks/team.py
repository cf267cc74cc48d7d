"""Twenty annotators on 10,000 small studies, and the queries that a PACS of 100,000 series is asked."""

import os
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.timing import seconds_of
from ctlabel.store.site import Site
from tests.support.mock_pacs import listed, mock_pacs
from tests.support.scans import SHAPE, block, small_scan, write
from tests.support.servers import PASSWORD, Server, Slicer

ANNOTATORS, STUDIES, ROUNDS, SERIES = 20, 10_000, 12, 100_000
MEAN_PAUSE_SECONDS = 2.5  # before each request, so that each annotator finishes a study every five seconds


def annotators(folder: Path) -> None:
    for number in range(STUDIES):
        write(small_scan(number), folder / "studies" / f"{number}.nrrd")
    site, like, mask = Site(folder / "studies"), small_scan().image(), block((1, 9), (2, 9), (1, 8)).full(SHAPE)
    for number in range(ANNOTATORS):
        site.accounts.add(f"reader {number}", "annotator", PASSWORD)
    times, handed = {"next sample": list[float](), "submit": list[float]()}, list[str]()

    def work(slicer: Slicer) -> None:
        for _ in range(ROUNDS):
            time.sleep(random.uniform(0, 2 * MEAN_PAUSE_SECONDS))
            started = time.perf_counter()
            handed.append(study := slicer.client.next_sample("random", {})["id"])
            times["next sample"].append(time.perf_counter() - started)
            time.sleep(random.uniform(0, 2 * MEAN_PAUSE_SECONDS))
            times["submit"].append(seconds_of(lambda: slicer.submit(study, mask, like, ["right_lung"])))

    with Server(site.folder, folder / "log", retrain_after=0) as server, ThreadPoolExecutor(ANNOTATORS) as pool:
        team = [Slicer(server.url, folder, str(n)).log_in(f"reader {n}", PASSWORD) for n in range(ANNOTATORS)]
        list(pool.map(work, team))
    for name, seconds in times.items():
        print(f"{name}: median {np.median(seconds):.3f} s, 95th percentile {np.percentile(seconds, 95):.3f} s")
    print(f"{len(handed)} studies were handed out, {len(handed) - len(set(handed))} of them twice")


def large_pacs(folder: Path) -> None:
    os.environ["CTLABEL_STATE"] = str(folder / "state")
    with mock_pacs() as pacs:
        pacs.others = [listed(number) for number in range(SERIES)]
        site = Site(pacs.url)
        for name in ("The first listing", "An idle round"):
            pacs.asked.clear()
            site.studies.refresh()
            print(f"{name}: {len(pacs.asked)} queries, {site.studies.count()} series", flush=True)


if __name__ == "__main__":
    for part in (annotators, large_pacs):
        with tempfile.TemporaryDirectory() as scratch:
            part(Path(scratch))
