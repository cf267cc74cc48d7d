"""The centreline of a vessel mask."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import cKDTree
from skimage.morphology import skeletonize

from ctlabel.imaging.grid import bounding_box, grown
from ctlabel.imaging.mask import separate
from ctlabel.imaging.morphology import dilate

_REACH = 10  # in voxels: more than any vessel's radius


def centreline(mask: np.ndarray) -> np.ndarray:
    """Rows of [z, y, x]."""
    box = bounding_box(mask)
    if box is None:
        return np.zeros((0, 3), int)
    mask = mask[box]
    lines = skeletonize(mask).astype(bool)
    # Thinning erases a straight vessel of even width, which has no middle voxel. At twice the size it has one.
    for lost in separate(mask & ~dilate(lines, _REACH, 1.0)):
        near = grown(lost.box, _REACH, mask.shape)
        doubled = np.zeros(2 * np.array(mask[near].shape) + 1, bool)
        doubled[1::2, 1::2, 1::2] = mask[near]
        again = np.zeros_like(mask[near])
        again[
            tuple(np.minimum(np.argwhere(skeletonize(dilate(doubled, 1.8, 1.0))) // 2, np.array(again.shape) - 1).T)
        ] = True
        lines[near] |= again & mask[near] & ~dilate(lines[near], 1, 1.0) & dilate(lost.within(near), _REACH, 1.0)
    return np.argwhere(lines) + [part.start for part in box]


def centreline_length_mm(mask: np.ndarray, spacing_mm: np.ndarray) -> float:
    """Each voxel is first averaged with its neighbours, as a staircase is longer than the curve that it follows."""
    voxels = centreline(mask)
    if len(voxels) < 2:
        return 0.0
    pairs = cKDTree(voxels).query_pairs(1.8, output_type="ndarray")
    steps = np.linalg.norm((voxels[pairs[:, 0]] - voxels[pairs[:, 1]]) * spacing_mm, axis=1)
    tree = minimum_spanning_tree(sparse.coo_matrix((steps, tuple(pairs.T)), shape=(len(voxels),) * 2)).tocoo()
    linked = ((tree + tree.T + sparse.eye(len(voxels))) > 0).astype(float)
    points = linked @ (voxels * spacing_mm) / np.asarray(linked.sum(axis=1))
    return float(np.linalg.norm(points[tree.row] - points[tree.col], axis=1).sum())
