"""A PACS that delivers part of a series, or only seems to take a label."""

import json

import pytest

from ctlabel.errors import Incomplete
from ctlabel.imaging.dicom_ct import dicom_slices
from ctlabel.learning.strategies import Chooser, next_unlabelled
from ctlabel.store.pacs.outbox import send_waiting, waiting
from ctlabel.store.seg_export import saved_as_dicom
from ctlabel.store.site import Site
from tests.support.mock_pacs import DICOM_JSON, element, mock_pacs
from tests.support.scans import block, small_scan

HEART = block((1, 6), (2, 12), (1, 8))
SIGN_IN = (200, "text/html", "<html><form>Sign in</form></html>")
FAILED = json.dumps({"00081198": element("SQ", {"00081155": element("UI", "1.2"), "00081197": element("US", 272)})})


@pytest.fixture
def pacs(tmp_path):
    with mock_pacs(*(dicom_slices(small_scan(seed), f"P{seed}") for seed in range(2))) as running:
        running.site = Site(running.url, tmp_path / "state")
        running.site.studies.refresh()
        yield running


@pytest.mark.parametrize("delivery", [(206, 8), (206, None), (200, 8)])
def test_a_series_that_comes_in_part_is_neither_opened_nor_kept(pacs, delivery):
    part, other = pacs.series
    pacs.delivers[part] = delivery
    with pytest.raises(Incomplete, match=r"only part|8 of the 12"):
        pacs.site.studies.volume(part)
    assert [next_unlabelled(pacs.site, "ann", Chooser()) for _ in range(2)] == [other] * 2
    pacs.delivers.clear()
    assert pacs.site.studies.volume(part).fingerprint == small_scan(0).fingerprint


def test_a_label_stays_when_the_pacs_receives_the_rest_of_its_series(pacs):
    uid, slices = next(iter(pacs.series.items()))
    pacs.series[uid] = slices[:8]
    pacs.site.studies.refresh()
    pacs.site.import_segments(uid, {"heart": HEART}, author="ann", source="test")
    pacs.series[uid] = slices
    pacs.site.studies.refresh()
    (label,) = pacs.site.labels.current(uid).values()
    assert (label.fingerprint, label.coverage) == (small_scan(0).fingerprint, "slices")
    assert pacs.site.labels.mask(label) == HEART


@pytest.mark.parametrize(
    ("store_reply", "search_reply", "cause"),
    [
        ((202, DICOM_JSON, FAILED), None, "reason 272"),
        ((200, "application/dicom+json", FAILED), None, "reason 272"),
        (SIGN_IN, SIGN_IN, "not DICOMweb"),
        (SIGN_IN, None, "does not hold"),
        ((200, DICOM_JSON, "{}"), None, "does not hold"),
        ((202, "application/dicom+xml; charset=utf-8", "<NativeDicomModel/>"), None, "does not hold"),
        ((409, DICOM_JSON, FAILED), None, "status 409"),
    ],
)
def test_a_label_counts_as_sent_only_when_the_pacs_names_it(pacs, store_reply, search_reply, cause):
    site, uid = pacs.site, next(iter(pacs.series))
    site.import_segments(uid, {"heart": HEART}, author="ann", source="test")
    pacs.store_reply, pacs.search_reply = store_reply, search_reply or pacs.search_reply
    assert (cause in send_waiting(site, site.pacs)[0], list(waiting(site.index))) == (True, [uid])
    stored = {"00081155": element("UI", saved_as_dicom(site, uid).SOPInstanceUID)}
    pacs.store_reply = (200, DICOM_JSON, json.dumps({"00081199": element("SQ", stored)}))
    assert (send_waiting(site, site.pacs), waiting(site.index)) == ([], {})


def test_a_pacs_that_answers_with_nothing_is_asked_and_hears_of_a_withdrawal(pacs):
    site, uid = pacs.site, next(iter(pacs.series))
    site.import_segments(uid, {"heart": HEART}, author="ann", source="test")
    site.withdraw(uid, None, "lead")
    seg = saved_as_dicom(site, uid)
    assert (seg.SeriesDescription, seg.pixel_array.any()) == ("ctlabel withdrawn in revision 2", False)
    pacs.store_reply = (200, DICOM_JSON, "")
    pacs.search_reply = (200, DICOM_JSON, json.dumps([{"00080018": element("UI", seg.SOPInstanceUID)}]))
    assert (list(waiting(site.index)), send_waiting(site, site.pacs), waiting(site.index)) == ([uid], [], {})
