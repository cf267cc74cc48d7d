"""Moving arrays between grids."""

from itertools import product

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike
from scipy import sparse

from ctlabel.imaging.grid import Grid


def straight_grid(grid: Grid, spacing_mm: ArrayLike) -> Grid:
    """A grid along the patient's own axes that covers `grid`."""
    corners = grid.to_lps(list(product(*((-0.5, n - 0.5) for n in grid.size_ijk))))
    low, high = corners.min(axis=0), corners.max(axis=0)
    spacing = np.broadcast_to(spacing_mm, 3).astype(float)
    size = np.maximum(np.round((high - low) / spacing), 1)
    return Grid.from_steps(size, np.diag(spacing), (low + high - (size - 1) * spacing) / 2)


def resample(array: np.ndarray, source: Grid, target: Grid, *, outside: float = 0) -> np.ndarray:
    """Linear interpolation as float32. Between parallel grids, shrinking averages the voxels that it merges."""
    if not np.allclose(source.axes, target.axes, atol=1e-4):
        return _through_itk(array, source, target, sitk.sitkLinear, outside, sitk.sitkFloat32)
    start = source.to_index(target.origin_lps_mm)[::-1]
    steps = target.spacing_kji / source.spacing_kji
    centres = [start[axis] + steps[axis] * np.arange(n) for axis, n in enumerate(target.shape)]
    along_z, along_y, along_x = (_weights(centres[axis], steps[axis], source.shape[axis]) for axis in range(3))
    rows = slice(along_y.indices.min(), along_y.indices.max() + 1)
    columns = slice(along_x.indices.min(), along_x.indices.max() + 1)
    along_y, along_x = along_y[:, rows], along_x[:, columns]
    result = np.empty(target.shape, np.float32)
    for k in range(len(result)):  # slice by slice, so that memory does not grow with the source
        entries = slice(along_z.indptr[k], along_z.indptr[k + 1])
        plane = sum(
            weight * array[index, rows, columns].astype(np.float32)
            for index, weight in zip(along_z.indices[entries], along_z.data[entries], strict=True)
        )
        result[k] = (along_x @ (along_y @ plane).T).T
    for axis, n in enumerate(source.shape):
        beyond = np.abs(centres[axis] - (n - 1) / 2) > n / 2 + 1e-3
        np.moveaxis(result, axis, 0)[beyond] = outside
    return result


def resample_labels(labels: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    """Nearest neighbour; 0 outside the source."""
    if source.matches(target):
        return labels
    if not np.allclose(source.axes, target.axes, atol=1e-4):
        return _through_itk(labels, source, target, sitk.sitkNearestNeighbor, 0, sitk.sitkUnknown).astype(labels.dtype)
    # Between parallel grids it is indexing, which needs no copy of the source. A tie goes to the later voxel.
    start, steps = source.to_index(target.origin_lps_mm)[::-1], target.spacing_kji / source.spacing_kji
    nearest = [np.floor(start[a] + steps[a] * np.arange(n) + 0.501).astype(int) for a, n in enumerate(target.shape)]
    inside = [np.flatnonzero((near >= 0) & (near < n)) for near, n in zip(nearest, source.shape, strict=True)]
    result = np.zeros(target.shape, labels.dtype)
    if all(axis.size for axis in inside):
        box = tuple(slice(axis[0], axis[-1] + 1) for axis in inside)
        result[box] = labels[np.ix_(*(near[part] for near, part in zip(nearest, box, strict=True)))]
    return result


def _weights(centres: np.ndarray, step: float, size: int) -> sparse.csr_matrix:
    """Each new voxel's overlap with the old ones. A voxel no wider than an old one gives linear interpolation."""
    width = max(step, 1.0)
    centres = np.clip(centres, 0, size - 1)[:, None]
    overlap = np.clip((width + 1) / 2 - np.abs(centres - np.arange(size)), 0, 1)
    overlap[overlap < 1e-4] = 0
    return sparse.csr_matrix((overlap / overlap.sum(axis=1, keepdims=True)).astype(np.float32))


def _through_itk(array: np.ndarray, source: Grid, target: Grid, method: int, outside: float, pixel: int) -> np.ndarray:
    geometry = (target.origin_lps_mm, target.spacing_mm, target.direction)
    image = sitk.Resample(source.image(array), target.size_ijk, sitk.Transform(), method, *geometry, outside, pixel)
    return sitk.GetArrayFromImage(image)
