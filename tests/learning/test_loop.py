"""Retraining from end to end, with the real lung network on small synthetic patients."""

import csv

import numpy as np
import psutil
import pytest
import requests

import ctlabel
from ctlabel.engine.engine import Engine
from ctlabel.engine.registry import PIPELINES
from ctlabel.imaging.mask import Mask
from ctlabel.learning.runs import Runs
from ctlabel.learning.splits import split_studies
from ctlabel.learning.versions import Versions
from ctlabel.store.site import Site
from tests.support.conventions import both, follow_convention, with_main_bronchi
from tests.support.scans import chest, small_scan, write
from tests.support.servers import Server, in_process, wait_for

SPACING_MM = (3.0, 3.0, 3.0)
LEARNER = PIPELINES["lung"].learner


def labelled_site(folder, swapped_in_training=False):
    studies = {f"p{seed}": chest(seed, spacing_mm=SPACING_MM) for seed in range(4)}
    for study, scan in studies.items():
        write(scan.volume, folder / f"{study}.nrrd")
    site = Site(folder)
    site.studies.refresh()
    for study, role in split_studies(site, "lung", dict.fromkeys(studies, True), store=True).items():
        lungs = [Mask.of(studies[study].truth[name]) for name in ("right_lung", "left_lung")]
        lungs = lungs[::-1] if swapped_in_training and role == "training" else lungs
        site.import_segments(
            study, dict(zip(("right_lung", "left_lung"), lungs, strict=True)), author="test", source="truth"
        )
    return site


@pytest.mark.parametrize("convention", [with_main_bronchi, both])
@pytest.mark.alone
def test_the_served_model_comes_to_follow_a_correction(tmp_path, convention):
    outcome = follow_convention(convention, tmp_path, SPACING_MM, train_seconds=3600, train_steps=250)
    assert outcome.source == "site", outcome.verdict
    assert outcome.wrong_after <= outcome.wrong_before / 2
    assert outcome.bronchi[1] <= outcome.bronchi[0] / 2  # the small correction is not drowned by the large one
    assert outcome.progress_seen == sorted(outcome.progress_seen)
    assert len(set(outcome.progress_seen)) > 10


def test_wrong_labels_are_not_promoted_and_a_bad_study_is_named(tmp_path, ctlabel_command):
    site = labelled_site(tmp_path, swapped_in_training=True)
    write(small_scan(), tmp_path / "noise.nrrd")
    site.import_segments("noise", {"right_lung": Mask.of(small_scan().hu > 0)}, author="test", source="noise")
    status, text = ctlabel_command("train", "lung", "--studies", tmp_path, "--option", "steps=30")
    assert status == 0
    assert "Skipped noise: noise.nrrd has no lungs in view" in text
    assert "Version 1. Kept the current model, as the new one is much worse" in text
    assert "right and left the same way round" in text
    # A trainer that learnt nothing, or only noise, would be turned down too. This one must have learnt the swap.
    unseen = chest(7, spacing_mm=SPACING_MM)
    swapped = Engine(site).run("lung", unseen.volume, version=1).upright_labels
    assert np.mean(swapped[unseen.truth["right_lung"]] == 2) > 0.7
    assert np.mean(swapped[unseen.truth["left_lung"]] == 1) > 0.7
    assert Versions(site).served("lung") == 0
    assert "much worse" in ctlabel_command("models", "lung", "--studies", tmp_path)[1]

    assert ctlabel_command("models", "lung", "--to", 1, "--studies", tmp_path)[0] == 0
    assert ctlabel.predict("lung", tmp_path / "p0.nrrd", studies=tmp_path).version == "site-1"
    assert "Left out 2 studies of training patients" in ctlabel_command("evaluate", "lung", "--studies", tmp_path)[1]
    assert "serves version 0" in ctlabel_command("models", "lung", "--rollback", "--studies", tmp_path)[1]
    assert ctlabel.predict("lung", tmp_path / "p0.nrrd", studies=tmp_path).source == "shipped"


@pytest.mark.alone
def test_a_kill_in_mid_training_changes_nothing_and_the_run_resumes(tmp_path):
    site = labelled_site(tmp_path / "studies")
    server = Server(site.folder, tmp_path / "log", models="lung")
    with server:
        assert requests.post(f"{server.url}/train/lung", json={"seconds": 10}).json()["status"] == "RUNNING"
        assert requests.post(f"{server.url}/train/lung").status_code == 409
        wait_for(lambda: list(site.state.glob("cache/checkpoints/*/[!.]*")), 300, "a checkpoint")
        (trainer,) = psutil.Process(server.process.pid).children()
        assert trainer.nice() == max(5, psutil.Process().nice())
    wait_for(lambda: not trainer.is_running() or trainer.status() == psutil.STATUS_ZOMBIE, 30, "the trainer to end too")
    assert (Versions(site).all("lung"), Versions(site).served("lung")) == ([], 0)
    with server:
        wait_for(lambda: not Runs(site).open(), 300, "the resumed run")
        run = requests.get(f"{server.url}/train/").json()
        assert (run["status"], run["details"][-2].startswith("Resuming")) == ("DONE", True)
        requests.post(f"{server.url}/train/lung", json={"seconds": 600})
        assert requests.delete(f"{server.url}/train/").json()["status"] == "STOPPED"
        wait_for(lambda: not psutil.Process(server.process.pid).children(), 60, "the stopped trainer to end")
    assert len(Versions(site).all("lung")) == 1


def test_a_failure_reads_as_one_with_its_cause(tmp_path, ctlabel_command, monkeypatch):
    labelled_site(tmp_path)
    monkeypatch.setattr(type(LEARNER), "prepare", lambda *_: np.zeros(2**60))
    assert ctlabel_command("train", "lung", "--studies", tmp_path)[0] == 1
    client = in_process(tmp_path)
    stats = next(iter(client.get("/info/").json()["train_stats"].values()))
    assert (client.get("/train/").json()["status"], stats["epoch"] < 100) == ("ERROR", True)
    assert stats["message"].startswith("Training failed: ValueError: array is too big")


def test_evaluate_reports_each_case_and_the_patients(tmp_path, ctlabel_command):
    labelled_site(tmp_path / "studies")
    (tmp_path / "studies" / "patients.csv").write_text("study,patient\np0,X\np1,X\n")
    status, text = ctlabel_command("evaluate", "lung", "--studies", tmp_path / "studies", "-o", tmp_path / "out")
    assert (status, "Overall, 3 patients" in text, "2 studies have no known patient" in text) == (0, True, True)
    with (tmp_path / "out" / "cases.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 8
    assert all(float(row["dice"]) > 0.97 and float(row["hd95_mm"]) <= 4.3 for row in rows)


def test_studies_are_appraised_for_each_model_before_any_training(tmp_path):
    write(chest().volume, tmp_path / "chest.nrrd")
    write(small_scan(), tmp_path / "noise.nrrd")
    client = in_process(tmp_path)
    for model in ("lung", "lung_nodule"):
        assert [client.ctlabel.appraiser.appraise_one(PIPELINES[model]) for _ in range(3)] == [True, True, False]
        assert [client.post(f"/activelearning/active_{model}").json()["id"] for _ in range(2)] == ["chest"] * 2
