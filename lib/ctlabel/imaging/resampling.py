"""Moving arrays between grids."""

from itertools import product

import cv2
import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike
from scipy import sparse

from ctlabel.imaging.grid import Grid
from ctlabel.parallel import in_parts, side_by_side

SLAB_VOXELS = 1_000_000


def straight_grid(grid: Grid, spacing_mm: ArrayLike) -> Grid:
    """A grid along the patient's own axes that covers `grid`."""
    corners = grid.to_lps(list(product(*((-0.5, n - 0.5) for n in grid.size_ijk))))
    low, high = corners.min(axis=0), corners.max(axis=0)
    spacing = np.broadcast_to(spacing_mm, 3).astype(float)
    size = np.maximum(np.round((high - low) / spacing), 1)
    return Grid.from_steps(size, np.diag(spacing), (low + high - (size - 1) * spacing) / 2)


def resample(
    array: np.ndarray, source: Grid, target: Grid, *, outside: float = 0, above: float | None = None
) -> np.ndarray:
    """Interpolate linearly, as float32. Between parallel grids, shrinking averages the voxels that it merges.

    With `above`, the result is the mask of the values that exceed it, which takes a quarter of the memory.
    """

    def finished(values: np.ndarray) -> np.ndarray:
        return values if above is None else values > above

    if not np.allclose(source.axes, target.axes, atol=1e-4):
        return finished(_through_itk(array, source, target, sitk.sitkLinear, outside, sitk.sitkFloat32))
    start = source.to_index(target.origin_lps_mm)[::-1]
    steps = target.spacing_kji / source.spacing_kji
    centres = [start[axis] + steps[axis] * np.arange(n) for axis, n in enumerate(target.shape)]
    along_z, along_y, along_x = (_weights(centres[axis], steps[axis], source.shape[axis]) for axis in range(3))
    rows = slice(along_y.indices.min(), along_y.indices.max() + 1)
    columns = slice(along_x.indices.min(), along_x.indices.max() + 1)
    along_y, along_x = along_y[:, rows], along_x[:, columns]
    result = np.empty(target.shape, np.float32 if above is None else bool)

    def fill(part: slice) -> None:
        mix = along_z[part]
        slices = slice(mix.indices.min(), mix.indices.max() + 1)
        slab, mix = array[slices, rows, columns], mix[:, slices]
        if steps[0] > 1:  # whichever way leaves fewer slices to resample
            result[part] = finished(_in_plane(_between_slices(slab, mix), along_y, along_x))
        else:
            result[part] = finished(_between_slices(_in_plane(slab, along_y, along_x), mix))

    # In slabs, so that memory does not grow with the source.
    read_a_slice = along_y.shape[1] * along_x.shape[1] * steps[0]
    slices_at_once = max(int(SLAB_VOXELS / max(read_a_slice, result[0].size)), 1)
    side_by_side(fill, in_parts(len(result), slices_at_once))
    for axis, n in enumerate(source.shape):
        beyond = np.abs(centres[axis] - (n - 1) / 2) > n / 2 + 1e-3
        np.moveaxis(result, axis, 0)[beyond] = finished(np.array(outside))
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


def _between_slices(slab: np.ndarray, along_z: sparse.csr_matrix) -> np.ndarray:
    """Mix a slab's slices into new ones."""
    if along_z.shape == (along_z.nnz, along_z.nnz):  # each new slice is exactly one old one
        return slab
    return (along_z @ slab.astype(np.float32, order="C").reshape(len(slab), -1)).reshape(-1, *slab.shape[1:])


def _in_plane(slab: np.ndarray, along_y: sparse.csr_matrix, along_x: sparse.csr_matrix) -> np.ndarray:
    """Resample each slice. A sparse product is quick along the first axis only, so the slab is turned for each."""
    slices, _, columns = slab.shape
    turned = along_y @ slab.swapaxes(0, 1).astype(np.float32, order="C").reshape(-1, slices * columns)
    turned = cv2.transpose(along_x @ cv2.transpose(turned.reshape(-1, columns)))
    return turned.reshape(along_y.shape[0], slices, -1).swapaxes(0, 1)


def _weights(centres: np.ndarray, step: float, size: int) -> sparse.csr_matrix:
    """Each new voxel's overlap with the old ones. A voxel no wider than an old one gives linear interpolation."""
    width = max(step, 1.0)
    centres = np.clip(centres, 0, size - 1)[:, None]
    near = np.ceil(centres - (width + 1) / 2).astype(int) + np.arange(int(width) + 2)
    overlap = np.clip((width + 1) / 2 - np.abs(centres - near), 0, 1)
    counts = (overlap >= 1e-4) & (near >= 0) & (near < size)
    shares = (overlap / overlap.sum(axis=1, keepdims=True, where=counts)).astype(np.float32)
    return sparse.csr_matrix((shares[counts], near[counts], [0, *counts.sum(axis=1).cumsum()]), (len(centres), size))


def _through_itk(array: np.ndarray, source: Grid, target: Grid, method: int, outside: float, pixel: int) -> np.ndarray:
    geometry = (target.origin_lps_mm, target.spacing_mm, target.direction)
    image = sitk.Resample(source.image(array), target.size_ijk, sitk.Transform(), method, *geometry, outside, pixel)
    return sitk.GetArrayFromImage(image)
