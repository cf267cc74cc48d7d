"""An annotator's round in OHIF, with screenshots: on a sample study, then with every tool on the reference series."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import requests

from ctlabel.imaging.reading import read_volume
from ctlabel.store.pacs.outbox import waiting
from ctlabel.store.site import Site
from ctlabel.synthetic.samples import write_samples
from public_data.scans import REFERENCE_SERIES, REPOSITORY
from recipes.folders import WORK
from tests.support.browser import Ohif, chromium
from tests.support.pacs import read_with_dcmqi
from tests.support.servers import Server, wait_for


def open_from_the_list(ohif: Ohif, patient: str) -> None:
    ohif.page.goto(f"{ohif.url}/ohif/?mrn={patient}")
    ohif.page.locator("tr", has_text=patient).last.click()
    ohif.page.get_by_role("button", name="MONAI Label").click()
    ohif.ready()


def review_nodules(ohif: Ohif) -> None:
    for model in ("lung", "mediastinum", "lung_nodule"):
        ohif.run(model)
    ohif.findings()
    ohif.key("n")


def use(ohif: Ohif, key: str, name: str, *points: np.ndarray, **how: int) -> None:
    """Make one gesture with a tool, and say what it changed and how long that took."""
    before = ohif.mask(name)
    if key:
        ohif.key(key)
    started = time.monotonic()
    status = ohif.drag(*points, **how) if points else ohif.status()
    tool, seconds = ohif.page.evaluate("ctlabel.editor.tool"), time.monotonic() - started
    print(f"{name}, {tool if points else key}: {before.differences(ohif.mask(name))} voxels, {seconds:.1f} s. {status}")


def correct(ohif: Ohif) -> None:
    """The places are those of the reference series."""
    grid = ohif.grid().upright

    def at(*places: tuple[float, float, float]) -> np.ndarray:
        return grid.to_lps(places)

    ohif.key("a")
    ohif.key("x")
    ohif.press("heart")
    use(ohif, "o", "heart", *at((216, 139, 62), (371, 293, 62)))
    use(ohif, "p", "heart", *at((330, 160, 70), (345, 172, 70)))
    use(ohif, "", "heart", *at((225, 215, 68)), shift=True)
    ohif.on_screen(at((290, 220, 62))[0])
    ohif.page.screenshot(path=WORK / "ohif-heart.png")
    print(ohif.submit())
    ohif.add("vertebra")
    ohif.choose("Window", "bone")
    use(ohif, "c", "vertebra", *at((228, 323, 62), (278, 371, 62)))
    use(ohif, "", "vertebra", *at((257, 318, 58), (257, 372, 66)), plane=1)
    for key in "ts":
        ohif.key(key)
    use(ohif, "b", "vertebra", *at((230, 385, 62), (257, 410, 62), (285, 385, 62)))
    ohif.key("t")
    use(ohif, "e", "vertebra", *at((257, 366, 62)))
    ohif.add("marker")
    for key, k in (("l", 60), ("", 66)):
        use(ohif, key, "marker", *at((120, 250, k), (160, 250, k), (160, 290, k), (120, 290, k)))
    use(ohif, "f", "marker")
    use(ohif, "b", "marker", *at((400, 300, 62)))
    use(ohif, "i", "marker", *at((400, 300, 62)))
    ohif.press("vertebra")
    ohif.on_screen(at((257, 345, 62))[0])
    ohif.key("b")
    ohif.page.screenshot(path=WORK / "ohif-tools.png")
    print(ohif.submit())


def main(folder: Path) -> None:
    for sample in write_samples(folder / "studies")[1:]:
        sample.unlink()
    (folder / "studies" / "reference").symlink_to(REFERENCE_SERIES)
    command = [str(Path(sys.executable).with_name("ctlabel")), "ohif"]
    with Server(folder / "studies", folder / "log", command=command) as server, chromium() as browser:
        ohif, site = Ohif(browser, server.url), Site(folder / "studies" / ".ctlabel" / "ohif")
        open_from_the_list(ohif, "synthetic-chest-1")
        review_nodules(ohif)
        ohif.key("o")
        ohif.submit()
        ohif.page.screenshot(path=REPOSITORY / "docs" / "images" / "ohif.png")
        open_from_the_list(ohif, REFERENCE_SERIES.name)
        review_nodules(ohif)
        correct(ohif)
        masks = {name: ohif.mask(name) for name in ohif.page.evaluate("ctlabel.inUse().map(({ name }) => name)")}
        wait_for(lambda: not waiting(site.index), 120, "the SEG to be sent")
        open_from_the_list(ohif, REFERENCE_SERIES.name)
        print("Voxels that differ on reopening:", sum(ohif.mask(n).differences(mask) for n, mask in masks.items()))
        ohif.findings()
        ohif.page.screenshot(path=WORK / "ohif-reopened.png")
        study = ohif.page.evaluate("ctlabel.labels.study.uid")
        segs = requests.get(f"{server.url}/proxy/dicom/qido/studies/{study}/series?Modality=SEG").json()
        newest = max(segs, key=lambda series: int(series["0008103E"]["Value"][0].split()[-1]))
        (seg,) = site.pacs.instances(study, newest["0020000E"]["Value"][0])
        seg.save_as(folder / "seg.dcm")
        print("Errors on the page:", ohif.errors)
    grid = read_volume(REFERENCE_SERIES).grid
    read = read_with_dcmqi(folder / "seg.dcm", grid)[0]
    print("Voxels that differ in dcmqi:", sum(np.sum(read[n] != m.full(grid.shape)) for n, m in masks.items() if m))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
