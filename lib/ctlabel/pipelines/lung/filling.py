"""Putting back what thresholding takes out of a lung: vessels, nodules, and nodules against the chest wall."""

import cv2
import numpy as np
from scipy import ndimage

from ctlabel.imaging.grid import bounding_box, grown
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.morphology import closing, components, dilate, fill_holes, opening
from ctlabel.parallel import side_by_side

VESSEL_MM = 6.5  # closes over segmental vessels, but not over the hilum
WALL_NODULE_MM = 22.0
MIN_DENT_RADIUS_MM = 2.6
MAX_DENT_ML = 25  # a sphere of 36 mm
MIN_LUNG_CONTACT = 0.55  # half a ball has two thirds of its surface in the lung; a rib's bulge has about half
HILUM_MM = 10
BONE_HU = 250


def fill_lungs(hu: np.ndarray, sides: np.ndarray, airways: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Return the label map with each lung's vessels and nodules added. Where both claim a voxel, the right has it."""

    def filled_lung(side: int) -> Mask:
        box = bounding_box(sides == side, 3)
        if box is None:
            return EMPTY
        aerated = sides[box] == side
        lung = fill_holes(closing(aerated, VESSEL_MM, spacing_mm))
        lung |= _wall_nodules(hu[box], aerated, dilate(airways[box], HILUM_MM, spacing_mm), spacing_mm)
        return Mask.of(lung & ~airways[box], box)

    filled = sides.copy()
    for side, lung in enumerate(side_by_side(filled_lung, (1, 2)), 1):
        filled[lung.box][lung.voxels & (filled[lung.box] == 0)] = side
    return filled


def _wall_nodules(hu: np.ndarray, lung: np.ndarray, hilum: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Dents in the lung's surface that are small, deep, not bone and away from the hilum."""
    dents = closing(lung, WALL_NODULE_MM, spacing_mm) & ~lung
    parts, sizes = components(opening(dents, MIN_DENT_RADIUS_MM, spacing_mm))
    nodules = np.zeros_like(lung)
    for part, tight in enumerate(ndimage.find_objects(parts), 1):
        if sizes[part] * np.prod(spacing_mm) / 1000 > MAX_DENT_ML:
            continue
        box = grown(tight, 3, lung.shape)
        dent = dilate(parts[box] == part, MIN_DENT_RADIUS_MM, spacing_mm) & dents[box]
        surface = dilate(dent, 1, 1) & ~dent
        in_lung = lung[box][surface].mean() >= MIN_LUNG_CONTACT
        if in_lung and not hilum[box][dent].any() and np.mean(hu[box][dent] > BONE_HU) < 0.3:
            nodules[box] |= _convex_in_slices(dent | surface)
    return nodules


def _convex_in_slices(mask: np.ndarray) -> np.ndarray:
    """A ball rolled over a dent sinks into it; the chest wall runs straight across."""
    hulls = np.zeros(mask.shape, np.uint8)
    for k in np.flatnonzero(mask.any(axis=(1, 2))):
        cv2.fillConvexPoly(hulls[k], cv2.convexHull(cv2.findNonZero(mask[k].view(np.uint8))), 1)
    return hulls.view(bool)
