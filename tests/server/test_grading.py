"""From a lab table to a grade in the viewer."""

import csv

import numpy as np
import pytest

from ctlabel.engine.registry import PIPELINES
from ctlabel.engine.training import carry_out, new_corrections
from ctlabel.errors import Refusal
from ctlabel.learning.versions import Versions
from ctlabel.store.lab_table import read_labs
from ctlabel.store.site import Site
from ctlabel.synthetic.liver import textured_liver
from tests.support.liver_cohort import write_cohort
from tests.support.scans import array, write
from tests.support.servers import get_result, in_process


def test_a_cohort_is_graded_and_the_model_is_withdrawn_when_its_grades_turn_out_random(tmp_path, ctlabel_command):
    folder = tmp_path / "studies"
    table, site = write_cohort(folder, 20, signal=True), Site(folder)
    for name, streakiness in (("well", 0.1), ("ill", 0.6)):
        write(textured_liver(99, streakiness), folder / f"{name}.nrrd")
    client = in_process(folder)

    def train():
        return carry_out(site, int(client.post("/train/liver_grade").json()["id"])).messages[-1]

    assert "ctlabel labs" in client.post("/infer/liver_grade?image=ill").json()["detail"]
    assert "There are 0 of low risk" in client.post("/train/liver_grade").json()["detail"]
    assert ctlabel_command("labs", table, "--studies", folder)[0] == 0
    assert "of high risk" in client.post("/train/liver_grade", json={"grades": "3"}).json()["detail"]
    assert new_corrections(site, PIPELINES["liver_grade"]) == 20
    assert "Version 1. Now served" in train()
    assert new_corrections(site, PIPELINES["liver_grade"]) == 0

    for study, value, word in (("well", 1, "low"), ("ill", 2, "medium or high")):
        regions = array(get_result(client, "liver", study, tmp_path)) == 2
        assert np.array_equal(array(get_result(client, "liver_grade", study, tmp_path)), value * regions)
        summary = client.post(f"/infer/liver_grade?image={study}&output=json").json()
        assert summary["findings"][0]["probabilities"][word] > 0.7
    assert "It beat chance" in summary["validation"]

    assert ctlabel_command("evaluate", "liver_grade", "--studies", folder, "-o", tmp_path / "out")[0] == 0
    with (tmp_path / "out" / "methods.csv").open(encoding="utf-8-sig") as file:
        aucs = {row["Method"]: float(row["AUC"]) for row in csv.DictReader(file)}
    assert aucs["MSDNP"] > 0.95
    assert aucs["Majority class"] == 0.5
    assert {"Mean HU", "LBP", "LGBPHS", "MSDNP, blocks 11", "MSDNP, scales 1", "MSDNP, components 5"} < aucs.keys()

    header, *rows = (line.split(",") for line in table.read_text(encoding="utf-8").splitlines())
    ids = np.random.default_rng(0).permutation([row[0] for row in rows])
    table.write_text("\n".join(map(",".join, [header, *([one, *row[1:]] for one, row in zip(ids, rows, strict=True))])))
    site.labs.add(read_labs(table)[0])
    verdict = train()
    assert all(words in verdict for words in ("has not beaten chance", "look 2 needs 0.0083", "withdrawn"))
    assert "has not beaten chance" in client.post("/infer/liver_grade?image=ill").json()["detail"]
    with pytest.raises(Refusal, match="did not beat chance"):
        Versions(site).roll_back(PIPELINES["liver_grade"].learner, 2)

    (folder / "patients.csv").unlink()
    assert "patients.csv" in client.post("/train/liver_grade").json()["detail"]
