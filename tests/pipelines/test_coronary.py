from functools import cache

import numpy as np
import pytest
import torch

import ctlabel
from ctlabel.engine.engine import Engine
from ctlabel.errors import Unavailable
from ctlabel.imaging.centrelines import centreline_length_mm
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.volume import Volume
from ctlabel.metrics.overlap import centreline_dice, dice
from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.pipeline import Case, Truth
from ctlabel.pipelines.coronary import crf, crf_worker
from ctlabel.pipelines.coronary.network import PATCH, patch_corner
from ctlabel.pipelines.coronary.pipeline import CoronaryLearner, segment_arteries
from ctlabel.pipelines.coronary.trees import trees_in
from ctlabel.pipelines.coronary.tuning import CHOICES, best_choice
from ctlabel.pipelines.coronary.vnet import VNet
from ctlabel.synthetic.shapes import Space
from tests.support.needs import require
from tests.support.scans import angiogram, chest

SPACE, SPACING = Space(Grid((100, 60, 40), (0.7, 0.7, 0.7))), np.full(3, 0.7)
STRONG_CRF = crf.CrfSettings(1.0, 60, 3.0, 0.5, 0.3)


@cache
def small_case(seed=2000):
    """The top of a heart, to keep the network's work short."""
    scan, box = angiogram(seed), (slice(100, 150), slice(40, 150), slice(70, 200))
    volume = Volume(scan.volume.hu[box], scan.volume.grid.cropped(box))
    return Case(volume, {"heart": scan.truth["heart"][box]}), scan.truth["coronary_artery"][box]


def unsure_tube():
    tube, rng = SPACE.tube([(5, 10, 8), (60, 30, 20)], 1.8), np.random.default_rng(0)
    chances = np.where(
        SPACE.tube([(5, 10, 8), (60, 30, 20)], 2.6),
        np.clip(0.4 + 0.25 * tube + rng.normal(0, 0.12, tube.shape), 0.02, 0.98),
        0,
    )
    return tube, np.where(tube, 400, -80) + rng.normal(0, 20, tube.shape), chances.astype(np.float32)


def test_the_vnet_at_its_published_size():
    with torch.device("meta"):
        network = VNet()
    convolutions = [m for m in network.modules() if isinstance(m, torch.nn.Conv3d | torch.nn.ConvTranspose3d)]
    wide = [(c.out_channels, c.kernel_size[0]) for c in convolutions if c.kernel_size[0] == 5]
    assert [width for width, _ in wide] == [16, 32, 32, *[64] * 3, *[128] * 3, *[256] * 6, *[128] * 3, 64, 64, 32]
    assert sum(c.stride == (2, 2, 2) == c.kernel_size for c in convolutions) == 8
    assert network(torch.empty(1, 2, 64, 64, 64, device="meta")).shape == (1, 2, 64, 64, 64)


