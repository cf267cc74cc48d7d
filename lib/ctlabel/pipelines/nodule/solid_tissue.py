"""Solid tissue inside the lungs that is thicker than any vessel. The lungs' mask takes in most of a tumour."""

from collections.abc import Sequence

import numpy as np

from ctlabel.imaging.grid import bounding_box, grown
from ctlabel.imaging.hounsfield import AIR_HU
from ctlabel.imaging.mask import Mask, union
from ctlabel.imaging.morphology import closing, connected_to, dilate, opening
from ctlabel.imaging.resampling import resample, straight_grid
from ctlabel.imaging.volume import Volume
from ctlabel.networks.tiles import back_to_scan

SPACING_MM = 2.0
SOLID_HU, EDGE_HU = -250, -600
CORE_RADIUS_MM, MIN_CORE_ML = 6, 5.0
ORGAN_WALL_MM = 3
RIM_MM, CAVITY_MM = 7, 5  # how far the outline reaches past the core, and the gaps that it closes


def solid_tissue(volume: Volume, lungs: np.ndarray, organs: Sequence[np.ndarray] = ()) -> list[Mask]:
    """Outline each mass, as far as it lies inside `lungs`. Consolidation looks the same, and is found too.

    `organs` are no mass, although the lungs' mask may take them in, as it does an aorta without contrast.
    """
    box = bounding_box(lungs)
    if box is None:
        return []
    source = volume.grid.cropped(box)
    grid = straight_grid(source, SPACING_MM)
    hu = resample(volume.hu[box], source, grid, outside=AIR_HU)
    inside = resample(lungs[box].view(np.uint8), source, grid, above=0.5)
    for organ in organs:
        inside &= ~dilate(resample(organ[box].view(np.uint8), source, grid, above=0.5), ORGAN_WALL_MM, SPACING_MM)
    cores, outlines = Mask.of(opening(inside & (hu > SOLID_HU), CORE_RADIUS_MM, SPACING_MM)).pieces(), []
    for core in cores:
        if core.count * grid.voxel_ml >= MIN_CORE_ML:
            around = grown(core.box, RIM_MM / SPACING_MM + 1, grid.shape)
            seeds = core.within(around)
            rim = dilate(seeds, RIM_MM, SPACING_MM) & inside[around] & (hu[around] > EDGE_HU)
            outline = closing(connected_to(opening(rim, SPACING_MM, SPACING_MM) | seeds, seeds), CAVITY_MM, SPACING_MM)
            slabs = back_to_scan(outline.astype(np.float32), grid.cropped(around), volume.grid)
            outlines += [Mask.of(share > 0.5, slab) for slab, share in slabs]
    return [mass for mass in union(outlines).pieces() if mass.count * volume.grid.voxel_ml >= MIN_CORE_ML]
