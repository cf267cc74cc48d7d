"""Choosing the CRF's settings on training patients."""

from collections.abc import Sequence

import numpy as np

from ctlabel.errors import Unavailable
from ctlabel.metrics.overlap import centreline_dice, dice
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.pipeline import Example
from ctlabel.pipelines.coronary.crf import CrfSettings, is_installed, refine
from ctlabel.pipelines.coronary.network import vessel_chances
from ctlabel.pipelines.coronary.region import VOXEL_MM
from ctlabel.pipelines.coronary.trees import without_fragments

CHOICES = tuple(
    CrfSettings(appearance_mm, appearance_hu, weight, 0.5, smoothness)
    for appearance_mm, appearance_hu in ((0.7, 30), (1.0, 60))
    for weight, smoothness in ((0.3, 0.05), (1.0, 0.1), (2.5, 0.5))
)


def tuned_crf(examples: Sequence[Example], weights: Weights) -> CrfSettings | None:
    """The settings that gain most, of those that cost no study any Dice or centreline Dice; else None."""
    if not examples or not is_installed():
        return None
    spacing, scores = np.full(3, VOXEL_MM), []
    for example in examples:
        hu, truth = np.array(example["hu"]), np.array(example["mask"])
        chances = vessel_chances(hu, example["inside"], float(example["blood_hu"][0]), weights)
        try:
            masks = [
                without_fragments((refine(hu, chances, spacing, s) if s else chances) > 0.5, spacing)
                for s in (None, *CHOICES)
            ]
        except Unavailable:
            return None
        scores.append([(dice(mask, truth), centreline_dice(mask, truth)) for mask in masks])
    return best_choice(np.array(scores))


def best_choice(scores: np.ndarray) -> CrfSettings | None:
    """`scores` is [study, choice, metric], with no CRF as the first choice."""
    gains = scores - scores[:, :1]
    return (None, *CHOICES)[int(np.where((gains >= 0).all(axis=(0, 2)), gains.sum(axis=(0, 2)), -1).argmax())]
