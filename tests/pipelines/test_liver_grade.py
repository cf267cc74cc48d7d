import numpy as np
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from ctlabel.imaging.grid import Grid
from ctlabel.metrics.grades import GradeScores
from ctlabel.networks.training import Budget
from ctlabel.pipelines.common.options import parse_options
from ctlabel.pipelines.common.transform import to_meta_tensor
from ctlabel.pipelines.liver.chance import ChanceTest, bar_at
from ctlabel.pipelines.liver.comparison import scores_with_folds_by_region
from ctlabel.pipelines.liver.grading import GradeLearner, probabilities, textures
from ctlabel.pipelines.liver.msdnp import MSDNP, msdnp
from ctlabel.pipelines.liver.transforms import MSDNPd
from ctlabel.synthetic.liver import liver_texture

SETTINGS = {**parse_options(GradeLearner.options, {}, "test"), "look": 1}


def literal_msdnp(region, pixel_mm, blocks):
    side, vector = len(region), []
    pairs = [8 * strongest + weakest for strongest in range(8) for weakest in range(8) if strongest != weakest]
    for scale in range(5):
        wave = 2.4 * np.sqrt(2) ** scale / pixel_mm
        sigma, magnitudes = 0.5622 * wave, []
        reach = int(np.ceil(3 * sigma))
        y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1]
        bell, padded = np.exp(-(x**2 + y**2) / 2 / sigma**2), np.pad(region, reach, "symmetric")
        for angle in np.arange(8) * np.pi / 8:
            kernel = bell * np.exp(2j * np.pi * (x * np.cos(angle) + y * np.sin(angle)) / wave)
            kernel -= bell * kernel.sum() / bell.sum()
            windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape)
            magnitudes.append(np.abs(np.einsum("ijkl,kl->ij", windows, kernel[::-1, ::-1])))
        counts = np.zeros((blocks, blocks, 56))
        for row, column in np.ndindex(side, side):
            here = [magnitude[row, column] for magnitude in magnitudes]
            code = 8 * here.index(max(here)) + here.index(min(here))
            counts[row * blocks // side, column * blocks // side, pairs.index(code)] += 1
        vector.extend((counts / counts.sum(axis=2, keepdims=True)).ravel())
    return np.array(vector)


def patient(grade, streakiness, angle, rng):
    regions = liver_texture((5, 38, 38), streakiness, angle, rng)
    return {"regions": regions, "acquisition_mm": np.array([0.8, 5]), "grade": np.array([grade])}


@pytest.mark.parametrize("pixel_mm", [0.6, 0.9])
def test_msdnp_is_the_literal_formulas(pixel_mm):
    region = np.random.default_rng(0).normal(60, 15, (38, 38))
    vector = msdnp(region, pixel_mm)
    assert len(vector) == 33_880
    assert np.allclose(vector, literal_msdnp(region, pixel_mm, 11), atol=1e-6)
    assert np.array_equal(vector, msdnp(2 * region + 40, pixel_mm))


def test_it_works_in_scikit_learn_and_in_monai():
    rng = np.random.default_rng(0)
    regions = np.concatenate([liver_texture((12, 38, 38), 0.8, angle, rng) for angle in (0, 1.5)])
    grades, model = np.repeat([0, 1], 12), clone(make_pipeline(MSDNP(blocks=2, components=5), SVC()))
    assert model.fit(regions[::2], grades[::2]).score(regions[1::2], grades[1::2]) == 1
    assert model[0].transform(regions).shape == (24, 5)
    grid, mask = Grid((38, 38, 24), (0.75, 0.75, 5)), np.zeros(regions.shape, np.uint8)
    mask[3] = 1
    found = MSDNPd()({"image": to_meta_tensor(regions, grid), "regions": to_meta_tensor(mask, grid)})["msdnp"]
    assert np.array_equal(found, MSDNP().fit_transform(regions[3:4]))


def test_three_grades_as_published_with_probabilities():
    rng = np.random.default_rng(0)
    examples = [patient(grade, 0.35 * grade, 0, rng) for grade in (0, 1, 2) * 10]
    settings = {**SETTINGS, "grades": "3", "samples": "regions", "components": 20}
    weights = GradeLearner().fit(examples, None, settings, Budget(seconds=0))
    assert weights.settings["test"]["auc"] > 0.9
    assert ChanceTest(**weights.settings["test"]).was_cut_short
    chances = np.array([probabilities(patient(grade, 0.35 * grade, 0, rng), weights) for grade in range(3)])
    assert chances.sum(axis=1) == pytest.approx(1)
    assert chances.argmax(axis=1).tolist() == [0, 1, 2]


def test_texture_that_only_tells_patients_apart_does_not_beat_chance():
    rng, grades = np.random.default_rng(0), np.arange(24) % 2
    examples = [patient(grade, 0.9, rng.uniform(0, np.pi, 5), rng) for grade in grades]
    test = ChanceTest(**GradeLearner().fit(examples, None, SETTINGS, Budget()).settings["test"])
    by_region = GradeScores.of(*scores_with_folds_by_region([textures(e, SETTINGS) for e in examples], grades))
    assert not test.passed
    assert not test.was_cut_short
    assert by_region.auc > 0.75 > test.auc


def test_all_looks_together_risk_one_false_model_in_twenty():
    assert 0.049 < sum(map(bar_at, range(1, 10_000))) < 0.05


def test_the_scores_of_a_known_confusion():
    scores = GradeScores.of(np.array([0, 0, 0, 1, 1]), np.array([[1, 0], [1, 0.2], [0, 0.7], [0, 0.9], [1, 0.5]]))
    assert scores.confusion == [[2, 1], [1, 1]]
    assert (scores.accuracy, scores.precision, scores.recall, scores.f1) == (0.6, 0.5, 0.5, 0.5)
    assert (scores.specificity, scores.auc) == pytest.approx((2 / 3, 5 / 6))
