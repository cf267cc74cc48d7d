"""A PACS that holds far more than the project: filters, cohorts, cheap rounds, and credentials."""

import json
from datetime import date
from types import SimpleNamespace

import pytest

from ctlabel.errors import NotFound, Refusal, Unavailable
from ctlabel.imaging.dicom_ct import dicom_slices
from ctlabel.learning.strategies import Chooser, next_unlabelled
from ctlabel.store.pacs import connection
from ctlabel.store.pacs.cohort import read_study_uids
from ctlabel.store.pacs.listing import FILTER_VARIABLE
from ctlabel.store.site import Site
from tests.support.mock_pacs import listed, mock_pacs
from tests.support.scans import small_scan
from tests.support.servers import in_process


@pytest.fixture
def pacs(tmp_path, monkeypatch):
    monkeypatch.setenv("CTLABEL_STATE", str(tmp_path / "state"))
    with mock_pacs() as running:
        running.others = [listed(number, "CHEST" if number < 3 else "HEAD") for number in range(6)]
        yield running


def offered(pacs):
    site = Site(pacs.url)
    site.studies.refresh()
    return [int(study.id.rpartition(".")[2]) for study in site.studies.all()]


def shown_by_proxy(pacs, path):
    reply = in_process(pacs.url).get(f"/proxy/dicom/{path}")
    return (
        sorted(one["00100020"]["Value"][0] for one in reply.json()) if reply.status_code == 200 else reply.status_code
    )


def test_the_search_filter_narrows_the_list_and_the_proxy_and_is_remembered(pacs, monkeypatch):
    assert offered(pacs) == [0, 1, 2, 3, 4, 5]
    monkeypatch.setenv(FILTER_VARIABLE, '{"SeriesDescription": "CH*"}')
    assert offered(pacs) == [0, 1, 2]
    monkeypatch.delenv(FILTER_VARIABLE)
    assert offered(pacs) == [0, 1, 2]
    assert shown_by_proxy(pacs, "studies") == shown_by_proxy(pacs, "series") == ["P0", "P1", "P2"]
    assert shown_by_proxy(pacs, "studies?00100020=P4") == shown_by_proxy(pacs, "studies?StudyInstanceUID=1.2.3.4") == []
    assert shown_by_proxy(pacs, "studies?limit=1&offset=1") == ["P1"]
    outside = ("1.2.3.4/series", "1.2.3.4/series/1.2.4.4/metadata", "1.2.3.1/series/1.2.4.4", "1.2.3.1/metadata")
    assert [shown_by_proxy(pacs, f"studies/{path}") for path in outside] == [404] * 4
    with pytest.raises(NotFound):
        Site(pacs.url).studies.get("1.2.4.4")
    monkeypatch.setenv(FILTER_VARIABLE, '{"SeriesDescriptoin": "CH*"}')
    with pytest.raises(Refusal, match="no DICOM keyword"):
        Site(pacs.url)
    monkeypatch.setenv(FILTER_VARIABLE, "{}")
    assert offered(pacs) == [0, 1, 2, 3, 4, 5]


def test_a_cohort_is_all_that_is_offered_or_proxied(pacs, tmp_path, ctlabel_command):
    assert len(offered(pacs)) == 6
    (tmp_path / "cohort.csv").write_text(
        "\ufeffseries;Study Instance UID\r\n1.2.4.1;1.2.3.1\r\n1.2.4.4;1.2.3.4\r\n;1.2.3.77\r\n", "utf-8"
    )
    status, said = ctlabel_command("cohort", tmp_path / "cohort.csv", "-s", pacs.url)
    assert (status, "3 studies, with 2 series" in said, "1.2.3.77" in said) == (0, True, True), said
    assert offered(pacs) == [1, 4]
    assert shown_by_proxy(pacs, "studies") == shown_by_proxy(pacs, "series") == ["P1", "P4"]
    assert shown_by_proxy(pacs, "studies/1.2.3.2/series/1.2.4.2/metadata") == 404
    assert ctlabel_command("cohort", "--clear", "-s", pacs.url)[0] == 0
    assert len(offered(pacs)) == 6


