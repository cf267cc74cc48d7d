"""Checking a scan's anatomy against its header, and against what the models were made for.

Each check needs the whole width of a body in view, and says nothing where the evidence is weak.
"""

import numpy as np
from scipy import ndimage

from ctlabel.imaging.grid import Grid, bounding_box
from ctlabel.imaging.morphology import dilate, largest_component, opening

SAMPLES_ACROSS, MAX_SLICES = 110, 48
ADULT_WIDTH_MM, MIN_WIDTH_MM = 320, 200
BONE_HU, AIR_HU = 250, -500
_CONTRADICTED = (
    "The anatomy contradicts the header's orientation: {}. Right and left may be swapped; correct the header."
)


def anatomy_notes(hu: np.ndarray, grid: Grid) -> list[str]:
    """Say what is odd about an upright scan."""
    step = max(max(hu.shape[1:]) // SAMPLES_ACROSS, 1)
    steps = np.array([max(len(hu) // MAX_SLICES, 1), step, step])
    coarse, spacing = hu[:: steps[0], ::step, ::step], grid.spacing_kji * steps
    tissue = largest_component(ndimage.binary_opening(coarse > AIR_HU, np.ones((1, 2, 2))))
    box = bounding_box(tissue)
    if box is None or len(coarse) < 8 or not _is_whole_body(tissue):
        return []
    coarse, tissue = coarse[box], tissue[box]
    depth_mm, width_mm = (np.median(tissue.any(axis=axis).sum(axis=1)) * spacing[3 - axis] for axis in (2, 1))
    notes = []
    if max(depth_mm, width_mm) < MIN_WIDTH_MM:
        notes.append(
            f"The body is only {max(depth_mm, width_mm):.0f} mm wide: a small child, or a wrong voxel spacing in the "
            "header. The models were made for adults, so check this result closely."
        )
    lungs = ndimage.binary_fill_holes(tissue, np.ones((1, 3, 3), bool).repeat(3, 0) * [[[0]], [[1]], [[0]]])
    lungs &= coarse < AIR_HU
    spacing = spacing * ADULT_WIDTH_MM / max(depth_mm, width_mm)
    if depth_mm > 1.15 * width_mm:
        notes.append(_CONTRADICTED.format("the body is deeper than it is wide"))
    elif _share_of_bone_in_front(coarse, tissue, spacing) > 0.58:
        notes.append(_CONTRADICTED.format("the spine lies in front"))
    elif fault := _fault_of_lungs(lungs, spacing):
        notes.append(fault)
    return notes


def _is_whole_body(tissue: np.ndarray) -> bool:
    rim = np.concatenate([tissue[:, 0], tissue[:, -1], tissue[:, :, 0], tissue[:, :, -1]], axis=1)
    return bool(rim.mean() < 0.15 and tissue.mean() > 0.03)


def _share_of_bone_in_front(hu: np.ndarray, tissue: np.ndarray, spacing_mm: np.ndarray) -> float:
    """Look at the middle strip of each slice. Wide pools of contrast are not counted."""
    columns = tissue.sum(axis=(0, 1))
    strip = np.abs(np.arange(len(columns)) - np.average(np.arange(len(columns)), weights=columns)) * spacing_mm[2] < 35
    bright, in_plane = hu[..., strip] > BONE_HU, (np.inf, *spacing_mm[1:])
    bone = (bright & ~dilate(opening(bright, 9, in_plane), 5, in_plane)).sum(axis=2)
    rows = tissue[..., strip].any(axis=2)
    middle = (rows.argmax(axis=1) + rows.shape[1] - rows[:, ::-1].argmax(axis=1)) / 2
    front, total = (bone * (np.arange(rows.shape[1]) < middle[:, None])).sum(axis=1), bone.sum(axis=1)
    return float(np.median(front[total > 5] / total[total > 5])) if np.mean(total > 5) > 0.5 else 0


def _fault_of_lungs(air: np.ndarray, spacing_mm: np.ndarray) -> str:
    """The apices lie close together and the bases far apart, and the heart takes the front of the left base."""
    lungs = ndimage.binary_opening(air, np.ones((1, 3, 3)))
    areas = lungs.sum(axis=(1, 2))
    levels = np.flatnonzero(areas > 0.25 * areas.max())
    if len(levels) * spacing_mm[0] < 120 or areas.max() * spacing_mm[1:].prod() < 9000:
        return ""
    lower, upper = lungs[levels[: len(levels) // 4]], lungs[levels[-(len(levels) // 4) :]]
    if np.nonzero(upper)[2].std() > 1.15 * np.nonzero(lower)[2].std():
        return _CONTRADICTED.format("the lungs are upside down")
    _, y, x = np.nonzero(lungs[levels[len(levels) // 5 : len(levels) // 2]])
    middle = np.nonzero(upper)[2].mean()
    beside_heart = x[(y < np.median(y)) & (np.abs(x - middle) * spacing_mm[2] < 85)]
    if np.count_nonzero(beside_heart > middle) > 2 * np.count_nonzero(beside_heart < middle):
        return (
            "The heart seems to lie on the right. Unless disease or situs inversus explains that, the header's "
            "orientation is mirrored, and right and left are swapped."
        )
    return ""
