"""Measurements of a mask in mm, mL and HU."""

from typing import Any

import cv2
import numpy as np

from ctlabel.imaging.grid import Grid
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.resampling import resample, straight_grid
from ctlabel.imaging.volume import Volume

MIN_UPRIGHT_COSINE = 0.995
CUT_FACE_MM2 = 500
# In half pixels. A diameter ends halfway between the last voxel inside and the first outside.
_SIDES = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)], np.int32)


def measure(mask: Mask, volume: Volume) -> dict[str, Any]:
    """Volume, mean value and centre. `centre_ijk` is on the input's own grid, as viewers count voxels."""
    profiles = [mask.voxels.sum(axis=axes) for axes in ((0, 1), (0, 2), (1, 2))]
    centre = [np.average(np.arange(s.start, s.stop), weights=p) for s, p in zip(mask.box[::-1], profiles, strict=True)]
    centre_lps = volume.grid.to_lps(centre)
    return {
        "volume_ml": round(mask.count * volume.grid.voxel_ml, 3),
        "mean_hu": round(float(volume.hu[mask.box].mean(where=mask.voxels)), 1),
        "centre_lps_mm": centre_lps.round(1).tolist(),
        "centre_ijk": volume.stored_grid.to_index(centre_lps).round().astype(int).tolist(),
    }


def is_cut(mask: Mask, grid: Grid) -> bool:
    """Whether the edge of the scan runs through the organ."""
    face_mm2 = grid.voxel_ml * 1000 / grid.spacing_kji
    return any(
        np.count_nonzero(mask.voxels.take(end, axis)) * face_mm2[axis] > CUT_FACE_MM2
        for axis, part in enumerate(mask.box if mask else ())
        for end, touches in ((0, part.start == 0), (-1, part.stop == grid.shape[axis]))
        if touches
    )


def measure_lesion(mask: Mask, volume: Volume) -> dict[str, Any]:
    voxels, grid = mask.voxels, volume.grid
    if grid.axes[2, 2] < MIN_UPRIGHT_COSINE:  # its own slices are not axial
        source = grid.cropped(mask.box)
        straight = straight_grid(source, min(grid.spacing_mm))
        if (turned := resample(voxels, source, straight, above=0.5)).any():
            voxels, grid = turned, straight
    long_mm, short_mm = axial_diameters_mm(voxels, grid.spacing_kji)
    return {**measure(mask, volume), "long_axis_mm": round(long_mm, 1), "short_axis_mm": round(short_mm, 1)}


def axial_diameters_mm(voxels: np.ndarray, spacing_mm: np.ndarray) -> tuple[float, float]:
    """The longest diameter in any axial slice, and the width across it in that slice."""
    best = (0.0, 0.0)
    for plane in voxels[voxels.any(axis=(1, 2))]:
        corners = cv2.convexHull(cv2.findNonZero(plane.astype(np.uint8)))[:, :, ::-1]
        hull = cv2.convexHull((2 * corners + _SIDES).reshape(-1, 2))[:, 0] * spacing_mm[1:] / 2
        chords = (hull[:, None] - hull).reshape(-1, 2)
        longest = chords[np.linalg.norm(chords, axis=1).argmax()]
        length = float(np.linalg.norm(longest))
        best = max(best, (length, float(np.ptp(hull @ [-longest[1], longest[0]])) / length))
    return best
