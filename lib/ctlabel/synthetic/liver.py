"""Synthetic upper abdomens whose liver has a chosen texture. It is no model of what disease looks like."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ctlabel.imaging.grid import Grid, bounding_box
from ctlabel.imaging.resampling import resample, straight_grid
from ctlabel.imaging.volume import Volume, volume_from_array
from ctlabel.synthetic.chest import LIVER_HU, synthetic_chest

SPACING_MM = (0.8, 0.8, 5.0)
TEXTURE_HU = 14
BAND_CYCLES_A_PIXEL = (0.07, 0.4)


def liver_texture(
    shape: tuple[int, ...], streakiness: float, angles: ArrayLike, rng: np.random.Generator
) -> np.ndarray:
    """[z, y, x] grain, with a direction for each band from coarse to fine. At a `streakiness` of 0 it has none."""
    down, across = np.fft.fftfreq(shape[1])[:, None], np.fft.rfftfreq(shape[2])
    bands = np.digitize(np.hypot(down, across), np.geomspace(*BAND_CYCLES_A_PIXEL, np.size(angles) + 1)[1:-1])
    along = np.cos(np.arctan2(down, across) - np.ravel(angles)[bands]) ** 2
    envelope = np.exp(-15 * (down**2 + across**2)) * (1 - streakiness * along)
    grain = np.fft.irfft2(np.fft.rfft2(rng.standard_normal(shape)) * envelope, shape[1:])
    return (TEXTURE_HU * grain / grain.std()).astype(np.float32)


def textured_liver(seed: int, streakiness: float, angles: ArrayLike = 0.0) -> Volume:
    hu, liver, grid = _abdomen(seed % 3)
    hu, box = hu.copy(), bounding_box(liver)
    grain = liver_texture(hu[box].shape, streakiness, angles, np.random.default_rng(seed))
    hu[box] = np.where(liver[box], LIVER_HU + grain, hu[box])
    return volume_from_array(hu, grid, f"synthetic liver {seed}")


@cache
def _abdomen(build: int) -> tuple[np.ndarray, np.ndarray, Grid]:
    chest = synthetic_chest(build, spacing_mm=(2.5, 2.5, 2.5))
    top = np.flatnonzero(chest.truth["liver"].any(axis=(1, 2)))[-1]
    grid = straight_grid(chest.volume.grid.cropped((slice(0, top + 10), slice(None), slice(None))), SPACING_MM)
    liver = resample(ndimage.binary_erosion(chest.truth["liver"], border_value=1), chest.volume.grid, grid, above=0.3)
    return resample(chest.volume.hu, chest.volume.grid, grid, outside=-1000), liver, grid