def test_patches_are_sampled_as_in_the_paper():
    example = {
        "hu": np.empty((400,) * 3, bool),
        "vessel_sites": np.array([[100] * 3]),
        "background_sites": np.array([[300] * 3]),
    }
    rng = np.random.default_rng(0)
    centres = np.array([patch_corner(example, rng) + PATCH // 2 for _ in range(600)])
    on_vessels, elsewhere = centres[centres[:, 0] < 200] - 100, centres[centres[:, 0] > 200] - 300
    assert set(on_vessels.ravel()) == set(elsewhere[:, 0]) == set(range(-10, 11, 2))
    assert set(elsewhere[:, 1:].ravel()) == set(range(-20, 21, 4))


def test_unseen_angiograms_from_end_to_end():
    scores = []
    for scan in (angiogram(), angiogram(2001), angiogram(2002)):
        result, truth = Engine().run("coronary", scan.volume), scan.truth["coronary_artery"]
        scores.append([score(result.upright_labels > 0, truth) for score in (dice, centreline_dice)])
        assert result.findings[0]["centreline_mm"] == pytest.approx(scan.centreline_mm, rel=0.25)
    assert (np.mean(scores, axis=0) >= (0.8, 0.85)).all(), scores
    assert "not been scored on real CTA" in result.validation


def test_vesselness_finds_the_main_arteries():
    case, truth = small_case()
    assert segment_arteries(case, None).labels[truth].mean() > 0.4


def test_thick_slices_and_no_contrast_are_refused_by_name():
    with pytest.raises(ctlabel.Refusal, match="slices 3 mm apart, too thick"):
        ctlabel.predict("coronary", chest().volume.image())
    scan = angiogram(spacing_mm=(1.4, 1.4, 1.4)).volume
    with pytest.raises(ctlabel.Refusal, match="plain has no arterial contrast"):
        Engine().run("coronary", Volume(np.minimum(scan.hu, 50), scan.grid, "plain"))


def test_the_crf_follows_the_image_and_equals_one_over_everything(monkeypatch):
    require(crf.is_installed(), "pydensecrf2")
    tube, hu, chances = unsure_tube()
    features = STRONG_CRF.features(np.argwhere(hu < np.inf) * SPACING, hu.ravel())
    whole = crf_worker.refined(chances.ravel(), [(features["appearance"], 3.0), (features["smoothness"], 0.3)])
    monkeypatch.setattr(crf, "MAX_POINTS", 5000)
    near = crf.refine(hu, chances, SPACING, STRONG_CRF) > 0.5
    assert dice(near, whole.reshape(hu.shape) > 0.5) > 0.99
    assert dice(near, tube) > dice(chances > 0.5, tube) + 0.1


@pytest.mark.parametrize("fault", ["aborts", "is missing"])
def test_the_result_comes_without_the_crf_if_it(fault, monkeypatch, tmp_path):
    (tmp_path / "abort.py").write_text("import os, signal; os.kill(os.getpid(), signal.SIGKILL)")
    monkeypatch.setattr(crf_worker, "__file__", str(tmp_path / "abort.py"))
    monkeypatch.setattr(crf, "is_installed", lambda: fault == "aborts")
    with pytest.raises(Unavailable):
        crf.refine(*unsure_tube()[1:], SPACING, STRONG_CRF)
    shipped, (case, truth) = Weights.load(CoronaryLearner.shipped), small_case()
    outcome = segment_arteries(case, Weights(shipped.tensors, {**shipped.settings, "crf": {"appearance_mm": 1}}))
    assert "without the CRF" in outcome.notes[0]
    assert outcome.labels[truth].mean() > 0.6


def test_tuning_never_takes_a_crf_that_erases_thin_branches():
    scores = np.array([[[0.85, 0.9]] + [[0.95, lines]] * len(CHOICES) for lines in (0.99, 0.89)])
    assert best_choice(scores) is None
    scores[1, 2] = (0.86, 0.9)
    assert best_choice(scores) == CHOICES[1]


@pytest.mark.training
def test_retraining_follows_the_label_in_another_patient_and_tunes_the_crf_again():
    def drawn_wider(seed):
        case, truth = small_case(seed)
        return case, {"coronary_artery": Truth(truth | np.roll(truth, 1, 2) | np.roll(truth, 2, 2))}

    learner, taught, unseen = CoronaryLearner(), drawn_wider(2000), drawn_wider(2001)
    start, settings = Weights.load(learner.shipped), {"width": 8, "kernel": "3", "optimiser": "adam"}
    weights = learner.fit(learner.prepare(*taught, settings), start, settings, Budget(steps=40))
    assert learner.score(*unseen, weights) > learner.score(*unseen, start) + 0.01
    assert "crf" in weights.settings


def test_fragments_go_and_a_broken_branch_stays():
    trunk, beyond = SPACE.tube([(2, 10, 10), (45, 10, 10)], 1.5), SPACE.tube([(51, 10, 10), (62, 10, 10)], 1)
    (tree,) = trees_in(trunk | beyond | SPACE.tube([(10, 30, 20), (22, 30, 20)], 1.5), SPACING)
    assert np.array_equal(tree.full(SPACE.shape), trunk | beyond)


@pytest.mark.parametrize("end", [(62, 8, 8), (60, 33, 8), (55, 30, 22)])
def test_centreline_length_at_any_angle(end):
    length = np.linalg.norm(np.subtract(end, 8))
    assert centreline_length_mm(SPACE.tube([(8, 8, 8), end], 1.4), SPACING) == pytest.approx(length, rel=0.06)


def test_centreline_dice_counts_a_thin_branch_as_much_as_a_thick_one():
    trunk, twig = SPACE.tube([(5, 10, 14), (60, 10, 14)], 4.1), SPACE.tube([(5, 28, 14), (60, 28, 14)], 0.8)
    assert dice(trunk, trunk | twig) > 0.95
    assert centreline_dice(trunk, trunk | twig) == pytest.approx(2 / 3, abs=0.05)
