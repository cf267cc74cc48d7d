"""Planning a network from labels, and the examples and patches that it is trained on."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ctlabel.errors import Refusal
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.volume import Volume
from ctlabel.metrics.overlap import dice
from ctlabel.networks.augmentation import random_patch
from ctlabel.networks.corrections import emphasis_of
from ctlabel.networks.examples import UNKNOWN, examples_of
from ctlabel.networks.fitting import fit_segmentation
from ctlabel.networks.inference import on_scan_grid, predict
from ctlabel.networks.losses import segmentation_loss
from ctlabel.networks.plan import COARSE_MM, Plan, plan_for
from ctlabel.networks.training import Budget
from ctlabel.networks.truth import Truth
from ctlabel.networks.unet import WINDOWS_HU
from ctlabel.synthetic.shapes import Space

GRID = Grid((100, 90, 40), (0.8, 0.8, 2.0))


def rod(radius_mm, hu=250, seed=0):
    """A slanting rod in soft tissue."""
    rng = np.random.default_rng(seed)
    mask = Space(GRID).tube([(*rng.uniform(28, 46, 2), 0), (*rng.uniform(28, 46, 2), 80)], radius_mm)
    return Volume((np.where(mask, hu, 0) + rng.normal(0, 10, GRID.shape)).astype(np.int16), GRID), mask


def planned(volume, mask):
    return plan_for(["rod"], [(volume, {"rod": Truth(mask)})])


def test_the_plan_follows_the_structures_size_and_values():
    thick, wide, thin, dense = (planned(*rod(*how)) for how in ((6,), (25,), (1.6,), (6, 1200)))
    assert (thick.spacing_mm, thick.locator, thin.spacing_mm, thin.locator.spacing_mm) == (
        COARSE_MM,
        None,
        0.8,
        COARSE_MM,
    )
    assert np.prod(thick.patch) < np.prod(wide.patch)
    assert np.array_equal(thick.windows_hu, WINDOWS_HU)
    assert 1000 < dense.windows_hu[-1][0] < 1200 < dense.windows_hu[-1][1] < 1400
    assert Plan.of(thin.as_settings()) == thin


def test_a_thin_structure_is_located_and_then_outlined_in_an_unseen_scan():
    scans = [rod(1.6, seed=seed) for seed in range(3)]
    plan = planned(*scans[0])
    examples = [example for volume, mask in scans[1:] for example in examples_of(volume, {"rod": Truth(mask)}, plan)]
    weights, (volume, mask) = fit_segmentation(examples, plan, Budget(steps=120)), scans[0]
    prediction = predict(volume, weights)
    assert prediction.grid.spacing_mm == (0.8,) * 3
    assert dice(on_scan_grid(prediction, plan, volume)["rod"].full(GRID.shape), mask) > 0.6


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_a_patchs_target_stays_on_its_structure_and_an_unlabelled_one_stays_unknown(seed):
    volume, mask = rod(9, hu=-900)
    (example,) = examples_of(volume, {"rod": Truth(mask)}, Plan(("rod", "other")))
    hu, (target, other) = random_patch(example, (32, 48, 48), np.random.default_rng(seed))
    in_view = hu > -1000
    assert dice(((hu < -450) & in_view).numpy(), ((target > 0.5) & in_view).numpy()) > 0.85
    assert other[hu > -100].isnan().all()


def test_slices_that_were_not_labelled_are_not_background():
    volume, mask = rod(9)
    sparse = mask & np.isin(np.arange(40), (5, 20, 35))[:, None, None]
    (example,) = examples_of(volume, {"rod": Truth(sparse, complete=False, slices=(5, 20, 35))}, Plan(("rod",)))
    (whole,) = examples_of(volume, {"rod": Truth(mask)}, Plan(("rod",)))
    known = example["target"] != UNKNOWN
    assert 0.15 < known.mean() < 0.4
    assert dice(example["target"][known] > 100, whole["target"][known] > 100) > 0.9
    assert Truth(sparse, complete=False, slices=(5, 20, 35)).agreement(mask) == 1


def test_labels_that_say_nothing_of_the_background_cannot_train():
    volume, mask = rod(9)
    examples = examples_of(volume, {"rod": Truth(mask, complete=False)}, Plan(("rod",)))
    with pytest.raises(Refusal, match="at least one complete one"):
        fit_segmentation(examples, Plan(("rod",)), Budget(steps=1))


def test_the_loss_ignores_what_is_unknown():
    logits = torch.zeros(1, 1, 4, requires_grad=True)
    segmentation_loss(logits, torch.tensor([[[1, 0, torch.nan, torch.nan]]])).backward()
    assert logits.grad.sign().flatten().tolist() == [-1, 1, 0, 0]


def test_each_correction_counts_by_the_root_of_its_size():
    added, removed = np.zeros((2, 20, 20, 20), bool)
    added[:3, :3, :3], removed[5:17, 5:17, 5:17], added[19, 19, 19] = True, True, True
    emphasis = emphasis_of(added, removed)
    assert (emphasis[0, 0, 0], emphasis[9, 9, 9], emphasis[19, 19, 19], emphasis[4, 4, 4]) == (8, 1, 1, 0)
