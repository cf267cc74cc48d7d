"""The heart with a margin, on the grid that the coronary steps work on."""

from dataclasses import dataclass

import numpy as np

from ctlabel.errors import Refusal
from ctlabel.imaging.grid import Grid, bounding_box
from ctlabel.imaging.morphology import dilate
from ctlabel.imaging.resampling import resample, straight_grid
from ctlabel.imaging.volume import AIR_HU, Volume

VOXEL_MM = 0.7
MARGIN_MM = 15  # the arteries run on and just outside the heart's surface
MAX_SLICE_MM = 1.5
MIN_BLOOD_HU = 170
MAX_VOXELS = 60_000_000


@dataclass(frozen=True)
class HeartRegion:
    grid: Grid
    hu: np.ndarray
    inside: np.ndarray
    blood_hu: float


def check_thickness(volume: Volume) -> None:
    if (coarsest := max(volume.grid.spacing_mm)) > MAX_SLICE_MM + 0.01:
        raise Refusal(
            f"{volume.name} has slices {coarsest:.3g} mm apart, too thick to show coronary arteries; "
            f"this model needs a CT angiogram with slices of {MAX_SLICE_MM} mm or less."
        )


def heart_region(volume: Volume, heart: np.ndarray) -> HeartRegion:
    check_thickness(volume)
    box = bounding_box(heart, MARGIN_MM / volume.grid.spacing_kji)
    if box is None:
        raise Refusal(f"{volume.name} has no heart in view; this model needs a CT angiogram of the heart.")
    source = volume.grid.cropped(box)
    grid, coarse = straight_grid(source, VOXEL_MM), straight_grid(source, 2.0)
    if np.prod(grid.size_ijk, dtype=float) > MAX_VOXELS:
        raise Refusal(f"The heart label of {volume.name} is far larger than a heart; correct it first.")
    core = resample(heart[box].view(np.uint8), source, coarse) > 0.5
    values = resample(volume.hu[box], source, coarse, outside=AIR_HU)[core]
    blood_hu = float(np.percentile(values, 88)) if values.size else AIR_HU
    if blood_hu < MIN_BLOOD_HU:
        raise Refusal(
            f"{volume.name} has no arterial contrast: the blood in the heart is about {blood_hu:.0f} HU, "
            f"and this model needs a CT angiogram with {MIN_BLOOD_HU} HU or more."
        )
    inside = resample(dilate(core, MARGIN_MM, 2.0).view(np.uint8), coarse, grid) > 0.5
    return HeartRegion(grid, resample(volume.hu[box], source, grid, outside=AIR_HU), inside, blood_hu)
