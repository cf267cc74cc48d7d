"""Parts of the OHIF panel in real Chromium. The tests share a server and an Orthanc, with patients of their own."""

import re
from functools import partial

import numpy as np
import pytest
import requests

from ctlabel.imaging.dicom_ct import dicom_slices
from ctlabel.learning.versions import Versions
from ctlabel.networks.training import Budget
from ctlabel.pipelines.common.options import parse_options
from ctlabel.pipelines.liver.grading import GradeLearner
from ctlabel.server.viewer.local_pacs import as_bytes
from ctlabel.store.pacs.outbox import waiting
from ctlabel.store.site import Site
from ctlabel.synthetic.liver import liver_texture, textured_liver
from tests.pipelines.test_prompt import block
from tests.support.browser import CHROMIUM, ohif_at
from tests.support.needs import require
from tests.support.pacs import load, orthanc_in
from tests.support.scans import chest, small_scan
from tests.support.servers import Server, wait_for

pytestmark = pytest.mark.viewer
VIEWPORT_SIZES = "ctlabel.viewer.viewports().map((one) => one.element.getBoundingClientRect().toJSON())"
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    with orthanc_in(tmp_path_factory.mktemp("ohif")) as running:
        yield running


@pytest.fixture(scope="module")
def server(orthanc):
    require(CHROMIUM, "Chromium")
    with Server(orthanc.folder, orthanc.folder.with_name("log"), retrain_after=0) as running:
        yield running


@pytest.fixture
def ohif(server):
    with ohif_at(server.url) as viewer:
        yield viewer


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
    ohif.page.locator("[data-cy=side-panel-header-left]").click()
    ohif.page.get_by_text("Mine earlier").first.wait_for()
    assert "Stranger" not in ohif.page.text_content("body")
    assert (ohif.segments()[0].count(MARKUP), ohif.findings()[0].count(MARKUP)) == (2, 1)
    assert "has no lungs in view" in ohif.run("lung")
    assert ohif.page.locator("img[src=x], u").count() == 0
    ohif.page.goto(ohif.url)
    ohif.page.get_by_text("<u>Name</u>").first.wait_for()
    assert (ohif.page.locator("u").count(), ohif.dialogs) == (0, [])


def test_clicks_and_strokes_add_up_and_survive_a_failed_submit(orthanc, ohif):
    scan = chest(5, nodules_mm=(20, 24))
    ohif.open(load(orthanc, scan.volume, "Nodules").StudyInstanceUID)
    first, second = scan.nodule_centres_lps_mm
    ohif.add("Nodule")
    ohif.press("Point")
    ohif.drag(first)
    ohif.press("Eraser")
    ohif.drag(first + np.array([6, 0, 0]))
    by_hand = ohif.displayed()
    ohif.press("Point")
    ohif.drag(second)
    both, middle = ohif.displayed(), scan.volume.hu.shape[2] // 2
    assert np.array_equal(both[..., :middle], by_hand[..., :middle])
    assert min(by_hand.sum(), both[..., middle:].sum()) > 100

    ohif.page.route("**/viewer/submit", lambda route: route.abort(), times=1)
    assert "Your work is still on this page" in ohif.submit()
    assert "lung_nodule: partial" in ohif.submit()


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
    ohif.open(load(orthanc, textured_liver(1, 0.6), "Liver").StudyInstanceUID)
    assert "no model to serve" in ohif.run("liver_grade")
    Versions(site).add(learner.name, weights, {"parent": 0, "held_out": [], "evidence": "made up"}, promote=True)
    ohif.run("liver_grade")
    assert re.search(r"medium or high risk, low \d+%, medium or high \d+%", " ".join(ohif.findings()))


def place(grid, i, j, k):
    return grid.to_lps((i, j, k))


