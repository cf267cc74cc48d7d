"""A site's own structures and models, on small synthetic scans with a bright ball and a dark one."""

import csv
import json

import numpy as np
import pytest
import SimpleITK as sitk

import ctlabel
from ctlabel.engine.registry import PIPELINES, pipeline_named
from ctlabel.engine.training import carry_out, new_corrections
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.volume import Volume
from ctlabel.learning.runs import Runs
from ctlabel.metrics.overlap import dice
from ctlabel.synthetic.shapes import Space
from tests.support.scans import SHAPE, array, block, labelled_site, write
from tests.support.servers import get_result, in_process
from tests.support.viewers import LIVER, current

GRID = Grid((40, 36, 24), (2.5, 2.5, 3.0))


def with_balls(seed):
    rng, space = np.random.default_rng(seed), Space(GRID)
    bright, dark = (
        space.ellipsoid(rng.uniform(-8, 8, 3) + np.array([x, 45, 36]), rng.uniform(11, 15, 3)) for x in (28, 72)
    )
    hu = np.select([bright, dark], [250, -120], 30) + rng.normal(0, 12, GRID.shape)
    return Volume(hu.astype(np.int16), GRID), {"Bright Ball": bright, "dark": dark}


@pytest.fixture
def balls(tmp_path):
    """Five patients. Only three have the dark ball labelled."""
    cases = {f"p{seed}": with_balls(seed) for seed in range(5)}
    for study in ("p3", "p4"):
        del cases[study][1]["dark"]
    return labelled_site(tmp_path / "studies", cases)


def test_a_labelled_name_becomes_a_model_in_the_running_server(balls, tmp_path, ctlabel_command):
    client, (unseen, truth) = in_process(balls.folder), with_balls(9)
    path = write(unseen, balls.folder / "unseen.nrrd")
    info = client.get("/info/").json()
    assert ("bright_ball" in info["trainers"], "bright_ball" in info["models"]) == (True, False)
    assert "bright_ball" not in client.post("/train/").text
    run = carry_out(balls, int(client.post("/train/bright_ball", json={"steps": 60}).json()["id"]))
    assert "Now served. On the corrected labels of 2 patients left out of training, Dice is 0." in run.messages[-1]
    assert "3 patients and made 60 steps" in run.messages[-1]

    info = client.get("/info/").json()
    assert (info["models"]["bright_ball"]["labels"], info["labels"][-1]) == (["Bright Ball"], "Bright Ball")
    served = array(get_result(client, "bright_ball", "unseen", tmp_path))
    assert dice(served == 1, truth["Bright Ball"]) > 0.8
    assert np.array_equal(array(ctlabel.predict("Bright Ball", path, studies=balls.folder).image()), served)
    assert client.ctlabel.appraiser.appraise_one(pipeline_named("bright_ball", balls))
    assert client.post("/activelearning/active_bright_ball", json={"client_id": "ann"}).json()["id"] == "unseen"
    assert client.post("/batch/infer/bright_ball?run_sync=true&images=unlabeled").json()["status"] == "DONE"
    assert "bright_ball" in client.get("/report").text
    assert "Overall, 2 patients" in ctlabel_command("evaluate", "bright_ball", "--studies", balls.folder)[1]

    balls.import_segments("unseen", {"bright_ball": Mask.of(truth["Bright Ball"])}, author="test", source="truth")
    assert new_corrections(balls, client.ctlabel.retrained()["bright_ball"].pipeline) == 1
    assert ctlabel_command("train", "Bright Ball", "--studies", balls.folder, "--option", "steps=2")[0] == 0
    assert Runs(balls).latest("bright_ball").parent == 1
    assert ctlabel_command("models", "bright_ball", "--to", 0, "--studies", balls.folder)[0] == 0
    assert "bright_ball" not in client.get("/info/").json()["models"]


def test_one_model_learns_two_structures_that_are_labelled_in_different_studies(balls, tmp_path, ctlabel_command):
    where, (unseen, truth) = ("--studies", balls.folder), with_balls(9)
    assert ctlabel_command("add-structure", "dark", "--lesion", *where)[0] == 0
    both = ("--structure", "dark", "--structure", "bright ball")
    status, text = ctlabel_command("train", "balls", *both, *where, "--option", "steps=90")
    assert (status, "Now served" in text) == (0, True), text
    result = ctlabel.predict("balls", unseen.image(), studies=balls.folder)
    assert all(dice(result.masks()[name].full(GRID.shape), mask) > 0.75 for name, mask in truth.items())
    assert [("long_axis_mm" in finding, finding["label"]) for finding in result.findings] == [
        (False, "Bright Ball"), (True, "dark"),
    ]  # fmt: skip
    started = in_process(balls.folder).post("/batch/infer/balls?run_sync=true").json()
    with open(f"{started['folder']}/summary.csv", encoding="utf-8-sig") as file:
        assert {row["dark_count"] for row in csv.DictReader(file)} == {"1"}
    assert "already draws" in ctlabel_command("train", "balls", "--structure", "dark", *where)[1]


