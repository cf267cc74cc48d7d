"""Killing the server while annotators save."""

import http.client
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ctlabel.store.site import Site
from tests.support.scans import SHAPE, small_scan, write
from tests.support.servers import Server, Slicer


def kill_during_saves(kills: int, folder: Path, launcher: type[Server] = Server) -> tuple[int, int]:
    """How many submits were acknowledged, and how many of those are not in the store, voxel for voxel."""
    scan = small_scan()
    write(scan, folder / "studies" / "a.nii.gz")
    server = launcher(folder / "studies", folder / "log", retrain_after=0, models="lung")
    acknowledged: list[np.ndarray] = []

    def save_until_killed(seed: int, saving: threading.Event) -> None:
        slicer, rng = Slicer(server.url, folder, f"annotator-{seed % 2}"), np.random.default_rng(seed)
        while True:
            labels = rng.integers(3, size=SHAPE)
            try:
                slicer.submit("a", labels, scan.image(), ["right_lung", "left_lung"])
            except (OSError, http.client.HTTPException):
                return
            acknowledged.append(labels)
            saving.set()

    for kill, delay in enumerate(np.random.default_rng(0).uniform(0, 0.5, kills)):
        saving = threading.Event()
        with ThreadPoolExecutor(2) as pool, server:  # leaving the block kills the server
            annotators = [pool.submit(save_until_killed, 2 * kill + n, saving) for n in range(2)]
            saving.wait(60)
            time.sleep(delay)
        for annotator in annotators:
            annotator.result()
    with server:
        Slicer(server.url, folder).run("saved", "a")
    labels = Site(folder / "studies").labels
    stored = {(revision.structure, labels.mask(revision).full(SHAPE).tobytes()) for revision in labels.history("a")}
    whole = [
        {("right_lung", (one == 1).tobytes()), ("left_lung", (one == 2).tobytes())} <= stored for one in acknowledged
    ]
    return len(whole), whole.count(False)
