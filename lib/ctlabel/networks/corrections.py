"""Weighing the places that an annotator corrected, so that a large correction does not drown a small one."""

import numpy as np
from scipy import ndimage

MIN_CORRECTION_VOXELS = 8
MAX_EMPHASIS = 12.0


def emphasis_of(added: np.ndarray, removed: np.ndarray) -> np.ndarray:
    """Return a weight for each corrected voxel, and 0 for the others.

    Each connected correction counts by the square root of its size, so a voxel of the largest has the weight 1, and
    one of a smaller correction more. Specks count like the largest.
    """
    pieces = []
    for corrected in (added, removed):
        parts, _ = ndimage.label(corrected)
        pieces.append((corrected, np.bincount(parts[corrected])[parts[corrected]]))
    largest = max(sizes.max(initial=1) for _, sizes in pieces)
    emphasis = np.zeros(added.shape, np.float32)
    for corrected, sizes in pieces:
        emphasis[corrected] = np.where(
            sizes < MIN_CORRECTION_VOXELS, 1, np.minimum(np.sqrt(largest / sizes), MAX_EMPHASIS)
        )
    return emphasis
