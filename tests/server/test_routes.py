import io
import json
import tempfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import SimpleITK as sitk

from ctlabel.imaging.mask import flatten
from ctlabel.store import leases
from tests.support.scans import SHAPE, array, block, chest, reoriented, small_scan, write
from tests.support.servers import get_result, in_process, on_grid_of, put_label, wait_for

LABELS, NAMES = flatten({"right_lung": block((1, 9), (2, 12), (1, 8)), "Scar": block((3, 5), (4, 6), (2, 4))}, SHAPE)
CLASSICAL = {"method": "classical"}


@pytest.fixture
def client(site):
    return in_process(site.folder)


@pytest.fixture
def label(tmp_path):
    return write(small_scan().grid.image(LABELS), tmp_path / "label.nii.gz")


def next_id(client, who, strategy="random", **params):
    return client.post(f"/activelearning/{strategy}", json={"client_id": who, **params}).json().get("id")


def test_info_is_what_the_viewers_need(client):
    info = client.get("/info/").json()
    assert "config" not in info
    assert info["labels"] == [
        "right_lung", "left_lung", "heart", "aorta", "trachea", "esophagus", "liver", "coronary_artery", "lung_nodule",
        "lymph_node", "liver_roi", "liver_low_risk", "liver_medium_risk", "liver_high_risk",
    ]  # fmt: skip
    kinds = {name: model["type"] for name, model in info["models"].items()}
    assert list(kinds) == [
        "lung", "prompt", "prompt_scribbles", "lung_nodule", "lung_nodule_click", "mediastinum", "lymph_node",
        "lymph_node_boxes", "heart", "coronary", "liver", "liver_grade", "chest", "saved",
    ]  # fmt: skip
    others = {name: kind for name, kind in kinds.items() if kind != "segmentation"}
    assert others == {
        "prompt": "deepgrow",
        "prompt_scribbles": "scribbles",
        "lung_nodule_click": "deepgrow",
        "lymph_node_boxes": "detection",
    }
    assert "not scored on real" in info["models"]["lung"]["description"]
    assert next(iter(info["train_stats"].values()))["best_metric"] == 0
    assert (info["datastore"]["total"], info["datastore"]["completed"]) == (2, 0)


def test_conf_models_chooses_what_is_served(site):
    info = in_process(site.folder, models="lung").get("/info/").json()
    assert (list(info["models"]), list(info["trainers"])) == (["lung", "saved"], ["lung"])


def test_a_submit_is_described_and_comes_back(client, label, tmp_path):
    reply = put_label(client, "a", label, NAMES).json()
    assert reply["recorded"] == {"right_lung": "edited", "Scar": "edited"}
    assert np.array_equal(array(get_result(client, "saved", "a", tmp_path, "bo")), np.where(LABELS == 2, 15, LABELS))
    (tmp_path / "got.nrrd").write_bytes(client.get("/datastore/label", params={"label": "a", "tag": "final"}).content)
    assert np.array_equal(array(tmp_path / "got.nrrd"), LABELS)
    assert "labels/final/a.nii.gz" in zipfile.ZipFile(io.BytesIO(client.get("/datastore/dataset").content)).namelist()


def test_a_conflict_is_reported(client, label, tmp_path):
    put_label(client, "a", label, NAMES)
    reply = put_label(
        client, "a", write(small_scan().grid.image(LABELS[::-1]), tmp_path / "other.nrrd"), NAMES, "bo"
    ).json()
    assert reply["conflicts"] == NAMES
    assert "conflict with revision 1 by ann: both are kept" in reply["details"][0]


def test_a_result_is_never_a_label_whatever_the_request_says(client, site, tmp_path):
    write(chest().volume, site.folder / "c.nrrd")
    get_result(client, "lung", "c", tmp_path, save_label=True, label_tag="final", **CLASSICAL)
    assert site.labels.history("c") == []


def test_annotators_get_different_studies_until_none_is_left(client, label):
    first, second = next_id(client, "ann"), next_id(client, "bo")
    assert {first, second} == {"a", "b"}
    assert next_id(client, "cy") is None
    put_label(client, "a", label, NAMES, "ann" if first == "a" else "bo")
    assert next_id(client, "cy") is None
    assert next_id(client, "cy", model="lung_nodule") == "a"


def test_the_default_client_id_is_told_apart_by_address(site):
    here, there = in_process(site.folder), in_process(site.folder, "127.0.0.2")
    assert {next_id(here, "user-xyz"), next_id(there, "user-xyz")} == {"a", "b"}


