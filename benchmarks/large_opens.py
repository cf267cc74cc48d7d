"""The server's peak memory while ten clients open a 512x512x1500 scan at once, and while it reads a wide label."""

import json
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import requests
import SimpleITK as sitk

from benchmarks.timing import peak_gb, seconds_of
from ctlabel.imaging.dicom_ct import dicom_slices, write_slices
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.volume import Volume
from ctlabel.imaging.writing import write_image
from public_data.scans import REFERENCE_SERIES
from tests.support.servers import Server

CLIENTS, SLICES = 10, 1500
AFTERWARDS_SECONDS = 25  # so that the peak takes in the pre-labelling of what was opened


def write_scans(folder: Path) -> tuple[Volume, str]:
    """Stretch the reference scan to 1,500 slices. The server reads each of its ten links as a scan of its own."""
    reference = read_volume(REFERENCE_SERIES)
    spacing = (*reference.grid.spacing_mm[:2], reference.grid.spacing_mm[2] * len(reference.hu) / SLICES)
    slices = np.linspace(0, len(reference.hu) - 1, SLICES).round().astype(int)
    large = Volume(reference.hu[slices], Grid((512, 512, SLICES), spacing))
    write_image(large.image(), folder / "large-0.nii")
    for number in range(1, CLIENTS):
        os.link(folder / "large-0.nii", folder / f"large-{number}.nii")
    series = dicom_slices(large, "large")
    write_slices(series, folder / "series")
    write_image(reference.image(), folder / "reference.nii")
    return reference, series[0].SeriesInstanceUID


def write_wide_label(reference: Volume, path: Path) -> None:
    """The lungs as 32-bit floats, with each voxel cut in eight."""
    lungs = reference.grid.image((reference.hu < -600) & (np.indices(reference.hu.shape, sparse=True)[0] == 60))
    sitk.WriteImage(sitk.Cast(sitk.Expand(lungs, [2] * 3, sitk.sitkNearestNeighbor), sitk.sitkFloat32), str(path))


def measure(name: str, folder: Path, request: Callable[[str, int], requests.Response], clients: int) -> None:
    with Server(folder / "studies", folder / "log", retrain_after=0) as server, ThreadPoolExecutor(clients) as pool:
        idle, replies, seconds = psutil.Process(server.process.pid).memory_info().rss / 1e9, [], []

        def work() -> None:
            seconds.append(
                seconds_of(lambda: replies.extend(pool.map(request, [server.url] * clients, range(clients))))
            )
            time.sleep(AFTERWARDS_SECONDS if clients > 1 else 0)

        peak = peak_gb(work, server.process.pid)
    statuses = sorted({reply.status_code for reply in replies})
    print(f"{name}: {peak:.2f} GB, {peak / idle:.1f} times the idle server; {seconds[0]:.1f} s; status {statuses}")


def main(folder: Path) -> None:
    reference, series = write_scans(folder / "studies")
    write_wide_label(reference, folder / "wide.nii.gz")
    del reference

    def resume(study: str) -> Callable[[str, int], requests.Response]:
        return lambda url, n: requests.post(
            f"{url}/activelearning/resume", json={"study": study.format(n), "client_id": f"reader {n}"}
        )

    def submit(url: str, _: int) -> requests.Response:
        params = {"params": json.dumps({"label_info": [{"name": "right_lung", "idx": 1}]})}
        files = {"label": ("wide.nii.gz", (folder / "wide.nii.gz").read_bytes())}
        return requests.put(f"{url}/datastore/label?image=reference", params, files=files)

    measure("A float label on a subdivided grid", folder, submit, 1)
    measure("Ten opens of one NIfTI file", folder, resume("large-0"), CLIENTS)
    measure("Ten opens of ten NIfTI files", folder, resume("large-{}"), CLIENTS)
    measure("Ten opens of one DICOM series", folder, resume(series), CLIENTS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
