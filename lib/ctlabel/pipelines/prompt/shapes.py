"""Outlines in one slice as signed distances, in which form they can be stretched and averaged.

A field is [row, column] and positive inside. `Edges` are [[top, left], [bottom, right]], as the indices of the
outermost pixels.
"""

import cv2
import numpy as np

Edges = np.ndarray


def signed_distance(inside: np.ndarray) -> np.ndarray:
    """Return each pixel's distance from the outline, in pixels. Past the array everything is outside."""
    padded = np.pad(inside, 1)
    depth, gap = (cv2.distanceTransform(side.view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1] for side in (padded, ~padded))
    return np.where(inside, depth - np.float32(0.5), np.float32(0.5) - np.minimum(gap, sum(inside.shape)))


def edges_of(inside: np.ndarray) -> Edges:
    return np.array([np.flatnonzero(inside.any(axis=axis))[[0, -1]] for axis in (1, 0)], float).T


def ellipse_in(edges: Edges, shape: tuple[int, ...]) -> np.ndarray:
    centre, radii = edges.mean(axis=0), (edges[1] - edges[0] + 1) / 2
    rows, columns = np.indices(shape, sparse=True)
    return ((rows - centre[0]) / radii[0]) ** 2 + ((columns - centre[1]) / radii[1]) ** 2 <= 1


def stretched(field: np.ndarray, source: Edges, target: Edges) -> np.ndarray:
    """Move and scale a field so that what lay in `source` lies in `target`."""
    scale = (source[1] - source[0] + 1) / np.maximum(target[1] - target[0] + 1, 0.5)
    shift = source.mean(axis=0) - scale * target.mean(axis=0)
    matrix = np.array([[scale[1], 0, shift[1]], [0, scale[0], shift[0]]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    moved = cv2.warpAffine(field, matrix, field.shape[::-1], flags=flags, borderValue=-float(sum(field.shape)))
    return moved / np.float32(scale.mean())
