"""The real server, started by MONAI Label's launcher and driven by the Slicer plugin's own client."""

import numpy as np
import pytest
import requests
import SimpleITK as sitk

from public_data.scans import REFERENCE_SERIES
from tests.support.kills import kill_during_saves
from tests.support.scans import array, chest, reoriented, write
from tests.support.servers import Server, Slicer


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a folder")
    with Server(tmp_path_factory.mktemp("studies"), folder / "log") as running:
        yield running


def test_correct_submit_restart_and_resume_on_the_reference_series(public_data, tmp_path):
    (tmp_path / "studies").mkdir()
    (tmp_path / "studies" / "series").symlink_to(REFERENCE_SERIES)
    server = Server(tmp_path / "studies", tmp_path / "log")
    ann, bo = Slicer(server.url, tmp_path, "ann"), Slicer(server.url, tmp_path, "bo")
    with server:
        sample = ann.client.next_sample("random", {})
        study, auto = sample["id"], ann.run("lung", sample["id"])[0]
        scan = sitk.ReadImage(sample["path"])
        assert (auto.GetSize(), auto.GetPixelID()) == ((512, 512, 133), sitk.sitkUInt8)
        assert array(scan)[array(auto) > 0].mean() < -700
        corrected, names = array(auto), ann.client.info()["labels"]
        corrected[60:70, 250:300, 150:200] = 0
        assert ann.submit(study, corrected, scan, names)["recorded"] == {
            "right_lung": "edited",
            "left_lung": "accepted",
        }
    with server:
        assert ann.client.next_sample("random", {}) == {}
        assert ann.client.next_sample("resume", {"study": ""})["id"] == study
        assert np.array_equal(array(ann.run("saved", study)[0]), corrected)

        ann.client.next_sample("resume", {})
        heart = np.zeros_like(corrected)
        heart[50:60, 200:230, 270:300] = 4
        assert ann.submit(study, heart, scan, [*names[:2], "lung_nodule", "Heart"])["recorded"] == {"heart": "edited"}
        assert set(bo.submit(study, array(bo.run("lung", study)[0]), scan, names)["recorded"].values()) == {"accepted"}
        saved, saved_names = bo.run("saved", study)
        assert np.array_equal(array(saved), np.where(heart, saved_names.index("heart") + 1, corrected))


def test_a_file_opened_locally_is_run_and_submitted(server, tmp_path):
    slicer = Slicer(server.url, tmp_path)
    image = reoriented(chest(2).volume.image(), "RAS")
    path, name = str(write(image, tmp_path / "upload.nii.gz")), "2: Thorax 3.0"
    session = slicer.client.create_session(path)["session_id"]
    assert slicer.client.get_session(session)
    auto, names = slicer.run("lung", name, session)
    corrected = array(auto)
    corrected[:30][corrected[:30] == 2] = 0
    study = slicer.client.upload_image(path, name)["image"]
    reply = slicer.submit(name, corrected, image, names)
    assert (reply["image"], reply["recorded"]) == (study, {"right_lung": "accepted", "left_lung": "edited"})

    colleague = Slicer(server.url, tmp_path, "bo")
    session = colleague.client.create_session(str(write(chest(2).volume, tmp_path / "other.nrrd")))["session_id"]
    assert np.array_equal(array(reoriented(colleague.run("saved", "other", session)[0], "RAS")), corrected)


def test_a_study_copied_in_appears_without_a_restart(server, tmp_path):
    slicer = Slicer(server.url, tmp_path)
    write(chest(3).volume, server.studies / "new" / "late.NII.GZ")
    assert slicer.client.next_sample("random", {})["id"] == "late"


def test_a_refusal_reaches_slicer_as_text(server, tmp_path):
    slicer = Slicer(server.url, tmp_path)
    with pytest.raises(slicer.error) as raised:
        slicer.run("lung", "nobody")
    assert "There is no study 'nobody'" in raised.value.msg


def test_the_guard_is_in_place_and_the_stock_routes_are_gone(server):
    assert requests.get(f"{server.url}/info/", headers={"Origin": "http://elsewhere.example"}).status_code == 403
    for method, path in [
        ("GET", "/logs/"),
        ("PUT", "/model/lung"),
        ("POST", "/reload"),
        ("POST", "/scoring/"),
        ("GET", "/docs"),
    ]:
        assert requests.request(method, server.url + path).status_code == 404
    assert "http" not in requests.get(server.url).text


def test_monai_labels_own_setting_turns_the_login_on(tmp_path):
    (tmp_path / "studies").mkdir()
    with Server(tmp_path / "studies", tmp_path / "log", env={"MONAI_LABEL_AUTH_ENABLE": "true"}) as server:
        assert Slicer(server.url, tmp_path).client.auth_enabled()
        paths = ("/info/", "/openapi.json", "/ohif/", "/logs/", "/datastore/image?image=a")
        assert {requests.get(server.url + path).status_code for path in paths} == {401}


def test_kills_during_saves_lose_no_acknowledged_label(tmp_path):
    acknowledged, lost = kill_during_saves(3, tmp_path)
    assert acknowledged >= 3
    assert lost == 0
