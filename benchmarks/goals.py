"""The speed goals over the real chests: each time as a multiple of lungmask's on that scan, with its memory.

With ONEDNN_MAX_CPU_ISA=AVX2 and ATEN_CPU_CAPABILITY=avx2, both run as on a CPU without bfloat16 or AVX-512.
A number as the argument takes only one chest in so many, and leaves out the other measurements.
"""

import os
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import SimpleITK as sitk

import ctlabel
from benchmarks.lungmask_peer import lungmask_seconds
from benchmarks.timing import command_cost, peak_gb, seconds_of
from ctlabel.imaging.reading import read_volume
from public_data.scans import CHEST_PATIENTS, DATA, chest_scan
from tests.support.scans import chest, labelled_site, write


def warm(model: str, scan: Path) -> tuple[float, float]:
    """Return the seconds from the file to the result, and the GB that the process gained."""
    seconds, before = list[float](), psutil.Process().memory_info().rss / 1e9
    peak = peak_gb(lambda: seconds.append(seconds_of(lambda: ctlabel.predict(model, scan))), os.getpid())
    return seconds[0], peak - before


def new_process(scan: Path, model: str = "lung") -> tuple[float, float]:
    """Return the command's seconds, and all of its memory."""
    with tempfile.TemporaryDirectory() as folder:
        return command_cost("predict", model, scan, "-o", Path(folder, "out.nii.gz"))


def at_once_and_at_length(folder: Path) -> None:
    """Run two jobs at once, and one on ten times the slices, each a tenth as thick."""
    volume = chest_scan(CHEST_PATIENTS[0])
    scan = write(volume, folder / "scan.nii.gz")
    thin = write(sitk.Expand(volume.image(), [1, 1, 10], sitk.sitkLinear), folder / "thin.nii.gz")
    for model in ("lung", "chest"):
        alone, ten = new_process(scan, model), new_process(thin, model)
        with ThreadPoolExecutor(2) as pool:
            together = max(seconds for seconds, _ in pool.map(new_process, [scan, scan], [model, model]))
        print(f"predict {model}: {alone[0]:.1f} s, {alone[1]:.2f} GB; two at once take {together / alone[0]:.2f} times")
        print(f"  ten times the slices: {ten[0] / alone[0]:.1f} times the seconds, {ten[1] / alone[1]:.1f} the memory")


def trainings_at_once(folder: Path) -> None:
    """Train a new structure for a fixed number of steps, alone and beside another site's training."""
    sites = [folder / name for name in ("alone", "first", "second")]
    for site in sites:
        cases = {f"p{seed}": (chest(seed).volume, {"bronchi": chest(seed).truth["bronchi"]}) for seed in range(4)}
        labelled_site(site, cases)

    def train(site: Path) -> float:
        return command_cost("train", "bronchi", "--option", "steps=400", "--studies", site)[0]

    alone = train(sites[0])
    with ThreadPoolExecutor(2) as pool:
        print(f"train: {alone:.0f} s; two at once take {max(pool.map(train, sites[1:])) / alone:.2f} times")


def main(folder: Path, every: int) -> None:
    others = sorted((DATA / "scoring-only").glob("LUNG1-*/ct.nii.gz"))
    rows = defaultdict(list)
    for number, volume in enumerate([*map(chest_scan, CHEST_PATIENTS), *map(read_volume, others)][::every]):
        image, scan = volume.image(), write(volume, folder / "scan.nii.gz")
        if not number:
            ctlabel.predict("chest", scan)
        peer = lungmask_seconds(image, folder)
        for name, (seconds, memory) in (
            ("lung, warm", warm("lung", scan)),
            ("chest, warm", warm("chest", scan)),
            ("predict lung, a new process", new_process(scan)),
        ):
            rows[name].append((seconds, peer / seconds, memory))
        print(volume.hu.shape, f"lungmask {peer:.0f} s", [np.round(row[-1], 1) for row in rows.values()], flush=True)
    for name, row in rows.items():
        print("| {} | {:.1f} s | {:.0f} times | {:.2f} GB |".format(name, *np.median(row, axis=0)))
    if every == 1:
        at_once_and_at_length(folder)
        trainings_at_once(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if len(sys.argv) > 1 else 1)
