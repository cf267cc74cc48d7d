"""The trachea and the large bronchi."""

import cv2
import numpy as np
from scipy import ndimage

from ctlabel.imaging.grid import bounding_box
from ctlabel.imaging.morphology import components, connected_to, dilate, erode
from ctlabel.parallel import side_by_side

TRACHEA_AREA_MM2 = (30, 900)
MIDLINE_REACH_MM = 45
MIN_TRACHEA_LENGTH_MM = 10
MAIN_BRONCHI_ML = 6  # a tree that adds less to the trachea has stopped short
MAX_TREE_ML = 130  # a larger "tree" has leaked into the lung
MAX_GROWTH = 1.35  # so has one that grows by more than this from one threshold to the next
TREE_REACH_MM = (250, 55, 70)  # around the trachea, in z, y and x
LUMEN_THRESHOLDS_HU = (-970, -940, -905, -860, -800, -720)


def airway_mask(hu: np.ndarray, air: np.ndarray, body: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Grown from the trachea at rising thresholds, up to the last one before the lumen leaks into the lung."""
    trachea = _trachea(hu, air, body, spacing_mm)
    box = bounding_box(trachea, np.array(TREE_REACH_MM) / spacing_mm)
    if box is None:
        return trachea
    values, seed = np.where(air[box], hu[box], 0), trachea[box]
    voxel_ml = float(np.prod(spacing_mm)) / 1000
    tree = seed
    # Emphysema is as dark as the lumen, so a leak at the first threshold is cut at ever wider necks.
    for neck_mm in (1.6, 2.6, 4.0):
        grown = _grow(values, seed, neck_mm, spacing_mm, voxel_ml)
        tree = max(tree, grown, key=np.count_nonzero)
        if (np.count_nonzero(tree) - np.count_nonzero(seed)) * voxel_ml > MAIN_BRONCHI_ML:
            break
    airways = np.zeros_like(air)
    airways[box] = dilate(tree, 2.6, spacing_mm) & air[box]
    return airways


def _grow(hu: np.ndarray, seed: np.ndarray, neck_mm: float, spacing_mm: np.ndarray, voxel_ml: float) -> np.ndarray:
    tree, previous_ml = seed, 0.0

    def lumen_under(threshold: int) -> np.ndarray:
        return dilate(connected_to(erode(hu < threshold, neck_mm, spacing_mm), seed), neck_mm, spacing_mm)

    for lumen in side_by_side(lumen_under, LUMEN_THRESHOLDS_HU):
        volume_ml = np.count_nonzero(lumen) * voxel_ml
        settled = previous_ml > 0.5 * np.count_nonzero(seed) * voxel_ml
        if volume_ml > MAX_TREE_ML or (settled and volume_ml > MAX_GROWTH * previous_ml + 15):
            break
        tree, previous_ml = seed | lumen, volume_ml
    return tree


def _trachea(hu: np.ndarray, air: np.ndarray, body: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """The largest stack of small, dark, round sections near the midline."""
    pixel_mm2 = spacing_mm[1] * spacing_mm[2]
    sections = np.zeros_like(air)
    dark = air & (hu < -700)
    for k in np.flatnonzero(dark.any(axis=(1, 2))):
        _, parts, stats, centres = cv2.connectedComponentsWithStats(dark[k].view(np.uint8), connectivity=4)
        width, height, area = stats[:, 2], stats[:, 3], stats[:, 4]
        midline = np.average(np.arange(body.shape[2]), weights=body[k].sum(axis=0))
        keep = (
            (area * pixel_mm2 > TRACHEA_AREA_MM2[0])
            & (area * pixel_mm2 < TRACHEA_AREA_MM2[1])
            & (area > 0.3 * np.maximum(width, height) ** 2)
            & (np.abs(centres[:, 0] - midline) * spacing_mm[2] < MIDLINE_REACH_MM)
        )
        keep[0] = False
        sections[k] = keep.take(parts) if keep.any() else False
    parts, sizes = components(sections)
    boxes = ndimage.find_objects(parts)
    lung_height = np.average(np.arange(len(air)), weights=air.sum(axis=(1, 2)) + 1e-6)
    for part in np.argsort(sizes)[:0:-1][:6]:
        box = boxes[part - 1]
        long_enough = (box[0].stop - box[0].start) * spacing_mm[0] >= MIN_TRACHEA_LENGTH_MM
        # Bowel gas lies below the lungs, and the tip of a lung is less dark than the lumen.
        if long_enough and box[0].stop > lung_height and np.percentile(hu[box][parts[box] == part], 25) < -900:
            return parts == part
    return np.zeros_like(air)
