"""Thresholding on a working grid, and bringing a result back to the scan's own voxels."""

from dataclasses import dataclass

import numpy as np

from ctlabel.errors import Refusal
from ctlabel.imaging.grid import Grid, bounding_box
from ctlabel.imaging.hounsfield import AIR_HU
from ctlabel.imaging.resampling import resample, straight_grid
from ctlabel.imaging.volume import Volume
from ctlabel.networks.tiles import back_to_scan
from ctlabel.pipelines.lung.airways import airway_mask
from ctlabel.pipelines.lung.body import TISSUE_HU, air_threshold, body_mask
from ctlabel.pipelines.lung.filling import fill_lungs
from ctlabel.pipelines.lung.separation import aerated_lungs

PIXEL_MM = 1.5  # 256 pixels across a chest
MIN_LUNG_ML = 60
MAX_WORKING_VOXELS = 300_000_000


@dataclass(frozen=True)
class Thresholded:
    """Arrays [z, y, x] on `grid`, which runs along the patient's axes. In `lungs`, 1 is right and 2 is left."""

    grid: Grid
    hu: np.ndarray
    lungs: np.ndarray
    airways: np.ndarray


def threshold(volume: Volume) -> Thresholded:
    grid = working_grid(volume.grid)
    if np.prod(grid.size_ijk, dtype=float) > MAX_WORKING_VOXELS:
        raise Refusal(f"{volume.name} spans far more than a body; check the voxel spacing in its header.")
    return threshold_on_grid(resample(volume.hu, volume.grid, grid, outside=AIR_HU), grid, volume.name)


def threshold_on_grid(hu: np.ndarray, grid: Grid, name: str) -> Thresholded:
    if min(grid.shape[1:]) > 32:
        spacing, body = grid.spacing_kji, body_mask(hu, grid.spacing_kji)
        air = body & (hu < air_threshold(hu, body))
        airways = airway_mask(hu, air, body, spacing)
        lungs = fill_lungs(hu, aerated_lungs(hu, air, body, airways, spacing), airways, spacing)
        if np.count_nonzero(lungs) * grid.voxel_ml >= MIN_LUNG_ML:
            return Thresholded(grid, hu, lungs, airways)
    raise Refusal(f"{name} has no lungs in view; this model needs a CT of the chest.")


def working_grid(grid: Grid) -> Grid:
    """Slices of about 2 mm that merge or split the scan's own, so that none is blurred with its neighbour."""
    thickness = grid.spacing_mm[2]
    thickness = thickness * np.floor(2.55 / thickness) if thickness <= 2.55 else thickness / np.ceil(thickness / 3.2)
    return straight_grid(grid, (PIXEL_MM, PIXEL_MM, thickness))


def to_scan_grid(lungs: np.ndarray, grid: Grid, volume: Volume) -> np.ndarray:
    """Interpolate each lung, and let the scan's own values place the edge within one working voxel."""
    labels = np.zeros(volume.hu.shape, np.uint8)
    for side in (1, 2):
        box = bounding_box(lungs == side, 1)
        if box is None:
            continue
        source, mask = grid.cropped(box), (lungs[box] == side).view(np.uint8)
        for slab, share in back_to_scan(mask, source, volume.grid, max(grid.spacing_mm)):
            inside = (share > 0.7) | ((share > 0.3) & (volume.hu[slab] < TISSUE_HU))
            labels[slab][inside & ((labels[slab] == 0) | (share > 0.5))] = side
    return labels
