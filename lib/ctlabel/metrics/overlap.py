"""Voxel overlap and surface distance between a result and a reference."""

import numpy as np
from scipy.spatial import cKDTree

from ctlabel.imaging.centrelines import centreline
from ctlabel.imaging.grid import bounding_box
from ctlabel.imaging.morphology import erode


def dice(result: np.ndarray, reference: np.ndarray) -> float:
    """Two empty masks agree, and score 1."""
    total = np.count_nonzero(result) + np.count_nonzero(reference)
    return 2 * np.count_nonzero(result & reference) / total if total else 1.0


def sensitivity(result: np.ndarray, reference: np.ndarray) -> float:
    """NaN if the reference is empty."""
    positives = np.count_nonzero(reference)
    return np.count_nonzero(result & reference) / positives if positives else float("nan")


def specificity(result: np.ndarray, reference: np.ndarray) -> float:
    return sensitivity(~result, ~reference)


def hd95_mm(result: np.ndarray, reference: np.ndarray, spacing_mm: np.ndarray) -> float:
    """The larger of the two directed 95th percentiles of surface distance; NaN if either mask is empty."""
    box = bounding_box(result | reference)
    if box is None or not result.any() or not reference.any():
        return float("nan")
    first, second = (
        np.argwhere(m & ~erode(m, 1, 1)) * spacing_mm for m in (np.pad(result[box], 1), np.pad(reference[box], 1))
    )
    return max(float(np.percentile(cKDTree(b).query(a)[0], 95)) for a, b in ((first, second), (second, first)))


def centreline_dice(result: np.ndarray, reference: np.ndarray) -> float:
    """The harmonic mean of the shares of each mask's centreline that lie in the other (Shit et al., 2021)."""
    lines = (centreline(result), centreline(reference))
    if not all(map(len, lines)):
        return dice(result, reference)
    precision, recall = (mask[tuple(line.T)].mean() for mask, line in zip((reference, result), lines, strict=True))
    return float(2 * precision * recall / (precision + recall)) if precision + recall else 0.0
