"""Landmarks in correspondence from a heart mask, and a mask from landmarks. Points are (x, y, z) in LPS mm."""

from functools import cache

import numpy as np
from scipy import linalg, ndimage
from scipy.spatial import ConvexHull, cKDTree

from ctlabel.errors import Refusal
from ctlabel.imaging.grid import Grid, bounding_box
from ctlabel.imaging.morphology import closing, largest_component
from ctlabel.imaging.resampling import resample, straight_grid

COUNT = 400
VOXEL_MM = 2.0
NOTCH_MM = 14  # closing by this takes in the aortic root, so that every ray leaves the heart once
MIN_HEART_ML, MAX_HEART_ML = 50, 3000


@cache
def directions() -> np.ndarray:
    """Evenly spread over the sphere."""
    heights, angles = 1 - (2 * np.arange(COUNT) + 1) / COUNT, np.pi * (3 - np.sqrt(5)) * np.arange(COUNT)
    return np.column_stack(
        [np.sqrt(1 - heights**2) * np.cos(angles), np.sqrt(1 - heights**2) * np.sin(angles), heights]
    )


@cache
def neighbours() -> np.ndarray:
    """[landmark, 7]: itself and the six nearest."""
    return cKDTree(directions()).query(directions(), 7)[1]


@cache
def _triangles() -> np.ndarray:
    faces = ConvexHull(directions()).simplices
    return np.where((np.linalg.det(directions()[faces]) > 0)[:, None], faces, faces[:, ::-1])


def normals_of(points: np.ndarray) -> np.ndarray:
    a, b, c = points[_triangles().T]
    normals = np.zeros_like(points)
    np.add.at(normals, _triangles(), np.cross(b - a, c - a)[:, None])
    normals = normals[neighbours()].mean(axis=1)
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)


def landmarks_of(mask: np.ndarray, grid: Grid) -> np.ndarray:
    """Where fixed rays leave the heart. They are cast as if it were round, so that they follow its long axis."""
    box, volume_ml = bounding_box(mask), np.count_nonzero(mask) * grid.voxel_ml
    if box is None or not MIN_HEART_ML < volume_ml < MAX_HEART_ML:
        raise Refusal(f"its heart label of {volume_ml:.0f} mL cannot be a whole heart.")
    if max(map(np.count_nonzero, mask[[0, -1]])) > 0.5 * mask[box].sum(axis=(1, 2)).max():
        raise Refusal("the scan cuts through its heart, and a shape model needs a whole one.")
    source = grid.cropped(box)
    coarse = straight_grid(source, VOXEL_MM)
    solid = closing(largest_component(resample(mask[box], source, coarse, above=0.5)), NOTCH_MM, VOXEL_MM)
    inside = coarse.to_lps(np.argwhere(solid)[:, ::-1])
    rays, lengths = directions() @ linalg.sqrtm(np.cov(inside.T)).real, np.arange(0.005, 4, 0.01)
    along = inside.mean(axis=0) + rays[:, None] * lengths[:, None]
    values = ndimage.map_coordinates(
        np.float32(solid), coarse.to_index(along)[..., ::-1].T, order=1, mode="grid-constant"
    )
    return inside.mean(axis=0) + rays * (0.01 * values.sum(axis=0))[:, None]


def mask_of(points: np.ndarray, grid: Grid) -> np.ndarray:
    """On `grid`: the voxels nearer to the centre than the surface is in their direction."""
    centre, box = points.mean(axis=0), grid.box_around(points, margin_mm=3)
    coarse = straight_grid(grid.cropped(box), 1.25 * VOXEL_MM)
    offsets = coarse.to_lps(np.indices(coarse.shape).reshape(3, -1).T[:, ::-1]) - centre
    radii, distances = np.linalg.norm(points - centre, axis=1), np.linalg.norm(offsets, axis=1) + 1e-6
    angles, nearest = cKDTree((points - centre) / radii[:, None]).query(offsets / distances[:, None], 5)
    shares = np.exp(-((angles / 0.12) ** 2)) + 1e-12
    depth = ((shares * radii[nearest]).sum(axis=1) / shares.sum(axis=1) - distances).reshape(coarse.shape)
    mask = np.zeros(grid.shape, bool)
    mask[box] = resample(depth, coarse, grid.cropped(box), outside=-1, above=0)
    return mask
