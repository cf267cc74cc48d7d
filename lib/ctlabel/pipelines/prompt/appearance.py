"""Learning on the spot which CT values lie inside a structure, and which just outside."""

from functools import partial

import numpy as np
from scipy import ndimage

# The steps are finest where soft tissues differ.
_KNOTS_HU, _KNOTS_BIN = (-1024, -200, 250, 1200), (0, 20, 65, 80)
BIN_SMOOTHING = 1.5
FLOOR = 0.002
WINDOWS_HU = ((-160, 240), (-1000, 400))
FAINTEST_EDGE = 0.055  # on the scale of `grey_of`
AERATED_HU, MAX_AIR_SHARE = -400, 0.06
SOFT_TISSUE_HU, NARROW_WIDTH_HU = (0, 200), 220


def grey_of(hu: np.ndarray) -> np.ndarray:
    """Show soft tissue and lung at once, as the mean of two windows, from 0 to 1."""
    return np.mean([np.clip((hu - low) / (high - low), 0, 1) for low, high in WINDOWS_HU], axis=0)


def grey_for(hu: np.ndarray, in_box: np.ndarray) -> np.ndarray:
    """Choose a grey scale for a box. A lesion amid soft tissue, as in the liver, shows only in a narrow window."""
    middle = np.median(in_box)
    if np.mean(in_box < AERATED_HU) > MAX_AIR_SHARE or not SOFT_TISSUE_HU[0] < middle < SOFT_TISSUE_HU[1]:
        return grey_of(hu)
    return np.clip((hu - middle) / NARROW_WIDTH_HU + 0.5, 0, 1)


def along_edges(field: np.ndarray, hu: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """Smooth a field over `sigma` voxels so that it changes where the image does. This is a guided filter."""
    grey, local_mean = grey_of(hu), partial(ndimage.gaussian_filter, sigma=sigma)
    mean_grey, mean_field = local_mean(grey), local_mean(field)
    variance = local_mean(grey * grey) - mean_grey**2
    slope = (local_mean(grey * field) - mean_grey * mean_field) / (variance + FAINTEST_EDGE**2)
    return local_mean(slope) * grey + local_mean(mean_field - slope * mean_grey)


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
