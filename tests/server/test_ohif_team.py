"""Two annotators and a reviewer in Chromium, on a real Orthanc."""

import pytest

from ctlabel.imaging.label_files import read_segments
from ctlabel.store.site import Site
from tests.support.browser import CHROMIUM, Ohif, chromium
from tests.support.needs import require
from tests.support.pacs import load
from tests.support.scans import small_scan
from tests.support.servers import PASSWORD, Server

pytestmark = pytest.mark.viewer
GRID = small_scan().grid


def signed_in(browser, url, name, study):
    ohif = Ohif(browser, url)
    ohif.page.goto(f"{url}/ohif/monai-label?StudyInstanceUIDs={study}")
    ohif.page.get_by_label("Name").fill(name)
    ohif.page.get_by_label("Password").fill(PASSWORD)
    ohif.page.get_by_role("button", name="Sign in").click()
    ohif.ready()
    return ohif


def next_study(ohif, strategy):
    ohif.choose("Strategy", strategy)
    with ohif.page.expect_navigation():
        ohif.panel.get_by_role("button", name="Next Sample").click()
    ohif.ready()
    return ohif.page.evaluate("ctlabel.labels.view.series")


def paint(ohif, voxel):
    ohif.add("spleen")
    ohif.key("b")
    ohif.drag(GRID.to_lps(voxel))
    assert "Saved" in ohif.press("Submit")
    return ohif.mask("spleen")


def test_five_studies_go_through_labelling_return_second_reading_and_approval(orthanc, tmp_path, ctlabel_command):
    require(CHROMIUM, "Chromium")
    first, *_ = (load(orthanc, small_scan(seed), f"P{seed}") for seed in range(5))
    site, labels = Site(orthanc.folder), {}
    for name, role in (("ann", "annotator"), ("bob", "annotator"), ("rev", "reviewer")):
        site.accounts.add(name, role, PASSWORD)
    conf = {"second_readings": 100, "retrain_after": 0, "prelabel": 0, "models": "lung"}
    with Server(orthanc.folder, tmp_path / "log", **conf) as server, chromium() as browser:
        ann = signed_in(browser, server.url, "ann", first.StudyInstanceUID)
        labels[first.SeriesInstanceUID] = paint(ann, [8, 8, 6])
        for _ in range(4):
            study = next_study(ann, "random")
            labels[study] = paint(ann, [8, 8, 6])
        assert ann.panel.get_by_role("button", name="Approve").is_hidden()

        bob = signed_in(browser, server.url, "bob", first.StudyInstanceUID)
        twice = next_study(bob, "random")
        assert twice != first.SeriesInstanceUID  # bob has just seen that one's label
        assert ("second reading" in bob.panel.text_content(), bob.segments()) == (True, [])
        second = paint(bob, [11, 8, 6])
        bob.panel.get_by_role("button", name="Sign out").click()
        bob.page.get_by_role("button", name="Sign in").wait_for()

        rev = signed_in(browser, server.url, "rev", first.StudyInstanceUID)
        assert "Write a comment" in rev.press("Return")
        rev.panel.get_by_placeholder("Comment for the author").fill("<b>Too small</b>")
        assert "Returned" in rev.press("Return")
        assert next_study(rev, "review") == twice
        assert "by ann, and the second by bob" in rev.panel.text_content()
        rev.panel.get_by_label("Compare with").select_option(index=1)
        assert "spleen adds" in rev.press("Compare")
        assert ((rev.displayed() == 2) == (second - labels[twice]).full(GRID.shape)).all()
        rev.press("Back to your work")
        assert (rev.displayed() > 0).sum() == labels[twice].count
        rev.press("Take second")
        assert ("Approved." in rev.press("Approve"), rev.mask("spleen")) == (True, second)
        approved = {twice: second}

        assert next_study(ann, "random") == first.SeriesInstanceUID
        assert "Returned by rev: spleen. <b>Too small</b>" in ann.panel.text_content()
        labels[first.SeriesInstanceUID] = paint(ann, [12, 8, 7])
        ann.page.close()
        for number in range(3):
            study = next_study(rev, "review")
            approved[study] = labels[study] if number else paint(rev, [5, 5, 3])
            assert rev.press("Approve").startswith("Approved.")
        rev.page.goto(f"{server.url}/report")
        assert "Approved: 4. To review: 1." in rev.page.text_content("#studies")
        rev.page.locator("#studies a", has_text="P0").click()
        rev.ready()
        assert ann.errors + bob.errors + rev.errors == []
    assert ctlabel_command("export", "-s", orthanc.folder, "-o", tmp_path / "out", "--approved")[0] == 0
    files = (tmp_path / "out" / "labels" / "final").iterdir()
    assert {
        f.name.removesuffix(".nii.gz"): read_segments(f, GRID, {1: "spleen"}, "")["spleen"] for f in files
    } == approved
