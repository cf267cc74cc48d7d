"""The lungs at 1 mm, with every scan blurred to about the same slice thickness."""

from dataclasses import dataclass

import numpy as np

from ctlabel.errors import Refusal
from ctlabel.imaging.filtering import blur_along_z
from ctlabel.imaging.grid import Grid, bounding_box
from ctlabel.imaging.hounsfield import AIR_HU
from ctlabel.imaging.morphology import closing
from ctlabel.imaging.resampling import resample, straight_grid
from ctlabel.imaging.volume import Volume

MARGIN_MM = 14
WALL_DENT_MM = 8  # closing the lung mask by this takes in small nodules on the wall that it left out
BLUR_Z_MM = 1.15  # the standard deviation that 2.3 mm slices have once interpolated


@dataclass(frozen=True)
class Region:
    """`hu` (int16) and `lungs` are [z, y, x] on `grid`, so an index is also a position in mm."""

    grid: Grid
    hu: np.ndarray
    lungs: np.ndarray


def lung_region(volume: Volume, lungs: np.ndarray) -> Region:
    box = bounding_box(lungs, MARGIN_MM / volume.grid.spacing_kji)
    if box is None:
        raise Refusal(f"{volume.name} has no lungs in view; this model needs a CT of the chest.")
    source = volume.grid.cropped(box)
    grid = straight_grid(source, 1.0)
    hu = to_common_thickness(resample(volume.hu[box], source, grid, outside=AIR_HU), source.spacing_mm[2])
    coarse = straight_grid(source, 2.0)
    closed = closing(resample(lungs[box].view(np.uint8), source, coarse, above=0.5), WALL_DENT_MM, 2.0)
    return Region(grid, hu.astype(np.int16), resample(closed.view(np.uint8), coarse, grid, above=0.5))


def to_common_thickness(array_1mm: np.ndarray, slice_mm: float) -> np.ndarray:
    """Vessels in thin slices look unlike any that the screen was trained on, so thin slices are made thicker."""
    missing = BLUR_Z_MM**2 - (slice_mm / 2) ** 2
    return blur_along_z(array_1mm, np.sqrt(missing), truncate=3) if missing > 0.1 else array_1mm
