"""The whole loop in the bundled OHIF: real Chromium, the real server and a real Orthanc."""

import re

import numpy as np
import pytest

from ctlabel.imaging.dicom_ct import dicom_slices
from ctlabel.imaging.mask import Mask
from ctlabel.learning.versions import Versions
from ctlabel.pipelines.common.options import parse_options
from ctlabel.pipelines.common.training import Budget
from ctlabel.pipelines.liver.grading import GradeLearner
from ctlabel.server.local_pacs import as_bytes
from ctlabel.store.pacs.outbox import waiting
from ctlabel.store.site import Site
from ctlabel.synthetic.liver import liver_texture, textured_liver
from tests.support.browser import CHROMIUM, Ohif, as_displayed, chromium
from tests.support.needs import require
from tests.support.pacs import load, read_with_dcmqi, segs_in
from tests.support.scans import block, chest, small_scan
from tests.support.servers import Server, wait_for

MARKUP = "<img src=x onerror=alert(1)>"
RIGHT, LEFT, NODULE = 1, 2, 9


@pytest.fixture
def ohif(orthanc, tmp_path):
    require(CHROMIUM, "Chromium")
    with Server(orthanc.folder, tmp_path / "log", retrain_after=0) as server, chromium() as browser:
        viewer = Ohif(browser, server.url)
        yield viewer
        assert viewer.errors == []
        assert [url for url in viewer.requested if not url.startswith((server.url, "blob:", "data:"))] == []


@pytest.mark.parametrize("numbered_downwards", [False, True])
@pytest.mark.alone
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
    ohif.panel.get_by_placeholder("Your name").fill("Ann")
    recorded = ohif.press("Submit")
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


def test_only_the_open_patient_is_shown_and_names_stay_text(orthanc, ohif):
    slices = dicom_slices(small_scan(), "P 0", description="Mine")
    for one in slices:
        one.PatientName = "<u>Name</u>"
    orthanc.add(map(as_bytes, slices))
    load(orthanc, small_scan(3), "P 0", description="Mine earlier")
    for seed in (1, 2):
        load(orthanc, small_scan(seed), f"P 0{seed}", description="Stranger")
    Site(orthanc.folder).import_segments(
        slices[0].SeriesInstanceUID, {MARKUP: block((1, 9), (2, 12), (1, 8))}, author=MARKUP, source="test"
    )
    ohif.open(slices[0].StudyInstanceUID)
    ohif.page.get_by_text("Mine earlier").first.wait_for()
    assert "Stranger" not in ohif.page.text_content("body")
    assert ohif.panel.get_by_text(MARKUP).count() == 2
    assert "has no lungs in view" in ohif.run("lung")
    assert ohif.page.locator("img[src=x], u").count() == 0
    ohif.page.goto(ohif.url)
    ohif.page.get_by_text("<u>Name</u>").first.wait_for()
    assert (ohif.page.locator("u").count(), ohif.dialogs) == (0, [])


def test_clicks_and_strokes_add_up_and_survive_a_failed_submit(orthanc, ohif):
    scan = chest(5, nodules_mm=(20, 24))
    ohif.open(load(orthanc, scan.volume, "P").StudyInstanceUID)
    first, second = scan.nodule_centres_lps_mm
    ohif.press("lung nodule")
    ohif.press("Click")
    ohif.page.mouse.click(*ohif.on_screen(first))
    ohif.status()
    ohif.press("Eraser")
    ohif.drag(first, first)
    by_hand = ohif.displayed()
    ohif.press("Click")
    ohif.page.mouse.click(*ohif.on_screen(second))
    ohif.status()
    both, middle = ohif.displayed(), scan.volume.hu.shape[2] // 2
    assert np.array_equal(both[..., :middle], by_hand[..., :middle])
    assert min(by_hand.sum(), both[..., middle:].sum()) > 100

    ohif.page.route("**/viewer/submit", lambda route: route.abort(), times=1)
    assert "Your work is still on this page" in ohif.press("Submit")
    assert "lung_nodule: partial" in ohif.press("Submit")


def test_the_livers_grade_is_in_the_findings(orthanc, ohif):
    rng, learner, site = np.random.default_rng(0), GradeLearner(), Site(orthanc.folder)
    cohort = [
        {
            "regions": liver_texture((4, 38, 38), 0.6 * grade, 0, rng),
            "acquisition_mm": np.array([0.8, 5]),
            "grade": [grade],
        }
        for grade in (0, 1) * 10
    ]
    weights = learner.fit(cohort, None, {**parse_options(learner.options, {}, ""), "look": 1}, Budget(seconds=0))
    ohif.open(load(orthanc, textured_liver(1, 0.6), "P").StudyInstanceUID)
    assert "no model to serve" in ohif.run("liver_grade")
    Versions(site).add(learner.name, weights, {"parent": 0, "held_out": [], "evidence": "made up"}, promote=True)
    ohif.run("liver_grade")
    assert re.search(
        r"medium or high risk, low \d+%, medium or high \d+%", ohif.panel.locator(".findings").text_content()
    )
