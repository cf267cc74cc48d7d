import locale
import socket

import numpy as np
import psutil
import pytest

from ctlabel.errors import Refusal, Unavailable
from ctlabel.imaging.dicom_ct import dicom_slices
from ctlabel.imaging.mask import flatten
from ctlabel.server.viewer import orthanc as orthanc_module
from ctlabel.server.viewer.local_pacs import as_bytes, load_folder
from ctlabel.store.pacs import connection
from ctlabel.store.pacs.outbox import send_waiting, waiting
from ctlabel.store.site import Site
from tests.support.pacs import load, read_with_dcmqi, segs_in
from tests.support.scans import SHAPE, array, block, chest, small_scan, write
from tests.support.servers import Server, Slicer, in_process, put_label, wait_for

LUNG = block((1, 9), (2, 12), (1, 8))


def listed(site):
    site.studies.refresh()
    return {study.id: study.patient for study in site.studies.all()}


def test_the_listing_is_paged_and_follows_the_pacs(orthanc, monkeypatch):
    monkeypatch.setattr(connection, "PAGE", 2)
    expected = {load(orthanc, small_scan(n), f"P{n}").SeriesInstanceUID: f"P{n}" for n in range(5)}
    site = Site(orthanc.folder)
    assert listed(site) == expected
    late = load(orthanc, small_scan(9), "Late").SeriesInstanceUID
    assert site.studies.volume(late).fingerprint == small_scan(9).fingerprint


def test_two_phases_under_one_uid_become_two_studies(orthanc):
    uid = load(orthanc, small_scan(0), "P").SeriesInstanceUID
    later = dicom_slices(small_scan(1), "P")
    first = dicom_slices(small_scan(0), "P")[0]
    for one in later:
        one.StudyInstanceUID, one.SeriesInstanceUID, one.AcquisitionNumber = first.StudyInstanceUID, uid, 2
    orthanc.add(map(as_bytes, later))
    site = Site(orthanc.folder)
    with pytest.raises(Refusal, match="holds 2 phase"):
        site.studies.volume(uid)
    assert site.studies.volume(f"{uid}-acq2").fingerprint == small_scan(1).fingerprint


def test_the_cache_is_bounded_but_keeps_what_is_open(orthanc, monkeypatch):
    monkeypatch.setenv("CTLABEL_PACS_CACHE_GB", "0.00001")
    uids, site = [load(orthanc, small_scan(n), "P").SeriesInstanceUID for n in range(4)], Site(orthanc.folder)
    site.leases.claim("ann", lambda *_: uids[0])
    for uid in uids:
        site.studies.volume(uid)
    assert {folder.name.split("_")[0] for folder in site.state.glob("cache/pacs/[!.]*")} == {uids[0], uids[3]}


def test_wrong_credentials_are_named(orthanc, tmp_path, monkeypatch):
    monkeypatch.setenv("CTLABEL_STATE", str(tmp_path / "state"))
    with pytest.raises(Unavailable, match="401; check MONAI_LABEL_DICOMWEB_USERNAME"):
        listed(Site(f"{orthanc.url}/dicom-web"))
    with pytest.raises(Refusal, match="plain address") as raised:
        Site("http://user:secret@127.0.0.1/dicom-web")
    assert "secret" not in str(raised.value)


