"""Binary morphology with radii in mm, on arrays whose spacing differs by axis."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ctlabel.imaging.grid import bounding_box

_LEVELS = 126  # two squared distances of at most this, plus one, still fit a byte


def dilate(mask: np.ndarray, radius_mm: float, spacing_mm: ArrayLike) -> np.ndarray:
    """Dilation by a ball: a squared distance transform, cut off at the radius so that it runs on bytes."""
    far = np.uint8(_LEVELS + 1)
    distance = (~mask).view(np.uint8) * far
    for axis, spacing in enumerate(np.broadcast_to(spacing_mm, mask.ndim)):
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


def components(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Face-connected parts and the voxel count of each; the count of 0, the background, is 0."""
    parts, count = ndimage.label(mask)
    return parts, np.bincount(parts[mask], minlength=count + 1)


def largest_component(mask: np.ndarray) -> np.ndarray:
    parts, sizes = components(mask)
    return (parts == sizes.argmax()) & mask


def connected_to(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    parts, count = ndimage.label(mask)
    touched = np.unique(parts[seeds & mask])
    return parts == touched[0] if len(touched) == 1 else np.isin(np.arange(count + 1), touched)[parts]


def fill_holes(mask: np.ndarray) -> np.ndarray:
    """Add what cannot be reached from the array's edge."""
    edge = np.ones(mask.shape, bool)
    edge[(slice(1, -1),) * mask.ndim] = False
    return ~connected_to(~mask, edge)