def test_each_hand_tool_changes_the_voxels_that_it_should(orthanc, ohif):
    scan = chest(6).volume
    at, spacing = partial(place, scan.grid), scan.grid.spacing_mm
    ohif.open(load(orthanc, scan, "Tools").StudyInstanceUID)
    axial, *others = (box["width"] * box["height"] for box in ohif.page.evaluate(VIEWPORT_SIZES))
    assert (axial > 3 * max(others), ohif.segments()) == (True, [])
    ohif.key("l")
    assert "Choose or add a segment" in ohif.drag(at(40, 40, 30))
    ohif.add("scar")
    for k in (30, 36):
        ohif.drag(*(at(i, j, k) for i, j in ((39.5, 39.5), (50.5, 39.5), (50.5, 50.5), (39.5, 50.5))))
    squares = block((30, 31), (40, 51), (40, 51)) | block((36, 37), (40, 51), (40, 51))
    assert ohif.mask("scar") == squares
    ohif.key("f")
    filled = ohif.mask("scar")
    assert (filled.axial_slices(), filled & squares) == (set(range(30, 37)), squares)
    assert filled.overlap(block((31, 36), (40, 51), (40, 51))) > 0.8 * 5 * 121
    ohif.drag(*(at(i, j, 30) for i, j in ((37, 37), (44.5, 37), (44.5, 53), (37, 53))), shift=True)
    cut = filled - block((30, 31), (40, 51), (40, 45))
    assert ohif.mask("scar") == cut

    for key in "bs]]]":
        ohif.key(key)
    assert "Size 17 mm" in ohif.panel.text_content()
    ohif.drag(at(90, 60, 50))
    ball = ohif.mask("scar") - cut
    assert ball.count * np.prod(spacing) == pytest.approx(4 / 3 * np.pi * 8.5**3, rel=0.15)
    ohif.key("i")
    ohif.drag(at(90, 60, 50))
    assert ohif.mask("scar") == cut
    ohif.key("Control+z")
    assert ohif.mask("scar") == cut | ball
    ohif.key("Control+y")
    assert ohif.mask("scar") == cut

    ohif.press("Clear")
    for key in "bst]]]]":
        ohif.key(key)
    ohif.drag(at(10, 55, 40), at(60, 55, 40))
    soft = ohif.mask("scar")
    assert (soft.count > 50, soft.axial_slices()) == (True, {40})
    assert -20 <= scan.hu[soft.box][soft.voxels].min() <= scan.hu[soft.box][soft.voxels].max() <= 300
    ohif.press("Lock scar")
    assert ("is locked" in ohif.press("Clear"), ohif.mask("scar")) == (True, soft)
    ohif.key("h")
    assert not ohif.displayed().any()


def test_findings_are_a_worklist_and_none_is_recorded(orthanc, ohif):
    scan = chest(7, nodules_mm=(20, 24))
    series = load(orthanc, scan.volume, "Worklist")
    ohif.open(series.StudyInstanceUID)
    ohif.run("lung_nodule")
    found, count = ohif.mask("lung_nodule"), len(ohif.findings())
    assert count == len(found.pieces()) >= 2
    ohif.press("Undo")
    assert (ohif.findings(), "real nodules" in ohif.panel.text_content()) == ([], False)
    ohif.press("Redo")
    ohif.findings()
    for key in "nax":
        ohif.key(key)
    largest, second, *_ = sorted(found.pieces(), key=lambda one: -one.count)
    assert ohif.mask("lung_nodule") == found - second
    assert (len(ohif.findings()), ohif.findings()[0][-1]) == (count - 1, "✓")
    before = ohif.findings()[0]
    ohif.key("b")
    ohif.drag(*scan.volume.grid.to_lps(largest.indices().mean(axis=0)[::-1] + np.array([[0, 0, 0], [9, 0, 0]])))
    assert ohif.findings()[0].split(" mm")[0] != before.split(" mm")[0]

    edited = ohif.mask("lung_nodule")
    ohif.run("lung_nodule")
    assert ("replace the corrections of lung nodule" in ohif.questions[0], ohif.mask("lung_nodule")) == (True, edited)
    ohif.add("lymph node")
    ohif.press("None")
    assert "lymph_node: absent" in ohif.submit()
    assert [text.split(" · ")[0] for text in ohif.segments()] == ["lung nodulecorrected", "lymph nodenone"]


