"""Binary morphology with radii in mm, on arrays whose spacing differs by axis."""

import cc3d
import numpy as np
from numpy.typing import ArrayLike

from ctlabel.imaging.grid import Box, bounding_box

_LEVELS = 126  # two squared distances of at most this, plus one, still fit a byte


def dilate(mask: np.ndarray, radius_mm: float, spacing_mm: ArrayLike) -> np.ndarray:
    """Dilation by a ball: a squared distance transform, cut off at the radius so that it runs on bytes."""
    spacing = np.broadcast_to(spacing_mm, mask.ndim)
    dilated = np.zeros(mask.shape, bool)
    if box := _part_to_work_on(mask, radius_mm / spacing):
        dilated[box] = _dilate(mask[box], radius_mm, spacing)
    return dilated


def _part_to_work_on(mask: np.ndarray, margin: ArrayLike = 0) -> Box | None:
    """Return the box around a 3D mask, or None if it is empty. A single slice is small, and is taken whole."""
    return bounding_box(mask, margin) if mask.ndim == 3 else (slice(None),)


def _dilate(mask: np.ndarray, radius_mm: float, spacing_mm: np.ndarray) -> np.ndarray:
    far = np.uint8(_LEVELS + 1)
    distance = (~mask).view(np.uint8) * far
    for axis, spacing in enumerate(spacing_mm):
        source, distance = distance, distance.copy()
        before = (slice(None),) * axis
        for shift in range(1, min(int(radius_mm / spacing + 1e-6), mask.shape[axis] - 1) + 1):
            moved = source + np.uint8(round(_LEVELS * (shift * spacing / radius_mm) ** 2))
            low, high = (*before, slice(None, -shift)), (*before, slice(shift, None))
            np.minimum(distance[low], moved[high], out=distance[low])
            np.minimum(distance[high], moved[low], out=distance[high])
    return distance < far


def erode(mask: np.ndarray, radius_mm: float, spacing_mm: ArrayLike) -> np.ndarray:
    """The array's edge does not erode, so an organ that the scan cuts keeps its cut face."""
    return ~dilate(~mask, radius_mm, spacing_mm)


def opening(mask: np.ndarray, radius_mm: float, spacing_mm: ArrayLike) -> np.ndarray:
    return dilate(erode(mask, radius_mm, spacing_mm), radius_mm, spacing_mm)


def closing(mask: np.ndarray, radius_mm: float, spacing_mm: ArrayLike) -> np.ndarray:
    closed = np.zeros_like(mask)
    box = bounding_box(mask)
    if box is not None:
        margins = [int(radius_mm / spacing) + 1 for spacing in np.broadcast_to(spacing_mm, 3)]
        padded = np.pad(mask[box], [(m, m) for m in margins])
        inner = tuple(slice(m, -m) for m in margins)
        closed[box] = erode(dilate(padded, radius_mm, spacing_mm), radius_mm, spacing_mm)[inner]
    return closed


def label_parts(mask: np.ndarray, *, by_corners: bool = False) -> tuple[np.ndarray, int]:
    """Number the parts whose voxels share a face, or at least a corner, and count them. The background is 0."""
    if not mask.size:
        return np.zeros(mask.shape, np.uint32), 0
    voxels = np.ascontiguousarray(mask, bool)
    return cc3d.connected_components(voxels, connectivity=26 if by_corners else 6, return_N=True, out_dtype=np.uint32)


def components(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the face-connected parts, and the voxel count of each. The count of 0, the background, is 0."""
    parts, count = label_parts(mask)
    # Counting the runs of equal numbers is quicker than counting the voxels.
    flat = parts.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]])[: flat.size])
    sizes = np.bincount(flat[starts], np.diff(starts, append=flat.size), count + 1).astype(int)
    sizes[0] = 0
    return parts, sizes


def largest_component(mask: np.ndarray) -> np.ndarray:
    parts, sizes = components(mask)
    return (parts == sizes.argmax()) & mask


def connected_to(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Return the parts of `mask` that hold a seed."""
    connected = np.zeros(mask.shape, bool)
    if box := _part_to_work_on(mask):
        parts, count = label_parts(mask[box])
        is_touched = np.zeros(count + 1, bool)
        is_touched[parts[(seeds & mask)[box]]] = True
        touched = np.flatnonzero(is_touched)
        connected[box] = parts == touched[0] if len(touched) == 1 else is_touched[parts]
    return connected


def fill_holes(mask: np.ndarray) -> np.ndarray:
    """Add what cannot be reached from the array's edge."""
    edge = np.ones(mask.shape, bool)
    edge[(slice(1, -1),) * mask.ndim] = False
    return ~connected_to(~mask, edge)