@pytest.mark.parametrize(
    ("text", "message"), [("P1\nP2\n", "needs one column"), ("1.2.3.1\n1.2E+15\n", "line 2: '1.2E.15' is not")]
)
def test_a_list_that_is_not_of_uids_is_refused(tmp_path, text, message):
    (tmp_path / "list.txt").write_text(text)
    with pytest.raises(Refusal, match=message):
        read_study_uids(tmp_path / "list.txt")


def test_a_large_pacs_costs_a_few_queries_a_round_and_every_change_is_found(pacs):
    pacs.others = [listed(number) for number in range(2000)]
    site = Site(pacs.url)
    site.studies.refresh()
    pacs.asked.clear()
    Site(pacs.url).studies.refresh()
    assert len(pacs.asked) <= 4
    pacs.asked.clear()
    for unknown in ("1.2.4.99999", "not a uid"):
        with pytest.raises(NotFound):
            site.studies.get(unknown)
    assert len(pacs.asked) == 1

    pacs.others[1000:1001] = [listed(5001, day=f"{date.today():%Y%m%d}"), listed(5002), listed(5003)]
    pacs.others = [listed(5004), *pacs.others, *map(listed, range(6000, 6500))]
    assert set(offered(pacs)) - set(range(2000)) == {5001, 5002, 5003, 5004, *range(6000, 6500)} - {5002, 5003}
    assert site.studies.get("1.2.4.5002").patient == "P5002"
    del pacs.others[:300]  # the list shifts under the slow pass
    for _ in range(26):
        site.studies.refresh()
    assert {study.id for study in site.studies.all()} == {one["0020000E"]["Value"][0] for one in pacs.others}


@pytest.mark.parametrize("status", [410, 404, 403, 500])
def test_one_series_that_cannot_be_fetched_does_not_stop_the_others(pacs, status):
    series = [dicom_slices(small_scan(seed), f"P{seed}") for seed in range(3)]
    pacs.others, pacs.series = [], {slices[0].SeriesInstanceUID: slices for slices in series}
    sound, *broken = pacs.series
    pacs.delivers = dict.fromkeys(broken, (status, 0))
    client = in_process(pacs.url)
    site = client.ctlabel.site
    site.studies.refresh()
    for uid in broken:
        with pytest.raises(Refusal, match=f"status {status} for the series") as raised:
            site.studies.volume(uid)
        assert not isinstance(raised.value, Unavailable)
    while client.ctlabel.prelabeller.prelabel_one():
        pass
    assert next_unlabelled(site, "ann", Chooser()) == sound


def test_a_bearer_token_is_sent_and_its_file_is_read_anew(pacs, tmp_path, monkeypatch):
    monkeypatch.setenv("CTLABEL_PACS_TOKEN", "first")
    offered(pacs)
    assert pacs.asked[-1][1] == "Bearer first"
    monkeypatch.setenv("CTLABEL_PACS_TOKEN_FILE", str(tmp_path / "token"))
    site = Site(pacs.url)
    for token in ("second", "third"):
        (tmp_path / "token").write_text(f"{token}\n")
        site.studies.refresh()
        assert pacs.asked[-1][1] == f"Bearer {token}"
    assert "third" not in json.dumps([path for path, _ in pacs.asked])


def test_googles_credentials_go_to_google_only(monkeypatch):
    credentials = SimpleNamespace(valid=False, token=None)
    credentials.refresh = lambda request: vars(credentials).update(valid=True, token="fresh")
    monkeypatch.setattr(connection, "_google_credentials", lambda: credentials)
    addresses = ("https://healthcare.googleapis.com/v1", "https://googleapis.com.test/", "http://x.googleapis.com/")
    sent = [connection.Pacs.at(address)._http().headers.get("Authorization") for address in addresses]
    assert sent == ["Bearer fresh", None, None]


def test_two_processes_that_list_at_once_lose_no_series(pacs, monkeypatch):
    site, search = Site(pacs.url), connection.Pacs.search
    site.studies.refresh()

    def while_another_ends_its_pass(*arguments, **more):
        site.index.change("UPDATE pacs_listing SET pass = pass + 1")
        return search(*arguments, **more)

    monkeypatch.setattr(connection.Pacs, "search", while_another_ends_its_pass)
    assert offered(pacs) == [0, 1, 2, 3, 4, 5]
