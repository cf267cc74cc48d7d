"""Telling coronary trees from fragments."""

import numpy as np

from ctlabel.imaging.centrelines import centreline_length_mm
from ctlabel.imaging.mask import Mask, label_map, separate
from ctlabel.imaging.morphology import dilate

GAP_MM = 5  # a stenosis or blur can break a vessel for this long
MIN_TREE_MM = 30
MIN_TREE_SHARE = 0.12  # of the largest tree's volume


def trees_in(vessels: np.ndarray, spacing_mm: np.ndarray) -> list[Mask]:
    """Largest first. Pieces that a short gap parts are one tree."""
    groups = [
        Mask.of(vessels[near.box] & near.voxels, near.box) for near in separate(dilate(vessels, GAP_MM / 2, spacing_mm))
    ]
    groups.sort(key=lambda group: -group.count)
    large = [group for group in groups if group.count >= MIN_TREE_SHARE * groups[0].count]
    return [group for group in large if centreline_length_mm(group.voxels, spacing_mm) >= MIN_TREE_MM]


def without_fragments(vessels: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    return label_map(trees_in(vessels, spacing_mm), vessels.shape).view(bool)
