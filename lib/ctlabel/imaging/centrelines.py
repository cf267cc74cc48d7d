"""The centreline of a vessel mask."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import cKDTree
from skimage.morphology import skeletonize

from ctlabel.imaging.grid import bounding_box


def centreline(mask: np.ndarray) -> np.ndarray:
    """Rows of [z, y, x]."""
    box = bounding_box(mask)
    return np.zeros((0, 3), int) if box is None else np.argwhere(skeletonize(mask[box])) + [s.start for s in box]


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