def test_a_model_is_not_offered_until_it_has_learnt(balls, ctlabel_command):
    train, (unseen, truth) = ("train", "bright_ball", "--studies", balls.folder, "--option"), with_balls(9)
    assert "not offered yet, as it scores under 0.3" in ctlabel_command(*train, "steps=1")[1]
    with pytest.raises(ctlabel.Refusal, match=r"has no model to serve.*Give it more time"):
        ctlabel.predict("bright_ball", unseen.image(), studies=balls.folder)
    assert "Version 2. Now served" in ctlabel_command(*train, "steps=60")[1]
    result = ctlabel.predict("bright_ball", unseen.image(), studies=balls.folder)
    assert dice(result.upright_labels > 0, truth["Bright Ball"]) > 0.75


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "spleen"], "no label of 'spleen' to make one from"),
        (["train", "dark"], "label 1 more"),
        (["train", "lung", "--structure", "dark"], "not free for a model"),
        (["add-structure", "dark", "--inside", "nowhere"], "cannot lie inside 'nowhere'"),
        (["add-structure", "dark", "--alias", "Oesophagus"], "already stands for esophagus"),
        (["add-structure", "heart", "--lesion"], "built in"),
    ],
)
def test_what_cannot_be_defined_or_trained_is_refused_with_its_cause(balls, ctlabel_command, arguments, cause):
    status, text = ctlabel_command(*arguments, "--studies", balls.folder)
    assert (status, cause in text) == (1, True), text


def test_aliases_gather_earlier_labels_and_name_later_ones(site, viewer, ctlabel_command):
    first, second = block((1, 3), (2, 4), (1, 4)), block((7, 9), (2, 4), (1, 4))
    site.import_segments("a", {"GTV-1": first, "GTV-2": second}, author="clinician", source="RS.dcm")
    aliases = ("--alias", "GTV-1", "--alias", "gtv 2")
    assert "1 scan(s) were moved" in ctlabel_command("add-structure", "tumour", *aliases, "--studies", site.folder)[1]
    assert (current(site), site.labels.current("a")["tumour"].author) == ({"tumour": first | second}, "clinician")
    assert viewer("ann").open("b").paint("GTV_1", first).submit()["recorded"] == {"tumour": "edited"}


def test_an_own_lesion_lies_on_its_organ_and_can_be_absent(site, viewer, ctlabel_command):
    ctlabel_command("add-structure", "HCC", "--lesion", "--inside", "liver", "--studies", site.folder)
    on_the_surface = block((0, 4), (0, 6), (8, 12))
    ann = viewer("ann").open().run("liver").paint("HCC", on_the_surface)
    assert ann.submit()["recorded"] == {"liver": "accepted", "HCC": "edited"}
    assert ann.erase("HCC").submit()["recorded"] == {"HCC": "absent"}
    assert current(site) == {"liver": LIVER, "HCC": EMPTY}


def test_an_organ_drawn_on_separate_slices_covers_those_until_it_is_filled_in(site, viewer):
    ann = viewer("ann").open()
    for k in (2, 5, 8):
        ann.paint("cord", block((k, k + 1), (2, 6), (2, 6)))
    assert ann.submit()["recorded"] == {"cord": "partial"}
    ann.paint("cord", block((3, 4), (2, 6), (2, 6))).submit()
    assert json.loads(site.labels.current("a")["cord"].slices) == [2, 3, 5, 8]
    assert viewer("bo").open(strategy="random").study == "b"
    assert ann.paint("cord", block((2, 9), (2, 6), (2, 6))).submit()["recorded"] == {"cord": "edited"}


def test_an_overlap_survives_the_pre_label_cache(site, client):
    from ctlabel.engine.result import Result
    from ctlabel.pipelines.common.pipeline import Outcome

    pipeline, volume = PIPELINES["mediastinum"], site.studies.volume("a")
    masks = dict(
        zip(pipeline.labels, (block((1, 9), (1, 9), (1, 9)), block((5, 11), (2, 4), (2, 4)), EMPTY, EMPTY), strict=True)
    )
    outcome = Outcome.of(masks, volume, [], [])
    result = Result(
        "mediastinum", "x", "site", pipeline.labels, [], [], "", volume, outcome.labels, outcome.overlapping
    )
    client.ctlabel.prelabels.put("a", result, client.ctlabel.prelabels.basis(pipeline, "a"))
    cached = client.ctlabel.prelabels.get(pipeline, "a", volume)
    assert cached.masks() == masks
    assert np.array_equal(sitk.GetArrayFromImage(cached.image()) == 2, masks["aorta"].full(SHAPE))
