"""Checking the points and boxes that users give as voxel indices, and bringing them to the upright grid."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk

from ctlabel.errors import Refusal, TooLarge
from ctlabel.imaging.grid import Box, Grid
from ctlabel.imaging.label_files import place_on_scan
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.volume import Volume, check_shape

MAX_POINTS, MAX_BOXES = 200, 100
Points = Sequence[Sequence[float]]


def upright_points(points: Points, volume: Volume) -> list[np.ndarray]:
    """Turn (i, j, k) on the input's own grid into [z, y, x]."""
    indices = _whole_numbers(points, 3, MAX_POINTS, "points", "Each point must be three voxel indices, [i, j, k].")
    for index in indices:
        if not ((index >= 0) & (index < volume.stored_grid.size_ijk)).all():
            raise Refusal(f"The point {_outside(index, volume)}")
    return list(volume.grid.to_index(volume.stored_grid.to_lps(indices)).round().astype(int)[:, ::-1])


def point_strokes(points: Points, volume: Volume) -> tuple[Mask, ...]:
    """Return each point as a stroke of one voxel."""
    places = upright_points(points, volume)
    return tuple(Mask.filling(tuple(slice(n, n + 1) for n in place.tolist())) for place in places)


def upright_boxes(boxes: Points, volume: Volume, grid: Grid | None = None) -> tuple[Box, ...]:
    """Turn pairs of corners, both inside the box, into boxes. They are on `grid`, or on the input's own.

    The part of a box that lies past the scan is dropped.
    """
    grid, found = grid or volume.stored_grid, []
    form = "Each box must be six voxel indices, [i0, j0, k0, i1, j1, k1]."
    for corners in _whole_numbers(boxes, 6, MAX_BOXES, "boxes", form):
        low, high = np.sort(corners.reshape(2, 3), axis=0)
        if (high < 0).any() or (low >= grid.size_ijk).any():
            raise Refusal(f"The box {_outside(corners, volume)}")
        starts, stops = low.clip(0).astype(int), np.minimum(high + 1, grid.size_ijk).astype(int)
        found.append(grid.box_to_upright(tuple(map(slice, starts[::-1].tolist(), stops[::-1].tolist()))))
    return tuple(found)


def segment_in(image: sitk.Image, volume: Volume, name: str) -> Mask:
    """Read a mask of one structure, which is any value but 0."""
    if not isinstance(image, sitk.Image):
        raise Refusal(f"{name} must be a SimpleITK image.")
    check_shape(
        (*(max(n, 2) for n in image.GetSize()[:3]), *image.GetSize()[3:]), image.GetNumberOfComponentsPerPixel(), name
    )
    grid = Grid.of(image)
    voxels = sitk.GetArrayViewFromImage(image).reshape(grid.shape)
    mask = Mask.of(place_on_scan((voxels != 0).view(np.uint8), grid, volume.stored_grid, name))
    if mask and voxels.min(where=voxels != 0, initial=voxels.max()) != voxels.max():
        raise Refusal(f"{name} has several values; give the mask of the one structure that is to be corrected.")
    return mask


def _whole_numbers(rows: Points, width: int, limit: int, what: str, form: str) -> np.ndarray:
    if len(rows) > limit:
        raise TooLarge(f"There are {len(rows)} {what}; the limit is {limit}.")
    try:
        numbers = np.array(rows, float).reshape(len(rows), width).round()
    except (TypeError, ValueError, OverflowError) as error:
        raise Refusal(form) from error
    if not np.isfinite(numbers).all():
        raise Refusal(form)
    return numbers


def _outside(indices: np.ndarray, volume: Volume) -> str:
    size = "x".join(map(str, volume.stored_grid.size_ijk))
    return f"({', '.join(f'{n:g}' for n in indices)}) is outside {volume.name}, which has {size} voxels."
