"""An annotator's round in OHIF, with screenshots: on a sample study, then the reference series."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import requests

from ctlabel.imaging.mask import Mask
from ctlabel.imaging.reading import read_volume
from ctlabel.store.pacs.outbox import waiting
from ctlabel.store.site import Site
from ctlabel.synthetic.samples import write_samples
from recipes.public_data import REFERENCE_SERIES, REPOSITORY, WORK
from tests.support.browser import Ohif, as_displayed, chromium
from tests.support.pacs import read_with_dcmqi
from tests.support.servers import Server, wait_for


def walk_through(ohif: Ohif, study_uid: str, screenshot: Path) -> np.ndarray:
    """Returns the submitted label map, once it has come back unchanged after a reload."""
    ohif.open(study_uid)
    ohif.run("lung")
    ohif.run("mediastinum")
    ohif.run("lung_nodule")
    ohif.panel.locator(".findings button", has_text="solid").first.click()
    centre = np.array(ohif.page.evaluate("ctlabel.labels.results.lung_nodule.findings[0].centre_lps_mm"))
    ohif.press("Brush")
    ohif.drag(centre, centre + np.array([7, 0, 0]))
    ohif.press("Eraser")
    ohif.drag(centre - (14, 0, 0), centre - (9, 0, 0))
    ohif.on_screen(centre)
    print(ohif.press("Submit"))
    submitted = ohif.displayed()
    ohif.page.screenshot(path=screenshot)
    ohif.page.reload()
    ohif.ready()
    print("Voxels that differ after a reload:", np.count_nonzero(ohif.displayed() != submitted))
    return submitted


def main(folder: Path) -> None:
    for sample in write_samples(folder / "studies")[1:]:
        sample.unlink()
    (folder / "studies" / "reference").symlink_to(REFERENCE_SERIES)
    command = [str(Path(sys.executable).with_name("ctlabel")), "ohif"]
    with Server(folder / "studies", folder / "log", command=command) as server, chromium() as browser:
        ohif, site = Ohif(browser, server.url, (1600, 1000)), Site(folder / "studies" / ".ctlabel" / "ohif")
        studies = requests.get(f"{server.url}/proxy/dicom/qido/studies").json()
        uids = {study["00100020"]["Value"][0]: study["0020000D"]["Value"][0] for study in studies}
        walk_through(ohif, uids["synthetic-chest-1"], REPOSITORY / "docs" / "images" / "ohif.png")
        submitted = walk_through(ohif, uids[REFERENCE_SERIES.name], WORK / "ohif-reference.png")
        wait_for(lambda: not waiting(site.index), 120, "the SEG to be sent")
        study = f"{server.url}/proxy/dicom/qido/studies/{uids[REFERENCE_SERIES.name]}"
        (series,) = requests.get(f"{study}/series?Modality=SEG").json()
        (seg,) = site.pacs.instances(uids[REFERENCE_SERIES.name], series["0020000E"]["Value"][0])
        seg.save_as(folder / "seg.dcm")
    grid = read_volume(REFERENCE_SERIES).grid
    masks = {name: Mask.of(voxels) for name, voxels in read_with_dcmqi(folder / "seg.dcm", grid)[0].items()}
    print("Voxels that differ in dcmqi:", np.count_nonzero(as_displayed(masks, grid.shape) != submitted))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
