"""Where to look for nodes. Arrays are [z, y, x] at about 1 mm.

In `lungs`, 1 is right and 2 is left. In `organs`, the values are heart, aorta, trachea and oesophagus.
"""

import cv2
import numpy as np
from scipy import ndimage

from ctlabel.imaging.grid import bounding_box
from ctlabel.imaging.morphology import dilate, erode, largest_component, opening

HEART, AORTA, TRACHEA, ESOPHAGUS = 1, 2, 3, 4
BONE_HU = 150
HALF_WIDTH_MM = 62
AROUND_TRACHEA_MM = 36  # near the lungs' apices, the mediastinum lies in front of them
INLET_MM = 22  # and in this much of their top, the neck does
PAST_SPINE_FRONT_MM = 12
BULGE_MM = 8
CHEST_WALL_MM, MANUBRIUM_MM = 7, 35  # below its top part, the sternum can lie inside the hull of the lungs


def search_region(hu: np.ndarray, lungs: np.ndarray, organs: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Between the lungs and above the diaphragm, less the spine and the organs."""
    region = _between_lungs(lungs, organs, spacing_mm) & (organs == 0) & ~_under_diaphragm(lungs, organs)
    if box := bounding_box(region, (BULGE_MM + 1) / spacing_mm):
        # A lung mask takes in what dents it, and a node can.
        no_lung = lungs[box] == 0
        region[box] &= no_lung | (opening(hu[box] > -150, 3.5, spacing_mm) & dilate(no_lung, BULGE_MM, spacing_mm))
    return region & ~_spine_and_behind(hu, organs, spacing_mm)


def _between_lungs(lungs: np.ndarray, organs: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    hulls = np.zeros(lungs.shape, np.uint8)
    levels = np.flatnonzero(lungs.any(axis=(1, 2)))
    inlet = levels[-1] - INLET_MM / spacing_mm[0] if levels.size and levels[-1] < len(lungs) - 1 else len(lungs)
    for k in levels:
        held = ((lungs[k] > 0) | (organs[k] > 0)).view(np.uint8)
        outlines, _ = cv2.findContours(held, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        hull = cv2.convexHull(np.concatenate(outlines))
        cv2.fillConvexPoly(hulls[k], hull, 1)
        if k < inlet - MANUBRIUM_MM / spacing_mm[0]:
            cv2.polylines(hulls[k], [hull], True, 0, round(2 * CHEST_WALL_MM / spacing_mm[2]))
        if k < inlet and (windpipe := cv2.moments((organs[k] == TRACHEA).view(np.uint8)))["m00"]:
            centre = (round(windpipe["m10"] / windpipe["m00"]), round(windpipe["m01"] / windpipe["m00"]))
            cv2.circle(hulls[k], centre, round(AROUND_TRACHEA_MM / spacing_mm[2]), 1, -1)
    across = (np.arange(lungs.shape[2]) - midline_of(organs)) * spacing_mm[2]
    return hulls.view(bool) & (np.abs(across) < HALF_WIDTH_MM)


def midline_of(organs: np.ndarray) -> float:
    columns = (organs > HEART).sum(axis=(0, 1))
    return float(np.average(np.arange(len(columns)), weights=columns + 1e-9))


def _under_diaphragm(lungs: np.ndarray, organs: np.ndarray) -> np.ndarray:
    """Beneath the lowest lung or heart of its column, from the middle of the heart down; and all below the heart."""
    heights = np.flatnonzero((organs == HEART).any(axis=(1, 2)))
    if not heights.size:
        return np.zeros(lungs.shape, bool)
    chest, levels = (lungs > 0) | (organs == HEART), np.arange(len(lungs))[:, None, None]
    return (levels < np.minimum(chest.argmax(axis=0), heights.mean())) | (levels < heights[0])


def _spine_and_behind(hu: np.ndarray, organs: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Contrast is as bright as bone, so only what lies behind the trachea and the oesophagus counts."""
    rows, front_organs = np.arange(hu.shape[1]), (organs >= TRACHEA).any(axis=2)
    seen = np.flatnonzero(front_organs.any(axis=1))
    last_row = (front_organs * rows).max(axis=1)
    limit = np.interp(np.arange(len(hu)), seen, last_row[seen]) if seen.size else np.full(len(hu), len(rows) / 2)
    across = np.abs(np.arange(hu.shape[2]) - midline_of(organs)) * spacing_mm[2]
    bone = (hu > BONE_HU) & (rows > limit[:, None] - 3 / spacing_mm[1])[:, :, None] & (across < 42)
    bone &= ~dilate(organs > 0, 3, spacing_mm)
    # Closing along z bridges the discs.
    disc, along_z = 2 * round(6 / spacing_mm[0]) + 1, (1, np.inf, np.inf)
    spine = largest_component(erode(dilate(bone, disc // 2, along_z), disc // 2, along_z))
    front = np.where(spine.any(axis=(1, 2)), spine.any(axis=2).argmax(axis=1), len(rows))
    front = ndimage.median_filter(front, 3 * disc, mode="nearest")
    behind = (rows > front[:, None] + PAST_SPINE_FRONT_MM / spacing_mm[1])[:, :, None]
    for row in rows[1:]:
        spine[:, row] |= spine[:, row - 1]
    return dilate(spine, 2, spacing_mm) | behind
