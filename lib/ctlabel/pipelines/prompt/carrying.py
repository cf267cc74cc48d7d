"""Carrying the outlines of a few key slices through a structure, on a working grid of a fixed cost."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ctlabel.imaging.grid import Box, Grid, grown
from ctlabel.imaging.mask import Mask, box_around
from ctlabel.imaging.resampling import resample
from ctlabel.pipelines.prompt.interpolation import MAX_CAP_RADII, Interpolation, reach_mm
from ctlabel.pipelines.prompt.stack import Stack

PIXELS_ACROSS, MAX_SLICES = 72, 110
SLICE_RADII, MAX_SLICE_MM = 0.08, 2.5  # thinner slices than this are merged


def carry(stack: Stack, keys: Sequence[Mask], present: Mask, span: slice | None = None) -> Mask:
    """Return one structure, redrawn around its key slices, which are in order.

    `present` is that structure as it is now, and may be empty. Out of the keys' reach it stays voxel for voxel.
    `span` has the slices that the structure is known to fill, from end to end.
    """
    radius_mm = max(map(stack.radius_mm, keys))
    box = _region(stack, keys, present, radius_mm, span)
    source = stack.grid.cropped(box)
    grid = _working_grid(source, radius_mm)

    def height(number: float) -> float:
        return (number - box[0].start + 0.5) * grid.shape[0] / source.shape[0] - 0.5

    planes = {key.box[0].start: key.within((key.box[0], *box[1:])) for key in keys}
    outlines: dict[int, np.ndarray] = {}
    for number, plane in planes.items():
        share, at = resample(plane.view(np.uint8), _flat(source), _flat(grid))[0], round(height(number))
        outlines[at] = outlines.get(at, False) | (share >= 0.5 * share.max())
    before = present.within(box)
    old = resample(before.view(np.uint8), source, grid, above=0.5) if present else np.zeros(grid.shape, bool)
    ends = (height(span.start - 0.7), height(span.stop - 0.3)) if span else None
    field = Interpolation(resample(stack.hu, stack.grid, grid), grid.spacing_kji, outlines, old, ends).field()
    after = resample(field, grid, source, above=0)
    if present:
        changed = ndimage.maximum_filter((field > 0) != old, (1, 3, 3))
        np.copyto(after, before, where=resample(changed.view(np.uint8), grid, source) <= 0.25)
    for number, plane in planes.items():
        after[number - box[0].start] = plane[0]
    return (present - Mask.filling(box)) | Mask.of(after, box)


def _region(stack: Stack, keys: Sequence[Mask], present: Mask, radius_mm: float, span: slice | None) -> Box:
    depth_mm = max(reach_mm(radius_mm) if present else 0, MAX_CAP_RADII * radius_mm) + stack.spacing[0]
    slices = span or grown(box_around(keys), depth_mm / stack.spacing, stack.hu.shape)[0]
    around = box_around([*keys, present.cropped((slices, *present.box[1:]))])
    return (slices, *grown(around, (0.5 * radius_mm + 3) / stack.spacing, stack.hu.shape)[1:])


def coarser(source: Grid, spacing_kji: np.ndarray) -> Grid:
    """Return a grid over the same space, with about this spacing."""
    extent = np.array(source.shape) * source.spacing_kji
    shape = np.maximum(np.round(extent / spacing_kji), 1)
    steps = source.axes * (extent / shape)[::-1]
    return Grid.from_steps(shape[::-1], steps, source.to_lps((-0.5,) * 3) + steps.sum(axis=1) / 2)


def _working_grid(source: Grid, radius_mm: float) -> Grid:
    extent, native = np.array(source.shape) * source.spacing_kji, source.spacing_kji
    pixel = max(np.sqrt(extent[1:].prod()) / PIXELS_ACROSS, native[1:].min())
    thickness = max(extent[0] / MAX_SLICES, min(SLICE_RADII * radius_mm, MAX_SLICE_MM))
    return coarser(source, np.array([native[0] if thickness < 1.5 * native[0] else thickness, pixel, pixel]))


def _flat(grid: Grid) -> Grid:
    return Grid((*grid.size_ijk[:2], 1), (*grid.spacing_mm[:2], 1), (*grid.origin_lps_mm[:2], 0))