def test_a_slow_pacs_is_given_up_on(tmp_path, monkeypatch):
    monkeypatch.setenv("CTLABEL_STATE", str(tmp_path))
    monkeypatch.setattr(connection, "READ_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(Unavailable, match="did not answer within"):
        listed(Site(f"http://127.0.0.1:{silent.getsockname()[1]}/dicom-web"))


def test_the_proxy_keeps_its_query_and_only_reads(orthanc):
    for patient in ("A", "B", "王 1", "李 1"):
        load(orthanc, small_scan(), patient)
    client = in_process(orthanc.folder)
    assert [study["00100020"]["Value"] for study in client.get("/proxy/dicom/qido/studies?PatientID=B").json()] == [
        ["B"]
    ]
    (found,) = client.get("/proxy/dicom/qido/studies", params={"00100020": "王 1"}).json()
    assert found["00100020"]["Value"] == ["王 1"]
    for path in ("qido/%2e%2e/system", "wado/studies/%2e%2e/servers", "servers"):
        assert client.get(f"/proxy/dicom/{path}").status_code == 404
    assert client.post("/proxy/dicom/stow/studies").status_code == 405
    assert "import" not in client.get("/ohif/ctlabel/%2e%2e/app.py").text.replace("import(", "")


def test_the_viewer_is_served_whatever_the_locale(orthanc):
    client, before = in_process(orthanc.folder), locale.setlocale(locale.LC_CTYPE)
    locale.setlocale(locale.LC_CTYPE, "C")  # as ITK leaves it after writing DICOM
    try:
        assert not client.get("/ohif/3933.css").text.isascii()
    finally:
        locale.setlocale(locale.LC_CTYPE, before)


def test_sending_twice_stores_once_and_a_seg_is_no_study(orthanc, tmp_path):
    uid, client = load(orthanc, small_scan(), "P").SeriesInstanceUID, in_process(orthanc.folder)
    put_label(
        client, uid, write(small_scan().grid.image(flatten({"heart": LUNG}, SHAPE)[0]), tmp_path / "l.nrrd"), ["heart"]
    )
    site = client.ctlabel.site
    for _ in range(2):
        site.index.change("DELETE FROM sent_to_pacs")
        assert (list(waiting(site.index)), send_waiting(site, site.pacs), waiting(site.index)) == ([uid], [], {})
    assert (len(segs_in(orthanc, tmp_path)), list(listed(site))) == (1, [uid])


def test_a_label_submitted_while_the_pacs_is_down_arrives_later(orthanc, tmp_path):
    volume = chest().volume
    uid = load(orthanc, volume, "P").SeriesInstanceUID
    names = ("CTLABEL_STATE", "MONAI_LABEL_DICOMWEB_USERNAME", "MONAI_LABEL_DICOMWEB_PASSWORD")
    env = dict(zip(names, (str(tmp_path / "state"), *orthanc.credentials), strict=True))
    server = Server(f"{orthanc.url}/dicom-web", tmp_path / "log", env=env, models="saved,lung")
    slicer = Slicer(server.url, tmp_path)
    with server:
        assert slicer.client.next_sample("resume", {"study": uid})["SeriesInstanceUID"] == uid
        auto, labels = slicer.run("lung", uid)
        orthanc.stop()
    corrected = array(auto)
    corrected[:40] = 0
    with server:
        assert set(slicer.submit(uid, corrected, auto, labels)["recorded"].values()) == {"edited"}
        wait_for(lambda: "cannot be reached" in slicer.client.info()["pacs"]["problem"], 60, "word of the PACS")
        assert slicer.client.info()["pacs"]["waiting"] == 1
        orthanc.start()
        wait_for(lambda: not slicer.client.info()["pacs"]["waiting"], 120, "the label to be sent")
    voxels, _ = read_with_dcmqi(segs_in(orthanc, tmp_path)[0], volume.grid)
    assert np.array_equal(voxels["right_lung"] + 2 * voxels["left_lung"], corrected)
    assert orthanc.credentials[1] not in (tmp_path / "log").read_text(encoding="utf-8")


def test_a_folder_is_loaded_once_and_orthanc_listens_on_loopback_only(orthanc, site):
    (site.folder / "broken.nrrd").write_text("no")
    assert [line.split(":")[0] for line in load_folder(orthanc, site)] == ["Loaded a", "Loaded b", "Left out broken"]
    assert len(list(load_folder(orthanc, site))) == 1
    assert sorted(listed(Site(orthanc.folder)).values()) == ["a", "b"]
    port = int(orthanc.url.rpartition(":")[2])
    assert {one.laddr.ip for one in psutil.net_connections() if one.status == "LISTEN" and one.laddr.port == port} == {
        "127.0.0.1"
    }


def test_a_missing_orthanc_says_how_to_install_it(ctlabel_command, site, monkeypatch):
    monkeypatch.setattr(orthanc_module.shutil, "which", lambda *_, **__: None)
    assert ctlabel_command("ohif", "--studies", site.folder) == (
        1, "Orthanc is not installed. On Debian or Ubuntu: sudo apt install orthanc orthanc-dicomweb\n",
    )  # fmt: skip
