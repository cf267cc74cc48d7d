"""The speed goals over the real chests: each time as a multiple of lungmask's on that scan, with its memory.

lungmask works slice by slice at a fixed size, so it is timed on 32 slices of each scan, and scaled to the whole.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import psutil

import ctlabel
from benchmarks.speed import lungmask_seconds
from benchmarks.timing import peak_gb, seconds_of
from ctlabel.imaging.reading import read_volume
from recipes.public_data import CHEST_PATIENTS, DATA, chest_scan
from tests.support.scans import write

PEER_SLICES = 32


def warm(model: str, scan: Path) -> tuple[float, float]:
    """Return the seconds from the file to the result, and the GB that the process gained."""
    seconds, before = list[float](), psutil.Process().memory_info().rss / 1e9
    peak = peak_gb(lambda: seconds.append(seconds_of(lambda: ctlabel.predict(model, scan))), os.getpid())
    return seconds[0], peak - before


def new_process(scan: Path) -> tuple[float, float]:
    """Return the command's seconds, and all of its memory."""
    command = [Path(sys.executable).with_name("ctlabel"), "predict", "lung", scan, "-o", scan.with_name("out.nii.gz")]
    process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL), list[float]()

    def wait() -> None:
        while process.poll() is None:
            peak.append(process.memory_info().rss / 1e9)
            time.sleep(0.02)

    return seconds_of(wait), max(peak)


def main(folder: Path) -> None:
    others = sorted((DATA / "scoring-only").glob("LUNG1-*/ct.nii.gz"))
    rows = defaultdict(list)
    for number, volume in enumerate([*map(chest_scan, CHEST_PATIENTS), *map(read_volume, others)]):
        image, scan = volume.image(), write(volume, folder / "scan.nii.gz")
        if not number:
            ctlabel.predict("chest", scan)
        peer = lungmask_seconds(image[:, :, :PEER_SLICES], folder) * image.GetDepth() / PEER_SLICES
        for name, (seconds, memory) in (
            ("lung, warm", warm("lung", scan)),
            ("chest, warm", warm("chest", scan)),
            ("predict lung, a new process", new_process(scan)),
        ):
            rows[name].append((seconds, peer / seconds, memory))
        print(volume.hu.shape, f"lungmask {peer:.0f} s", [np.round(row[-1], 1) for row in rows.values()], flush=True)
    for name, row in rows.items():
        print("| {} | {:.1f} s | {:.0f} times | {:.2f} GB |".format(name, *np.median(row, axis=0)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
