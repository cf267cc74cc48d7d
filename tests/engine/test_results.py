"""Several models in one pass, and the tables of saved labels."""

import csv

import numpy as np
import pytest
from matplotlib.image import imread

import ctlabel
from ctlabel.engine.registry import PIPELINES
from ctlabel.errors import Refusal
from ctlabel.imaging.mask import EMPTY
from ctlabel.store.site import Site
from tests.support.scans import chest, labelled_site, write
from tests.support.servers import get_result, in_process, put_label

SCAN = chest(5, nodules_mm=(22,))


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def refuse(*arguments):
    raise Refusal("It has no trachea in view.")


def test_chest_is_its_four_models_and_its_preview_shows_each_lesion(tmp_path):
    whole = ctlabel.predict("chest", SCAN.volume.image())
    parts = [
        ctlabel.predict(model, SCAN.volume.image()) for model in ("lung", "mediastinum", "lung_nodule", "lymph_node")
    ]
    assert whole.findings == [finding for part in parts for finding in part.findings]
    assert whole.masks() == {name: mask for part in parts for name, mask in part.masks().items()}
    whole.preview(tmp_path / "chest.png")
    parts[0].preview(tmp_path / "lung.png")
    assert len(imread(tmp_path / "chest.png")) > len(imread(tmp_path / "lung.png")) + 200


def test_a_part_that_refuses_is_a_note_and_records_no_absence(tmp_path, monkeypatch):
    monkeypatch.setattr(PIPELINES["lymph_node"], "predict", refuse)
    result = ctlabel.predict("lung, lymph_node", SCAN.volume.image())
    assert result.notes == ["lymph_node was left out: It has no trachea in view."]
    write(SCAN.volume, tmp_path / "studies" / "c.nrrd")
    client = in_process(tmp_path / "studies")
    served = write(get_result(client, "lung,lymph_node", "c", tmp_path), tmp_path / "label.nrrd")
    recorded = put_label(client, "c", served, result.label_names).json()["recorded"]
    assert recorded == {"right_lung": "accepted", "left_lung": "accepted"}
    with pytest.raises(Refusal, match="cannot run with other models"):
        ctlabel.predict("lung,lung_nodule_click", SCAN.volume.image())


@pytest.fixture
def site(tmp_path):
    site = labelled_site(tmp_path / "studies", {"a": (SCAN.volume, {"lung_nodule": SCAN.truth["lung_nodule"]})})
    site.import_segments("a", {"lymph_node": EMPTY}, author="=Bea", source="x", empty_is_absent=True)
    (site.folder / "patients.csv").write_text("study,patient,date\na,P7,45352\nb,P8,\n")
    return site


def test_the_tables_have_each_finding_with_its_author_and_state(tmp_path, site, ctlabel_command):
    status, text = ctlabel_command("export", "--format", "csv", "-s", site.folder, "-o", tmp_path / "out")
    assert (status, "line 3 (b)" in text) == (0, True), text
    (patient,), (nodule,) = rows(tmp_path / "out" / "patients.csv"), rows(tmp_path / "out" / "findings.csv")
    assert [patient[key] for key in ("patient", "date", "lung_nodule_count", "lymph_node_count")] == [
        "P7",
        "2024-03-01",
        "1",
        "0",
    ]
    assert (patient["lymph_node_state"], patient["lymph_node_author"]) == ("absent", "'=Bea")
    assert [nodule[key] for key in ("side", "solidity", "author", "state")] == ["right", "solid", "test", "edited"]
    assert np.float32([nodule["mean_diameter_mm"], nodule["solid_part_mm"]]) == pytest.approx(22, abs=2.5)


def test_a_batch_of_saved_labels_follows_their_changes(tmp_path, site, ctlabel_command):
    command = ("batch", "saved", site.folder, "-s", site.folder, "-o", tmp_path / "out", "--workers", 1)
    assert ctlabel_command(*command)[0] == 0
    assert [(row["patient"], row["side"]) for row in rows(tmp_path / "out" / "findings.csv")] == [("P7", "right")]
    Site(site.folder).withdraw("a", ["lung_nodule"], "Ann")
    assert (ctlabel_command(*command)[0], rows(tmp_path / "out" / "findings.csv")) == (0, [])


def test_an_export_that_writes_nothing_says_why_and_leaves_no_folder(tmp_path, site, ctlabel_command):
    status, text = ctlabel_command("export", "--format", "seg", "-s", site.folder, "-o", tmp_path / "new" / "out")
    assert (status, "is not a DICOM series" in text, (tmp_path / "new").exists()) == (1, True, False)
