"""Warm requests to the real server against lungmask, on the reference scan. Run it on an idle machine."""

import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import requests
import SimpleITK as sitk
import torch
from lungmask import LMInferer
from lungmask.resunet import UNet

from benchmarks.timing import peak_gb, seconds_of
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.resampling import resample
from recipes.cta_data import FIRST_TEST_SEED, cta
from recipes.public_data import REFERENCE_SERIES
from tests.support.servers import Server, Slicer

NODULE_IJK = [310, 365, 89]
CTA_SIZE = (512, 512, 300)


def lungmask_seconds(image: sitk.Image, folder: Path) -> float:
    """Random weights take as long as trained ones. Its clean-up is off, as noise would slow that unfairly."""
    network = UNet(n_classes=3, padding=True, depth=5, up_mode="upsample", batch_norm=True, residual=False)
    torch.save(network.state_dict(), folder / "random.pth")
    inferer = LMInferer(
        modelpath=str(folder / "random.pth"), force_cpu=True, volume_postprocessing=False, tqdm_disable=True
    )
    started = time.perf_counter()
    inferer.apply(image)
    return time.perf_counter() - started


def measure(request: Callable[[], object], server: Server, repeats: int = 3) -> tuple[float, float]:
    """The median seconds of warm requests, and the server's peak memory in GB over those and the first."""
    times: list[float] = []
    peak = peak_gb(lambda: times.extend(seconds_of(request) for _ in range(repeats + 1)), server.process.pid)
    return statistics.median(times[1:]), peak


def info_seconds_under_load(server: Server, study: str) -> list[float]:
    with ThreadPoolExecutor(8) as pool:
        queued = [pool.submit(requests.post, f"{server.url}/infer/lung?image={study}") for _ in range(8)]
        times = []
        while not all(request.done() for request in queued):
            times.append(seconds_of(partial(requests.get, f"{server.url}/info/")))
            time.sleep(0.2)
    return times


def large_cta() -> sitk.Image:
    volume = cta(FIRST_TEST_SEED).volume
    spacing = np.multiply(volume.grid.spacing_mm, volume.grid.size_ijk) / CTA_SIZE
    grid = Grid(CTA_SIZE, tuple(spacing), volume.grid.origin_lps_mm)
    return grid.image(resample(volume.hu, volume.grid, grid, outside=-1000).astype(np.int16))


def copies_of(image: sitk.Image, name: str, folder: Path) -> list[str]:
    """Each differs in a voxel, so that the server has nothing of it at hand."""
    for number in range(3):
        image[0, 0, len(name)] = -900 + number
        sitk.WriteImage(image, str(folder / "studies" / f"{name}-{number}.nrrd"))
    return [f"{name}-{number}" for number in range(3)]


def infer_on_new_copy(slicer: Slicer, model: str, copies: list[str]) -> None:
    slicer.client.infer(model, copies.pop(), {})


def main(folder: Path) -> None:
    volume = read_volume(REFERENCE_SERIES)
    shutil.copytree(REFERENCE_SERIES, folder / "studies" / "reference")
    study = volume.series.key if volume.series else ""
    peer = lungmask_seconds(volume.image(), folder)
    print(f"lungmask: {peer:.0f} s")
    with Server(folder / "studies", folder / "log", prelabel=0) as server:
        slicer, idle = Slicer(server.url, folder), psutil.Process(server.process.pid).memory_info().rss / 1e9

        def row(name: str, model: str, image: str, repeats: int = 3, **params: object) -> None:
            seconds, peak = measure(lambda: slicer.client.infer(model, image, dict(params)), server, repeats)
            print(f"| {name} | {seconds:.2f} s | {peer / seconds:.0f} | {peak - idle:.2f} GB |", flush=True)

        print(f"Idle server: {idle:.2f} GB\n| Request | Time | Times faster than lungmask | Peak above idle |")
        row("lung, classical", "lung", study, method="classical")
        row("lung", "lung", study)
        row("lung_nodule_click", "lung_nodule_click", study, 9, foreground=[NODULE_IJK])
        row("mediastinum", "mediastinum", study, 2)
        row("heart", "heart", study, 2)
        row("liver", "liver", study, 2)
        times = info_seconds_under_load(server, study)
        print(
            f"/info behind eight inferences: median {1000 * np.median(times):.0f} ms,"
            f" longest {1000 * max(times):.0f} ms"
        )
        for model, image in (
            ("lung_nodule", volume.image()),
            ("lymph_node", volume.image()),
            ("coronary", large_cta()),
        ):
            seconds, peak = measure(
                partial(infer_on_new_copy, slicer, model, copies_of(image, model, folder)), server, 2
            )
            print(
                f"| {model}, all told | {seconds:.2f} s | {peer / seconds:.0f} | {peak - idle:.2f} GB |",
                flush=True,
            )
        thin = sitk.Expand(volume.image(), [1, 1, 10], sitk.sitkNearestNeighbor)
        sitk.WriteImage(thin, str(folder / "studies" / "ten-times.nrrd"))
        row("lung, classical, ten times the slices", "lung", "ten-times", 1, method="classical")
        row("lung, ten times the slices", "lung", "ten-times", 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
