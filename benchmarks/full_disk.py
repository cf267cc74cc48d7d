"""Submits labels while another thread fills and frees the server's disk, and checks each reply against the store.

It needs a small file system of its own:

    sudo mount -t tmpfs -o size=64m tmpfs FOLDER
    python -m benchmarks.full_disk FOLDER [SUBMITS]
"""

import contextlib
import json
import shutil
import sys
import tempfile
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import requests

from ctlabel.imaging.mask import Mask
from ctlabel.store.site import Site
from tests.support.scans import SHAPE, small_scan, write
from tests.support.servers import Server, label_info

MAX_FREE_BYTES = 200_000_000
NAMES = ["right_lung", "left_lung"]


def fill_and_free(path: Path, stop: threading.Event) -> None:
    """Leave from nothing to a few blocks free for a moment, so that writes fail at every step of a submit."""
    rng = np.random.default_rng(0)
    while not stop.is_set():
        with path.open("wb", buffering=0) as file:
            for size in (1 << 20, 1 << 10):
                with contextlib.suppress(OSError):
                    while True:
                        file.write(bytes(size))
            for _ in range(8):
                file.truncate(max(path.stat().st_size - 4096 * int(rng.integers(4)), 0))
                stop.wait(rng.uniform(0, 0.02))
        path.unlink()
        stop.wait(rng.uniform(0, 0.08))


def submit_on_a_filling_disk(disk: Path, submits: int, scratch: Path) -> None:
    scan, rng, stop = small_scan(), np.random.default_rng(1), threading.Event()
    write(scan, disk / "studies" / "a.nii.gz")
    (disk / "tmp").mkdir()
    sent, params = [], json.dumps({"client_id": "script", "label_info": label_info(NAMES)})
    settings = {"env": {"TMPDIR": str(disk / "tmp")}, "retrain_after": 0, "prelabel": 0, "models": "lung"}
    with Server(disk / "studies", scratch / "log", **settings) as server:
        filler = threading.Thread(target=fill_and_free, args=(disk / "filler", stop))
        filler.start()
        try:
            for _ in range(submits):
                labels = rng.integers(3, size=SHAPE, dtype=np.uint8)
                file = {
                    "label": ("label.nii.gz", write(scan.grid.image(labels), scratch / "label.nii.gz").read_bytes())
                }
                reply = requests.put(f"{server.url}/datastore/label?image=a", {"params": params}, files=file)
                sent.append((reply.status_code, {Mask.of(labels == value) for value in (1, 2)}))
        finally:
            stop.set()
            filler.join()
    store = Site(disk / "studies").labels
    stored = {store.intact_mask(revision) for revision in store.history()}
    print(f"{submits} submits, by status: {dict(Counter(status for status, _ in sent))}")
    print(f"acknowledged and lost: {sum(status == 200 and not masks <= stored for status, masks in sent)}")
    print(f"failed but stored: {sum(status != 200 and bool(masks & stored) for status, masks in sent)}")


if __name__ == "__main__":
    if shutil.disk_usage(sys.argv[1]).free > MAX_FREE_BYTES:
        sys.exit(f"{sys.argv[1]} has over 200 MB free. This fills its disk, so give it a small one of its own.")
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as small, tempfile.TemporaryDirectory() as other:
        submit_on_a_filling_disk(Path(small), int(sys.argv[2]) if len(sys.argv) > 2 else 1000, Path(other))
