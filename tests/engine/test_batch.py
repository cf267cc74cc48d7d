import csv
import json

import numpy as np
import pytest

import ctlabel
from ctlabel.engine.batch import plan_batch, run_batch
from ctlabel.engine.batch_job import label_scan
from ctlabel.engine.registry import PIPELINES
from ctlabel.learning.versions import Versions, load_weights
from ctlabel.store.site import Site
from tests.support.batches import run_with_a_kill, write_scans
from tests.support.scans import array, chest, small_scan, write
from tests.support.servers import free_port

COARSE = (3.0, 3.0, 3.0)


def summary(output):
    with (output / "summary.csv").open(encoding="utf-8-sig") as file:
        return {row["study"]: row for row in csv.DictReader(file)}


def run_here(scans, output, site=None, limit=None, **options):
    plan, listed = plan_batch("lung", str(scans), output, site, options)
    listed.studies.refresh()
    return run_batch(
        plan, listed.studies.all(), lambda plan, due: (label_scan(plan, one) for one in due[:limit]), lambda *_: None
    )


def test_a_killed_worker_loses_nothing_and_a_second_run_does_no_work(tmp_path):
    write_scans(tmp_path / "scans", 12, COARSE)
    run = run_with_a_kill(tmp_path / "scans", tmp_path / "out", 3)
    assert run.statuses == {"done": 11, "refused": 1}
    assert 3 <= run.killed_at < 11
    assert "This run worked on 0" in run.second_run
    assert "scan-003.nii" in summary(tmp_path / "out")["scan-003"]["problem"]
    assert {path.suffix for path in (tmp_path / "scans").iterdir()} == {".nii"}
    for name in ("scan-000", "scan-004", "scan-011"):
        alone = ctlabel.predict("lung", tmp_path / "scans" / f"{name}.nii")
        assert np.array_equal(array(tmp_path / "out" / f"{name}.nii.gz"), array(alone.image()))
        assert json.loads((tmp_path / "out" / f"{name}.json").read_text(encoding="utf-8")) == alone.summary()
        assert float(summary(tmp_path / "out")[name]["left_lung_volume_ml"]) == alone.findings[1]["volume_ml"]


def test_local_workers_an_output_inside_the_input_and_a_name_like_a_formula(tmp_path, ctlabel_command):
    write(chest(spacing_mm=COARSE).volume, tmp_path / "=1+1.nrrd")
    command = ("batch", "lung", tmp_path, "-o", tmp_path / "out", "--option", "method=classical")
    assert ctlabel_command(*command)[0] == 0
    assert "1 scans: 1 done. This run worked on 0" in ctlabel_command(*command)[1]
    assert list(summary(tmp_path / "out")) == ["'=1+1"]


def test_a_resumed_run_keeps_its_version_and_redoes_what_changed(tmp_path):
    scans, output = tmp_path / "scans", tmp_path / "out"
    for seed in range(2):
        write(chest(seed, spacing_mm=COARSE).volume, scans / f"{seed}.nrrd")
    site = Site(scans)
    assert run_here(scans, output, site, limit=1).statuses == {"done": 1, "waiting": 1}
    Versions(site).add(
        "lung", load_weights(PIPELINES["lung"].learner.shipped), {"parent": 0, "held_out": []}, promote=True
    )
    tally = run_here(scans, output, site)
    assert (tally.ran, len(tally.notes)) == (1, 1)
    assert {row["version"] for row in summary(output).values()} == {f"shipped-{ctlabel.__version__}"}
    write(small_scan(), scans / "0.nrrd")
    (output / "1.nii.gz").unlink()
    assert run_here(scans, output, site).statuses == {"refused": 1, "done": 1}
    assert [path.name for path in output.glob("*.gz")] == ["1.nii.gz"]
    with pytest.raises(ctlabel.Refusal, match="another options"):
        run_here(scans, output, site, method="classical")


@pytest.mark.parametrize(
    ("model", "output", "cause"),
    [
        ("lung_nodule_click", "out", "needs clicks"),
        ("liver_grade", "out", "no model to serve"),
        ("lung", "studies", "not empty"),
    ],
)
def test_a_batch_that_cannot_work_is_refused_at_once(site, ctlabel_command, model, output, cause):
    status, text = ctlabel_command("batch", model, site.folder, "-o", site.folder.parent / output)
    assert (status, cause in text) == (1, True)
    assert not (site.folder.parent / "out").exists()


def test_a_scheduler_that_does_not_answer_is_named(site, ctlabel_command, monkeypatch):
    monkeypatch.setattr("ctlabel.engine.cluster.CONNECT_SECONDS", 0.3)
    address = f"tcp://127.0.0.1:{free_port()}"
    status, text = ctlabel_command(
        "batch", "lung", site.folder, "-o", site.folder.parent / "out", "--scheduler", address
    )
    assert (status, f"answers at {address}" in text) == (1, True)