def test_a_lease_expires(client, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", -1)
    assert all(next_id(client, f"annotator {number}") for number in range(4))


def test_resume_reopens_the_latest_or_a_chosen_study(client, label):
    assert next_id(client, "ann", "resume") is None
    put_label(client, "b", label, NAMES, "ann")
    put_label(client, "a", label, NAMES, "bo")
    assert [next_id(client, who, "resume") for who in ("ann", "bo", "cy")] == ["b", "a", "a"]
    assert next_id(client, "ann", "resume", study="a") == "a"


def test_a_corrupt_study_is_passed_over_and_named_when_asked_for(client, site):
    (site.folder / "a.nii.gz").write_bytes(b"broken")
    assert [next_id(client, "ann") for _ in range(3)] == ["b"] * 3
    reply = client.post("/infer/lung", params={"image": "a"})
    assert (reply.status_code, "a.nii.gz is truncated or corrupt" in reply.text) == (400, True)


def test_a_study_that_slicer_cannot_open_is_converted(client, site, tmp_path):
    write(reoriented(small_scan(3).image(), "RAS"), site.folder / "Two files.mhd")
    sample = client.post("/activelearning/resume", json={"study": "Two files"}).json()
    (tmp_path / sample["name"]).write_bytes(client.get("/datastore/image", params={"image": sample["id"]}).content)
    for path in (sample["path"], tmp_path / sample["name"]):
        assert np.array_equal(array(reoriented(sitk.ReadImage(str(path)), "LPS")), small_scan(3).hu)


def test_bad_requests_name_their_cause_and_change_nothing(client, site, label, tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    outside, shifted = write(chest().volume, tmp_path / "outside.nrrd"), small_scan().grid.image(LABELS)
    shifted.SetOrigin((0, 0, 0))
    detached = write(small_scan(4), tmp_path / "detached.mhd")
    pointing = detached.read_bytes().replace(b"detached.raw", bytes(detached.with_suffix(".raw")))
    before = {path: path.read_bytes() for path in site.folder.glob("*.gz")}
    replies = {
        "no study": client.post("/infer/lung", params={"image": str(outside)}),
        "no model 'x'": client.post("/infer/x", params={"image": "a"}),
        "no lungs in view": client.post("/infer/lung", params={"image": "a"}),
        "no option 'bundle_path'": client.post(
            "/infer/lung", params={"image": "a"}, data={"params": '{"bundle_path": "/"}'}
        ),
        "result_extension": client.post(
            "/infer/lung", params={"image": "a"}, data={"params": '{"result_extension": "/x"}'}
        ),
        "not valid JSON": client.post("/infer/lung", params={"image": "a"}, data={"params": "{"}),
        "has expired": client.post("/infer/lung", params={"session_id": "../.."}),
        "Nothing has been submitted": client.post("/infer/saved", params={"image": "a"}),
        "not '..'": put_label(client, "a", label, NAMES, tag=".."),
        "no study '../a'": put_label(client, "../a", label, NAMES),
        "another scan's grid": put_label(client, "a", write(shifted, tmp_path / "shifted.nrrd"), NAMES),
        "Every segment is empty": put_label(
            client, "a", write(small_scan().grid.image(LABELS * 0), tmp_path / "0.nrrd"), NAMES
        ),
        "is a path": client.put(
            "/datastore/image", params={"image": "../x"}, files={"file": ("x.nrrd", outside.read_bytes())}
        ),
        "x.nii.gz is truncated": client.put("/datastore/image", files={"file": ("x.nii.gz", b"broken")}),
        "voxels in another file": client.put("/datastore/image", files={"file": ("x.mha", pointing)}),
        "never deletes images": client.delete("/datastore/image", params={"id": "a"}),
        "no label to withdraw": client.delete("/datastore/label", params={"id": "a"}),
        "no option 'gpus'": client.post("/train/lung", json={"gpus": "0"}),
        "label 4 more": client.post("/train/lung"),
        "no strategy": client.post("/activelearning/x"),
    }
    for cause, reply in replies.items():
        assert 400 <= reply.status_code < 500, cause
        assert cause in reply.json()["detail"]
    assert {path: path.read_bytes() for path in site.folder.glob("*.gz")} == before
    assert (site.labels.last_revision(), client.ctlabel.store.list_images()) == (0, ["a", "b"])
    assert not list((tmp_path / "scratch").iterdir())


def test_info_and_saving_go_on_while_inferences_wait(client, label, monkeypatch):
    entered, release, engine = [], threading.Event(), client.ctlabel.engine
    original = engine.run
    monkeypatch.setattr(
        engine, "run", lambda *args, **more: (entered.append(1), release.wait(120), original(*args, **more))[2]
    )
    with client, ThreadPoolExecutor(50) as pool:
        waiting = [pool.submit(client.post, "/infer/lung", params={"image": "a"}) for _ in range(48)]
        wait_for(lambda: client.app.state.lanes["whole_scan"].statistics().tasks_waiting == 47, 60, "the queue")
        statuses = [client.get("/info/").status_code, put_label(client, "b", label, NAMES).status_code]
        assert (statuses, len(entered), any(request.done() for request in waiting)) == ([200, 200], 1, False)
        release.set()


def test_a_file_opened_locally_and_never_run_does_not_reuse_old_bases(client, site, tmp_path):
    nodule = write(on_grid_of(LABELS == 2, small_scan().image()), tmp_path / "nodule.nrrd")
    put_label(client, "a", nodule, ["lung_nodule"])
    get_result(client, "saved", "a", tmp_path)
    site.leases.release("127.0.0.1  ann", "a")
    upload = {
        "files": {"file": ("x.nii.gz", (site.folder / "a.nii.gz").read_bytes())},
        "data": {"params": json.dumps({"client_id": "ann"})},
    }
    assert client.put("/datastore/", params={"image": "local"}, **upload).json() == {"image": "a"}
    assert put_label(client, "local", nodule, ["heart", "lung_nodule"]).json()["recorded"] == {"heart": "edited"}
