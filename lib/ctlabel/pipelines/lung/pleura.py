"""Free air between a lung and the chest wall, which thresholding takes for lung."""

import numpy as np
from scipy import ndimage

from ctlabel.imaging.grid import bounding_box, grown, uncropped
from ctlabel.imaging.mask import EMPTY, Mask, separate, union
from ctlabel.imaging.morphology import dilate, opening
from ctlabel.pipelines.lung.classical import Thresholded

AIR_HU, MAX_AIR_HU = -1000, -950
AS_DARK_HU, DARKER_THAN_LUNG_HU = 18, 70
CORE_MM, RIM_MM = 3, 5
MIN_POCKET_ML = 15
MIN_WALL_SHARE = 0.3  # of a pocket's surface; emphysema is surrounded by lung


def free_air(scan: Thresholded) -> Mask:
    """Return the pockets along the wall that are as dark as the trachea and have no vessel. A large bulla is one."""
    box, spacing = bounding_box(scan.lungs > 0, 4), scan.grid.spacing_kji
    if box is None:
        return EMPTY
    hu, lungs, airway = scan.hu[box], scan.lungs[box] > 0, scan.hu[scan.airways]
    air_hu = np.clip(np.percentile(airway, 25), AIR_HU, MAX_AIR_HU) if airway.size else AIR_HU
    values = hu[::2, ::2, ::2][lungs[::2, ::2, ::2]]
    if np.count_nonzero(values < air_hu + AS_DARK_HU) * 8 * scan.grid.voxel_ml < MIN_POCKET_ML:
        return EMPTY
    dark, pockets = lungs & (ndimage.uniform_filter(hu, (1, 3, 3)) < air_hu + AS_DARK_HU), []
    for core in separate(opening(dark, CORE_MM, spacing)):
        if core.count * scan.grid.voxel_ml >= MIN_POCKET_ML:
            near = grown(core.box, 2 * RIM_MM / spacing, hu.shape)
            inside = core.within(near)
            wide = dilate(inside, RIM_MM, spacing)
            around = dilate(wide, RIM_MM / 2, spacing) & ~wide
            beside = hu[near][around & lungs[near]]
            is_distinct = not beside.size or np.median(beside) > air_hu + DARKER_THAN_LUNG_HU
            if is_distinct and np.mean(~lungs[near][around]) > MIN_WALL_SHARE:
                # The rim is blurred with the wall, or is as dark as the core.
                rim = dilate(~lungs[near], RIM_MM, spacing) | (hu[near] < air_hu + DARKER_THAN_LUNG_HU)
                pockets.append(Mask.of(wide & rim & lungs[near], uncropped(near, box)))
    return union(pockets)