def test_history_conflicts_and_submitted_neighbours(orthanc, ohif):
    series, site = load(orthanc, small_scan(7), "History"), Site(orthanc.folder)
    study, grid, lung = series.SeriesInstanceUID, small_scan().grid, block((1, 11), (2, 14), (1, 8))
    site.studies.refresh()
    site.import_segments(study, {"right_lung": lung}, author="Bea", source="test")
    ohif.open(series.StudyInstanceUID)
    assert ohif.segments()[0].startswith("right lungimported · Bea, ")
    ohif.add("heart")
    ohif.key("b")
    stroke = place(grid, 4, 8, 5), place(grid, 14, 8, 5)
    assert "stopped at right lung" in ohif.drag(*stroke)
    assert (ohif.mask("right_lung"), ohif.mask("heart").overlap(lung)) == (lung, 0)
    ohif.press("Let it take from right lung")
    ohif.drag(*stroke)
    assert "right_lung: edited" in ohif.submit()
    smaller = ohif.mask("right_lung")

    ohif.press("right lung")
    ohif.panel.get_by_text("History of right lung (2)").click()
    first = site.labels.history(study)[0].id
    assert f"looking at revision {first}" in ohif.press(f"View revision {first}")
    assert ohif.mask("right_lung") == lung
    ohif.press("Back to your work")
    assert ohif.mask("right_lung") == smaller != lung
    ohif.press(f"Restore revision {first}")
    assert ohif.mask("right_lung") == site.saved(study)["right_lung"].mask == lung
    ohif.press("Withdraw revision")
    assert (ohif.mask("right_lung").count, list(site.saved(study))) == (0, ["heart"])

    ohif.press("heart")
    ohif.drag(place(grid, 14, 3, 8))
    site.import_segments(study, {"heart": lung}, author="Bea", source="test")
    assert "NOT CURRENT" in ohif.submit()
    assert ohif.segments()[1].startswith("heartin conflict · Bea")
    ohif.run("saved")
    assert (ohif.mask("heart"), "not submitted" in " ".join(ohif.segments())) == (lung, False)


def test_unsubmitted_work_outlasts_back_and_a_crash_and_displaces_nothing(orthanc, ohif):
    series, site = load(orthanc, small_scan(8), "Crash"), Site(orthanc.folder)
    study, grid = series.SeriesInstanceUID, small_scan().grid
    ohif.page.goto(f"{ohif.url}/ohif/?mrn=Crash")
    ohif.page.locator("tr", has_text="Crash").last.click()
    ohif.page.get_by_role("button", name="MONAI Label").click()
    ohif.ready()
    for name, k in (("heart", 5), ("scar", 8)):
        ohif.add(name)
        ohif.page.evaluate("ctlabel.editor.set({ tool: 'brush' })")
        ohif.drag(place(grid, 10, 8, k))
    heart, scar = ohif.mask("heart"), ohif.mask("scar")
    ohif.page.evaluate("history.back()")
    wait_for(lambda: ohif.page.wait_for_timeout(300) or ohif.questions, 30, "the warning")
    ohif.page.wait_for_url("**/monai-label*")
    assert ("heart, scar of Crash" in ohif.questions[0], ohif.mask("heart")) == (True, heart)

    ohif.page.wait_for_function("ctlabel.labels.kept?.facts === ctlabel.labels.facts")
    assert site.leases.holders(study)
    ohif.page.close()
    wait_for(lambda: not site.leases.holders(study), 20, "the closed tab's lease to end")
    theirs = block((1, 3), (1, 3), (1, 3))
    site.import_segments(study, {"heart": theirs}, author="Bea", source="test")
    ohif.new_tab()
    ohif.open(series.StudyInstanceUID)
    assert ("Unsubmitted work" in ohif.status(), ohif.mask("heart"), ohif.mask("scar")) == (True, heart, scar)
    assert "NOT CURRENT" in ohif.submit()
    assert {name: base.mask for name, base in site.saved(study).items()} == {"heart": theirs, "scar": scar}
    ohif.page.reload()
    ohif.ready()
    assert ("Unsubmitted" in ohif.status(), ohif.mask("heart")) == (False, theirs)


def test_a_series_reopens_on_its_ct_after_two_submits(orthanc, ohif):
    slices, site = dicom_slices(small_scan(9), "Twice"), Site(orthanc.folder)
    for one in slices:
        one.SeriesNumber = 3000566
    orthanc.add(map(as_bytes, slices))
    at = partial(place, small_scan().grid)
    ohif.open(slices[0].StudyInstanceUID)
    ohif.add("scar")
    for key, corners in (("o", (at(2, 2, 4), at(8, 9, 4))), ("e", (at(5, 5, 4),))):
        ohif.key(key)
        ohif.drag(*corners)
        assert "What you see is the current label" in ohif.submit()
        wait_for(lambda: not waiting(site.index), 60, "the SEG to be sent")
    submitted = ohif.displayed()
    ohif.open(slices[0].StudyInstanceUID)
    assert np.array_equal(ohif.displayed(), submitted)
    shown = "ctlabel.viewer.services.displaySetService.getActiveDisplaySets().map((one) => one.Modality)"
    assert ohif.page.evaluate(shown) == ["CT"]
    segs = requests.get(f"{ohif.url}/proxy/dicom/qido/studies/{slices[0].StudyInstanceUID}/series?Modality=SEG").json()
    assert [int(seg["00200011"]["Value"][0]) for seg in segs] == [3000567] * 2
