"""Warm prompts over HTTP, through the Slicer plugin's client and the OHIF panel's route, beside SAM at its usual size.

The long scan is the reference scan, resampled to 1,000 slices. Each series corrects the heart, then draws a vertebra.
"""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import requests
import SimpleITK as sitk

from benchmarks.site_training import LABELLED, as_a_site
from benchmarks.timing import seconds_of
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.resampling import resample
from ctlabel.pipelines.prompt.outliners import Sam
from ctlabel.pipelines.prompt.sam_weights import weights_path
from public_data.scans import REFERENCE_SERIES
from tests.support.servers import Server, Slicer, wait_for

# On the reference scan's upright grid: a box is two corners, and a point has its side.
SERIES = {
    "heart": [
        (216, 139, 62, 371, 293, 62), (222, 150, 70, 352, 296, 70), (340, 165, 66, True), (225, 215, 74, False),
        (232, 150, 55, 365, 270, 55), (290, 250, 77, False),
    ],
    "vertebra": [(252, 345, 62, True), (228, 323, 53, 278, 371, 53), (250, 348, 70, True), (232, 366, 62, False)],
}  # fmt: skip
SCRIBBLE_NAMES = ("background_scribbles", "foreground_scribbles")


def slicer_series(slicer: Slicer, study: str, grid: Grid, shift: int) -> list[float]:
    seconds = []
    slicer.run("mediastinum", study)
    for name, prompts in SERIES.items():
        params = {"label": name, "foreground": [], "background": [], "result_extension": ".nrrd"}
        for prompt in prompts:
            corners = _placed(prompt, grid, shift)
            if len(prompt) == 6:
                params["roi"] = corners.T.ravel().tolist()
            else:
                params["foreground" if prompt[3] else "background"].append(corners[0].tolist())
            seconds.append(seconds_of(partial(slicer.client.infer, "prompt", study, params)))
    return seconds


def scribble_series(slicer: Slicer, study: str, grid: Grid, shift: int) -> list[float]:
    """The panel's label map has the four organs and the scribbles so far. Writing it is Slicer's time, not ours."""
    image, names = slicer.run("mediastinum", study)
    labels, path, seconds = sitk.GetArrayFromImage(image), slicer.folder / "scribbles.nii.gz", []
    label_info = [{"name": name, "id": n} for n, name in enumerate([*names, *SCRIBBLE_NAMES], 1)]
    params = {"label_info": label_info, "selected_label_name": "heart", "roi": [], "result_extension": ".nrrd"}
    for prompt in (one for one in SERIES["heart"] if len(one) == 4):
        i, j, k = _placed(prompt, grid, shift)[0]
        labels[k, j - 1 : j + 2, i - 6 : i + 7] = len(names) + 1 + prompt[3]
        sitk.WriteImage(grid.image(labels), path)
        seconds.append(seconds_of(partial(slicer.client.infer, "prompt_scribbles", study, params, str(path))))
    return seconds


def panel_series(url: str, study: str, grid: Grid, shift: int) -> list[float]:
    view = {"tab": "1", "series": study, "size": grid.size_ijk, "spacing": grid.spacing_mm}
    view |= {"origin": grid.origin_lps_mm, "direction": grid.direction}
    auto, seconds = requests.post(f"{url}/viewer/run/mediastinum", json=view).json()["segments"], []

    def ask(content: dict[str, object]) -> None:
        reply = requests.post(
            f"{url}/viewer/prompt", {"view": json.dumps(view)}, files={"content": json.dumps(content)}
        )
        reply.raise_for_status()

    for name, prompts in SERIES.items():
        given: dict[str, list[object]] = {"inside": [], "outside": [], "boxes": []}
        for prompt in prompts:
            corners = _placed(prompt, grid, shift)
            voxel = int(np.ravel_multi_index(corners[0][::-1], grid.shape))
            kind = "boxes" if len(prompt) == 6 else "inside" if prompt[3] else "outside"
            given[kind].append(corners.ravel().tolist() if kind == "boxes" else [voxel, voxel + 1])
            seconds.append(
                seconds_of(partial(ask, {"structure": name, "previous": auto.get(name, []), "prompts": given}))
            )
    return seconds


def _placed(prompt: tuple[int, ...], grid: Grid, shift: int) -> np.ndarray:
    """Each series is shifted, so that none is answered from what the server has kept of another."""
    corners = np.reshape(prompt[: len(prompt) // 3 * 3], (-1, 3))
    return np.round(corners * (1, 1, grid.size_ijk[2] / 133) + (shift, 0, 0)).astype(int)


def report(title: str, series: Callable[[], list[float]], peer_seconds: float) -> None:
    seconds = series()
    median, ratio = np.median(seconds), peer_seconds / np.median(seconds)
    print(
        f"{title}: median {median:.2f} s, worst {max(seconds):.2f} s; the peer takes {ratio:.1f} times as long",
        flush=True,
    )


def main(folder: Path) -> None:
    (folder / "studies").mkdir()
    as_a_site(folder / "studies", LABELLED["spinal_cord"])
    scan = read_volume(REFERENCE_SERIES)
    long = Grid((512, 512, 1000), (*scan.grid.spacing_mm[:2], scan.grid.spacing_mm[2] * 0.133), scan.grid.origin_lps_mm)
    grids = {"reference": scan.grid, "long": long}
    for name, grid in grids.items():
        sitk.WriteImage(
            grid.image(resample(scan.hu, scan.grid, grid).astype(np.int16)), folder / "studies" / f"{name}.nii"
        )
    usual, box = Sam(weights_path(), 1024), np.array([[139.0, 216], [293, 371]])
    peer = min(seconds_of(partial(usual.in_box, scan.hu[k].astype(np.float32), box)) for k in (60, 61, 62))
    print(f"SAM 2.1 tiny at 1,024 pixels, one slice: {peer:.2f} s")
    with Server(folder / "studies", folder / "log", prelabel=0, retrain_after=0) as server:
        slicer = Slicer(server.url, folder, "ann")
        first = seconds_of(lambda: slicer.run("prompt", "reference", foreground=[[270, 310, 62]]))
        print(f"The first prompt: {first:.1f} s")
        for shift, company in ((0, "alone"), (2, "beside training")):
            if shift:
                slicer.client.train_start("spinal_cord", {})
                wait_for(
                    lambda: next(iter(slicer.client.info()["train_stats"].values()))["epoch"] > 16, 300, "training"
                )
            for study, grid in grids.items():
                report(f"{study}, Slicer, {company}", partial(slicer_series, slicer, study, grid, shift), peer)
                report(f"{study}, scribbles, {company}", partial(scribble_series, slicer, study, grid, shift), peer)
                report(f"{study}, OHIF, {company}", partial(panel_series, server.url, study, grid, shift + 1), peer)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
