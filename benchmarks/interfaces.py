"""Every feature through each way in, on a small scan, the reference series and a scan of 1,000 slices.

Name some of python, command, http and ohif to time only those. Run it on an idle machine.
"""

import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import requests
import SimpleITK as sitk

import ctlabel
from benchmarks.lungmask_peer import lungmask_seconds
from benchmarks.timing import command_cost, seconds_of
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.resampling import resample
from ctlabel.imaging.volume import Volume
from ctlabel.store.site import Site
from public_data.scans import DATA, REFERENCE_SERIES
from recipes.cta_data import FIRST_TEST_SEED, cta
from tests.support.browser import Ohif, chromium
from tests.support.scans import chest, write
from tests.support.servers import Server, Slicer, label_info, on_grid_of, wait_for

MODELS = ("lung", "mediastinum", "lung_nodule", "lymph_node", "chest", "heart", "liver")
SPECKS = 5000
Timings = Iterator[tuple[str, float]]


def resized(volume: Volume, size: tuple[int, int, int]) -> sitk.Image:
    spacing = np.multiply(volume.grid.spacing_mm, volume.grid.size_ijk) / size
    grid = Grid(size, tuple(spacing), volume.grid.origin_lps_mm)
    return grid.image(resample(volume.hu, volume.grid, grid, outside=-1000).astype(np.int16))


def point_in_lung(scan: Path) -> list[int]:
    return ctlabel.predict("lung", scan).findings[0]["centre_ijk"]


def through_python(scan: Path, folder: Path) -> Timings:
    """From the file to the result. Each model runs those that it needs."""
    for model in MODELS:
        yield model, seconds_of(partial(ctlabel.predict, model, scan))
    for model in ("lung_nodule_click", "prompt"):
        click = partial(ctlabel.predict, model, scan, [point_in_lung(scan)])
        yield model, seconds_of(click)


def through_commands(scan: Path, folder: Path) -> Timings:
    site, label = ("--studies", scan.parent), folder / "chest.seg.nrrd"
    opened = Site(scan.parent)
    opened.studies.refresh()
    (study,) = opened.studies.all()
    for name, arguments in {
        "predict lung": ("predict", "lung", scan, "-o", folder / "lung.nii.gz"),
        "predict chest": ("predict", "chest", scan, "-o", label),
        "predict chest, with a preview": ("predict", "chest", scan, "-o", label, "--preview", folder / "chest.png"),
        "batch lung": ("batch", "lung", scan.parent, "-o", folder / "batch"),
        "import": ("import", label, "--study", study.id, *site),
        "history": ("history", *site),
        "export": ("export", "-o", folder / "export", *site),
        "export --format csv": ("export", "--format", "csv", "-o", folder / "tables", *site),
        "backup": ("backup", "-o", folder / "backup.zip", *site),
    }.items():
        yield name, command_cost(*arguments)[0]


def through_http(scan: Path, folder: Path) -> Timings:
    """As Slicer's plugin asks, without pre-labelling. A model finds the lungs and organs of the rows above at hand."""
    server, point = Server(scan.parent, folder / "log", prelabel=0, retrain_after=0), point_in_lung(scan)
    yield "server start", seconds_of(server.start)
    try:
        slicer, sample = Slicer(server.url, folder, "ann"), {}

        def open_next() -> None:
            sample.update(slicer.client.next_sample("random", {}))
            requests.get(f"{server.url}/datastore/image", {"image": sample["id"]}).raise_for_status()

        def infer(model: str, **params: object) -> float:
            params = {"result_extension": ".nrrd", **params}
            return seconds_of(partial(slicer.client.infer, model, sample["id"], params))

        def submit(voxels: np.ndarray, names: list[str]) -> float:
            sitk.WriteImage(on_grid_of(voxels, image), folder / "label.nii.gz")
            params = {"label_info": label_info(names)}
            return seconds_of(partial(slicer.client.save_label, sample["id"], str(folder / "label.nii.gz"), "", params))

        yield "next sample and its download", seconds_of(open_next)
        yield from ((model, infer(model)) for model in MODELS)
        yield "lung_nodule_click", infer("lung_nodule_click", foreground=[point])
        image, names = slicer.run("chest", sample["id"])
        voxels = sitk.GetArrayFromImage(image)
        voxels[len(voxels) // 2] = 0
        yield "submit a corrected chest", submit(voxels, names)
        yield "saved", infer("saved")
        lattice = voxels[::3, ::3, ::3]
        places = np.random.default_rng(0).permutation(np.argwhere(lattice == 1))[:SPECKS]
        lattice[tuple(places.T)] = names.index("lung_nodule") + 1
        yield f"submit with {SPECKS:,} specks", submit(voxels, names)
        yield f"saved with {SPECKS:,} specks", infer("saved")
    finally:
        server.kill()


def through_ohif(scan: Path, folder: Path) -> Timings:
    """From the click until the picture is drawn, in Chromium with software rendering on the same two cores."""
    command = [str(Path(sys.executable).with_name("ctlabel")), "ohif", "--conf", "prelabel=0"]
    server = Server(scan.parent, folder / "log", command=command)
    yield "first start, with the upload to Orthanc", seconds_of(server.start)
    try:
        with chromium() as browser:
            ohif = Ohif(browser, server.url)
            ohif.page.set_default_timeout(300_000)
            (study,) = wait_for(lambda: requests.get(f"{server.url}/proxy/dicom/qido/studies").json(), 300, "a study")

            def drawn(action: Callable[[], object]) -> float:
                two_frames = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
                return seconds_of(lambda: (action(), ohif.page.evaluate(two_frames)))

            yield "open", drawn(partial(ohif.open, study["0020000D"]["Value"][0]))
            yield from ((model, drawn(partial(ohif.run, model))) for model in ("lung", "chest"))
            yield "submit", drawn(ohif.submit)
    finally:
        server.kill()


WAYS_IN = {"python": through_python, "command": through_commands, "http": through_http, "ohif": through_ohif}


def main(folder: Path, ways: list[str]) -> None:
    long = resized(read_volume(DATA / "scoring-only" / "LUNG1-007" / "ct.nii.gz"), (512, 512, 1000))
    scans = [write(chest().volume, folder / "small.nii.gz"), REFERENCE_SERIES, write(long, folder / "long.nii.gz")]
    peers = [lungmask_seconds(read_volume(scan).image(), folder) for scan in scans]
    print("| lungmask |", " | ".join(f"{seconds:.0f}" for seconds in peers), "|")
    for model in (*MODELS, "lung_nodule_click", "prompt"):  # loads the weights
        ctlabel.predict(model, scans[0], None if model in MODELS else [point_in_lung(scans[0])])
    for way in ways:
        rows = defaultdict(list)
        for number, scan in enumerate(scans):
            copy = folder / f"{way}-{number}" / "studies" / scan.name
            copy.parent.mkdir(parents=True)
            (shutil.copytree if scan.is_dir() else shutil.copy)(scan, copy)
            for name, seconds in WAYS_IN[way](copy, copy.parent.parent):
                rows[name].append(f"{seconds:.1f}")
        print("\n".join(f"| {way}: {name} | {' | '.join(row)} |" for name, row in rows.items()), flush=True)
    if "python" in ways:
        angiogram = resized(cta(FIRST_TEST_SEED).volume, (512, 512, 300))
        print(
            f"coronary, on a synthetic 512x512x300: {seconds_of(partial(ctlabel.predict, 'coronary', angiogram)):.1f} s"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:] or list(WAYS_IN))
