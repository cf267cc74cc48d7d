"""A simulated annotator's one off-centre click, and the Dice that it earns."""

from collections.abc import Sequence

import numpy as np

from ctlabel.imaging.volume import Volume
from ctlabel.metrics.overlap import dice
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.nodule.clicks import outline_clicked
from public_data.nodules import Crop


def click_dice(volume: Volume, mask: np.ndarray, weights: Weights, seed: int) -> float:
    """The click is any voxel of the radiologists' outline, its very edge included."""
    click = np.random.default_rng(seed).choice(np.argwhere(mask))
    return dice(outline_clicked(volume, weights, [click]).full(mask.shape), mask)


def crop_dice(crops: Sequence[Crop], weights: Weights) -> np.ndarray:
    return np.array([click_dice(*crop.load(), weights, seed) for seed, crop in enumerate(crops)])
