"""Masks as run lengths on a viewer's own grid: the edges, in its voxel order, where the mask starts and stops."""

from typing import Any

import numpy as np

from ctlabel.errors import Refusal
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.mask import EMPTY, Mask


def to_edges(mask: Mask, grid: Grid) -> list[int]:
    if not mask:
        return []
    voxels = grid.from_upright(mask.full(grid.upright.shape)).ravel()
    return np.flatnonzero(np.diff(voxels, prepend=False, append=False)).tolist()


def from_edges(edges: Any, grid: Grid, name: str) -> Mask:
    size = int(np.prod(grid.shape))
    if not isinstance(edges, list) or not all(type(edge) is int and 0 <= edge <= size for edge in edges):
        raise Refusal(f"The runs of {name} are not positions within the scan.")
    lengths = np.diff([0, *edges, size])
    if len(edges) % 2 or (lengths < 0).any():
        raise Refusal(f"The runs of {name} are not pairs in rising order.")
    if not edges:
        return EMPTY
    return Mask.of(grid.to_upright(np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(grid.shape)))
