"""Results worked out ahead of time, and MONAI Label's batch endpoint."""

import numpy as np
import pytest

from ctlabel.engine import prelabels
from ctlabel.engine.registry import PIPELINES
from ctlabel.engine.result import Result
from ctlabel.imaging.mask import Mask
from ctlabel.learning.versions import Versions, load_weights
from tests.support.scans import array, chest, small_scan, write
from tests.support.servers import get_result, in_process, put_label

COARSE = (3.0, 3.0, 3.0)


def scan(seed):
    return chest(seed, spacing_mm=COARSE)


@pytest.fixture
def client(tmp_path, monkeypatch):
    """Its `ran` lists each study that a model really ran on."""
    for seed in range(3):
        write(scan(seed).volume, tmp_path / "studies" / f"{seed}.nrrd")
    client = in_process(tmp_path / "studies", models="lung,lung_nodule", prelabel=1)
    client.ran, run = [], client.ctlabel.engine.run
    monkeypatch.setattr(client.ctlabel.engine, "run", lambda *a, **k: client.ran.append(k["study"]) or run(*a, **k))
    return client


def catch_up(client):
    while client.ctlabel.prelabeller.prelabel_one():
        pass


def test_the_study_that_is_handed_out_next_is_ready_and_still_counts_as_the_models(client, tmp_path):
    for who in ("ann", "bo"):
        catch_up(client)
        study = client.post("/activelearning/random", json={"client_id": who}).json()["id"]
        assert client.ran == [study]
        served = get_result(client, "lung", study, tmp_path, who)
        assert client.ran == [study]
        assert np.array_equal(
            array(served), array(client.ctlabel.engine.run("lung", scan(int(study)).volume, study=study).image())
        )
        client.ran.clear()
    reply = put_label(client, study, write(served, tmp_path / "l.nrrd"), ["right_lung", "left_lung"], who).json()
    assert set(reply["recorded"].values()) == {"accepted"}
    get_result(client, "lung", study, tmp_path, method="classical")
    assert client.ran == [study]


@pytest.mark.parametrize("change", ["nothing", "image", "label", "version of the lung model", "file"])
def test_a_result_is_dropped_when_what_it_rests_on_changes(client, change):
    app, nodules = client.ctlabel, PIPELINES["lung_nodule"]
    result = app.engine.run("lung", scan(0).volume, study="0", options={"method": "classical"})
    result = Result(
        nodules.name, "shipped", "shipped", nodules.labels, [], [], "", result.volume, result.upright_labels & 1
    )
    app.prelabels.put("0", result, app.prelabels.basis(nodules, "0"))
    (stored,) = app.site.state.glob("cache/prelabels/*")
    if change == "image":
        write(scan(1).volume, app.site.folder / "0.nrrd")
    elif change == "label":
        app.site.import_segments("0", {"left_lung": Mask.of(scan(0).truth["left_lung"])}, author="ann", source="x")
    elif change == "file":
        stored.write_bytes(stored.read_bytes()[:100])
    elif change != "nothing":
        Versions(app.site).add("lung", load_weights(PIPELINES["lung"].learner.shipped), {"parent": 0}, promote=True)
    found = app.prelabels.get(nodules, "0", app.site.studies.volume("0"))
    assert (found is not None) == stored.exists() == (change == "nothing")


def test_the_cache_is_bounded(client, monkeypatch):
    app = client.ctlabel
    result = app.engine.run("lung", scan(0).volume, study="0", options={"method": "classical"})
    monkeypatch.setattr(prelabels, "MAX_BYTES", 60_000)
    monkeypatch.setattr(prelabels, "_TRIM_EVERY_BYTES", 10_000)
    for number in range(20):
        app.prelabels.put(str(number), result, "")
    assert 0 < sum(path.stat().st_size for path in app.site.state.glob("cache/prelabels/*")) <= 60_000


def test_the_batch_endpoint_prepares_results_and_makes_no_labels(client, tmp_path):
    write(small_scan(), tmp_path / "studies" / "noise.nrrd")
    client.ctlabel.site.studies.refresh()
    stock = {
        "device": "cuda",
        "multi_gpu": True,
        "gpus": "all",
        "save_label": True,
        "label_tag": "final",
        "max_workers": 1,
    }
    assert client.get("/batch/infer").status_code == 404
    run = client.post("/batch/infer/lung?images=unlabeled&run_sync=true", json=stock).json()
    assert (run["status"], run["details"]) == ("DONE", ["4 scans: 3 done, 1 refused. This run worked on 4."])
    assert np.array_equal(array(get_result(client, "lung", "2", tmp_path)), array(f"{run['folder']}/2.nii.gz"))
    assert client.ran == client.ctlabel.site.labels.history() == []
    assert "worked on 0" in client.post("/batch/infer/lung?run_sync=true").json()["details"][0]
    assert client.post("/batch/infer/lung", json={"colour": 1}).status_code == 400
