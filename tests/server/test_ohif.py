"""The whole loop in the bundled OHIF: real Chromium, the real server and a real Orthanc."""

import numpy as np
import pytest

from ctlabel.imaging.mask import Mask
from ctlabel.store.pacs.outbox import waiting
from ctlabel.store.site import Site
from tests.support.browser import CHROMIUM, as_displayed, ohif_at
from tests.support.needs import require
from tests.support.pacs import load, read_with_dcmqi, segs_in
from tests.support.scans import chest
from tests.support.servers import Server, wait_for

pytestmark = pytest.mark.viewer
RIGHT, LEFT, NODULE = 1, 2, 9


@pytest.fixture
def ohif(orthanc, tmp_path):
    require(CHROMIUM, "Chromium")
    with Server(orthanc.folder, tmp_path / "log", retrain_after=0) as server, ohif_at(server.url) as viewer:
        yield viewer


@pytest.mark.parametrize("numbered_downwards", [False, True])
def test_run_correct_submit_resume_move_on_and_train(orthanc, ohif, tmp_path, numbered_downwards):
    scan = chest(5, nodules_mm=(22,))
    grid, nodule = scan.volume.grid, scan.nodule_centres_lps_mm[0]
    opened = load(orthanc, scan.volume, "Open patient", numbered_downwards=numbered_downwards)
    others = [load(orthanc, chest(seed, spacing_mm=(4.0, 4.0, 5.0)).volume, f"Other {seed}") for seed in range(4)]
    site = Site(orthanc.folder)

    def at(labels, point):
        return labels[tuple(grid.to_index(point).round().astype(int)[::-1])]

    ohif.open(opened.StudyInstanceUID)
    assert "needs labels for at least 4 patients" in ohif.press("Update Model")
    ohif.run("lung")
    ohif.run("lung_nodule")
    auto = ohif.displayed()
    assert (auto[scan.truth["left_lung"]] == LEFT).mean() > 0.97
    assert (at(auto, nodule), "not scored on real lung outlines" in ohif.panel.text_content()) == (NODULE, True)
    assert ohif.findings()[0].startswith("lung nodule")
    ohif.panel.locator(".findings button", has_text="solid").first.click()
    focus = ohif.page.evaluate("ctlabel.viewer.viewports().map((viewport) => viewport.getCamera().focalPoint)")
    assert np.allclose([focus[1][0], focus[2][1], focus[0][2]], nodule, atol=4)

    # The eraser takes the nodule's middle and leaves the lung under it; the brush then adds muscle to the left lung.
    ohif.press("Eraser")
    ohif.drag(nodule, nodule)
    assert at(ohif.displayed(), nodule) == RIGHT
    ohif.press("Undo")
    assert np.array_equal(ohif.displayed(), auto)
    ohif.drag(nodule, nodule, plane=2)
    ohif.press("left lung")
    ohif.press("Brush")
    start, end = grid.to_lps([(60, 100, 20), (85, 100, 20)])
    ohif.drag(start, end)
    corrected = ohif.displayed()
    assert (at(auto, (start + end) / 2), at(corrected, (start + end) / 2)) == (0, LEFT)
    assert set(np.nonzero((corrected == LEFT) & (auto != LEFT))[0]) == {20}

    ohif.press("Next Sample")
    ohif.page.evaluate("setTimeout(() => location.reload())")
    wait_for(lambda: ohif.page.wait_for_timeout(100) or len(ohif.dialogs) == 2, 60, "both warnings")
    assert ohif.dialogs == ["confirm", "beforeunload"]
    assert "Open patient" in ohif.questions[0]
    assert "Enter your name first" in ohif.submit("")
    recorded = ohif.submit()
    assert all(part in recorded for part in ("right_lung: accepted", "left_lung: edited", "lung_nodule: edited"))
    ohif.page.reload()
    ohif.ready()
    assert np.array_equal(ohif.displayed(), corrected)
    assert {revision.author for revision in site.labels.history(opened.SeriesInstanceUID)} == {"Ann"}

    wait_for(lambda: not waiting(site.index), 120, "the SEG to be sent")
    voxels, _ = read_with_dcmqi(segs_in(orthanc, tmp_path)[-1], grid)
    assert np.array_equal(as_displayed({name: Mask.of(mask) for name, mask in voxels.items()}, grid.shape), corrected)
    assert voxels["right_lung"][(corrected == NODULE) & scan.truth["lung_nodule"]].all()

    for seed, other in enumerate(others[:3]):
        truth = chest(seed, spacing_mm=(4.0, 4.0, 5.0)).truth
        site.import_segments(
            other.SeriesInstanceUID, {"left_lung": Mask.of(truth["left_lung"])}, author="test", source="truth"
        )
    ohif.choose("Strategy", "active_lung")
    with ohif.page.expect_navigation():
        ohif.panel.get_by_role("button", name="Next Sample").click()
    ohif.ready()
    assert f"{ohif.url}/viewer/next/active_lung" in ohif.requested
    assert ohif.page.evaluate("ctlabel.labels.view.series") == others[3].SeriesInstanceUID
    ohif.press("Update Model")
    ohif.page.wait_for_function("document.querySelector('.ctlabel progress').value > 0")
    assert ohif.panel.get_by_label("Training progress").is_visible()
    assert [run[0] for run in site.index.rows("SELECT model FROM runs")] == ["lung"]
    ohif.press("Stop")
    assert "Stopped" in ohif.panel.text_content()
