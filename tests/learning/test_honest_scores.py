"""Scores and verdicts that a lazy or broken model cannot get past."""

import numpy as np
import pytest

from ctlabel.engine.engine import Engine
from ctlabel.engine.evaluation import evaluate
from ctlabel.engine.registry import PIPELINES
from ctlabel.engine.training import carry_out, run_to_do
from ctlabel.errors import Refusal
from ctlabel.imaging.mask import Mask
from ctlabel.learning.conventions import convention_notes
from ctlabel.learning.planning import labelled_studies
from ctlabel.learning.versions import load_weights
from ctlabel.metrics.detection import detection_score
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.pipeline import Case, Truth
from tests.support.scans import SHAPE, block, chest, labelled_site, small_scan

LUNG, TUMOUR = block((1, 11), (1, 15), (1, 12)), block((4, 7), (5, 9), (4, 8))


def test_a_blob_over_the_whole_scan_finds_nothing():
    blob, lesion = Mask.of(np.ones(SHAPE, bool)), block((4, 6), (5, 8), (3, 6))
    assert detection_score([blob], [lesion], lesion.full(SHAPE)) < detection_score([], [lesion], lesion.full(SHAPE))
    assert detection_score([blob], [lesion], None) == 0.5
    assert detection_score([block((3, 7), (4, 9), (2, 7))], [lesion], lesion.full(SHAPE)) == 1


def test_a_partial_lung_label_is_scored_only_where_it_was_drawn():
    scan, learner = chest(), PIPELINES["lung"].learner
    lower = scan.truth["left_lung"] & (np.arange(len(scan.volume.hu)) < 45)[:, None, None]
    assert (
        learner.score(Case(scan.volume), {"left_lung": Truth(lower, complete=False)}, load_weights(learner.shipped))
        > 0.97
    )


def test_a_scan_that_the_model_refuses_counts_as_a_miss(tmp_path):
    cases = {"chest": (chest().volume, {"left_lung": chest().truth["left_lung"]})}
    report = evaluate(
        labelled_site(tmp_path, {**cases, "odd": (small_scan(), {"left_lung": LUNG.full(SHAPE)})}), "lung"
    )
    assert {case.study: round(case.dice, 1) for case in report.cases} == {"chest": 1, "odd": 0}
    assert "odd counts as a miss" in " ".join(report.notes)


@pytest.fixture
def nodules(tmp_path, monkeypatch):
    """Four patients, and a nodule learner that only notes which lungs it was given."""
    learner, masks = (
        type(PIPELINES["lung_nodule"].learner),
        {"right_lung": LUNG, "left_lung": LUNG, "lung_nodule": TUMOUR},
    )
    site = labelled_site(
        tmp_path, {str(n): (small_scan(n), {k: m.full(SHAPE) for k, m in masks.items()}) for n in range(4)}
    )
    site.prepared = []

    def prepare(self, case, truth, settings):
        site.prepared.append(Mask.of(case.structures["right_lung"]))
        return [{"hu": np.zeros(1)}]

    monkeypatch.setattr(learner, "prepare", prepare)
    monkeypatch.setattr(learner, "fit", lambda *_: Weights({}, {"new": True}))
    monkeypatch.setattr(learner, "score", lambda *_: 0.5)
    return site


def train(site):
    return carry_out(site, run_to_do(site, PIPELINES["lung_nodule"], {}).id)


def test_examples_are_made_again_when_a_structure_that_they_need_is_corrected(nodules):
    train(nodules)
    train(nodules)
    assert nodules.prepared == [LUNG] * 2
    for study in "0123":
        nodules.import_segments(study, {"right_lung": LUNG - TUMOUR}, author="test", source="x", form="exact")
    train(nodules)
    assert nodules.prepared[2:] == [LUNG - TUMOUR] * 2


def test_a_refusal_by_the_new_version_is_its_score_and_not_the_end_of_the_run(nodules, monkeypatch):
    def score(self, case, truth, weights):
        if "new" in weights.settings:
            raise Refusal("It found no lung.")
        return 0.5

    monkeypatch.setattr(type(PIPELINES["lung_nodule"].learner), "score", score)
    run = train(nodules)
    assert (run.status, "went from 0.500 to 0.000" in run.messages[-1]) == ("DONE", True)
    assert Engine(nodules).served(PIPELINES["lung_nodule"]) == 0


@pytest.mark.parametrize(
    ("lungs", "warning"),
    [
        ((LUNG, LUNG), None),
        ((LUNG - TUMOUR, LUNG - TUMOUR), "Tumours lie outside the organ's outline in a, b (by ann, bo)"),
        ((LUNG, LUNG - TUMOUR), "inside the organ's outline in a (by ann), and outside it in b (by bo)"),
    ],
)
def test_another_convention_than_the_models_or_two_at_once_are_named(site, lungs, warning):
    for study, author, lung in zip("ab", ("ann", "bo"), lungs, strict=True):
        site.import_segments(study, {"right_lung": lung, "GTV-1": TUMOUR}, author=author, source="x", form="exact")
    notes = list(convention_notes(site, labelled_studies(site, PIPELINES["lung"])))
    assert [warning in note for note in notes] == [True] * bool(warning)
