"""Masks as run lengths on a viewer's own grid: the edges, in its voxel order, where the mask starts and stops."""

from typing import Any

import numpy as np

from ctlabel.errors import Refusal
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.mask import EMPTY, Mask


def to_edges(mask: Mask, grid: Grid) -> list[int]:
    if not mask:
        return []
    steps = np.diff(np.ascontiguousarray(grid.from_upright(mask.voxels)), prepend=False, append=False)
    places = np.unravel_index(np.flatnonzero(steps), steps.shape)
    k, j, i = (place + part.start for place, part in zip(places, grid.box_from_upright(mask.box), strict=True))
    edges, counts = np.unique((k * grid.shape[1] + j) * grid.shape[2] + i, return_counts=True)
    return edges[counts == 1].tolist()  # a run that ends with its row goes on in the next


def from_edges(edges: Any, grid: Grid, name: str) -> Mask:
    size, area = int(np.prod(grid.shape)), int(np.prod(grid.shape[1:]))
    if not isinstance(edges, list) or not all(type(edge) is int and 0 <= edge <= size for edge in edges):
        raise Refusal(f"The runs of {name} are not positions within the scan.")
    if len(edges) % 2 or (np.diff(edges) < 0).any():
        raise Refusal(f"The runs of {name} are not pairs in rising order.")
    if not edges or edges[0] == edges[-1]:
        return EMPTY
    slab = (slice(edges[0] // area, -(-edges[-1] // area)), *(slice(0, n) for n in grid.shape[1:]))
    lengths = np.diff([slab[0].start * area, *edges, slab[0].stop * area])
    voxels = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(-1, *grid.shape[1:])
    return Mask.of(grid.to_upright(voxels), grid.box_to_upright(slab))
