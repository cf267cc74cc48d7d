"""Learning on the spot which CT values lie inside a structure, and which just outside."""

import numpy as np
from scipy import ndimage

# The steps are finest where soft tissues differ.
_KNOTS_HU, _KNOTS_BIN = (-1024, -200, 250, 1200), (0, 20, 65, 80)
BIN_SMOOTHING = 1.5
FLOOR = 0.004
AERATED_HU = -400


def evidence_of(hu: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """Return for each voxel how much its value speaks for the structure, from -1 to 1, given examples of both sides."""
    if not (inside.any() and outside.any()):
        return np.zeros(hu.shape, np.float32)
    values = np.arange(_KNOTS_HU[0], _KNOTS_HU[-1] + 1)
    bin_of = np.interp(values, _KNOTS_HU, _KNOTS_BIN).round().astype(np.uint8)
    bins = bin_of[(hu.clip(values[0], values[-1]) - values[0]).astype(np.int16)]
    own, other = (
        ndimage.gaussian_filter1d(np.bincount(bins[side], minlength=bin_of[-1] + 1) / side.sum(), BIN_SMOOTHING)
        for side in (inside, outside)
    )
    # A value that neither side has is no part of the structure.
    return ((own - other - FLOOR) / (own + other + FLOOR)).astype(np.float32)[bins]


def is_like(hu: np.ndarray, examples: np.ndarray, *, loosely: bool = False) -> np.ndarray:
    """Tell which values are of the same tissue as the examples. `loosely`, fat, muscle and blood are all one."""
    low, high = np.percentile(examples, [5, 95])
    tolerance = 300 if loosely else 200 if low < AERATED_HU else 60
    return (hu > low - tolerance) & (hu < high + tolerance)
