"""Parts of the OHIF panel in real Chromium. The tests share a server and an Orthanc, with patients of their own."""

import re

import numpy as np
import pytest

from ctlabel.imaging.dicom_ct import dicom_slices
from ctlabel.learning.versions import Versions
from ctlabel.networks.training import Budget
from ctlabel.pipelines.common.options import parse_options
from ctlabel.pipelines.liver.grading import GradeLearner
from ctlabel.server.viewer.local_pacs import as_bytes
from ctlabel.store.site import Site
from ctlabel.synthetic.liver import liver_texture, textured_liver
from tests.support.browser import CHROMIUM, ohif_at
from tests.support.needs import require
from tests.support.pacs import load, orthanc_in
from tests.support.scans import block, chest, small_scan
from tests.support.servers import Server

pytestmark = pytest.mark.viewer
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
    ohif.open(load(orthanc, scan.volume, "Nodules").StudyInstanceUID)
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
    ohif.open(load(orthanc, textured_liver(1, 0.6), "Liver").StudyInstanceUID)
    assert "no model to serve" in ohif.run("liver_grade")
    Versions(site).add(learner.name, weights, {"parent": 0, "held_out": [], "evidence": "made up"}, promote=True)
    ohif.run("liver_grade")
    assert re.search(
        r"medium or high risk, low \d+%, medium or high \d+%", ohif.panel.locator(".findings").text_content()
    )
