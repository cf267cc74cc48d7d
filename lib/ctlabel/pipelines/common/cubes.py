"""Cubes cut from a scan at any size and angle. Points are [z, y, x] in mm from the array's first voxel."""

from dataclasses import dataclass, field
from functools import cache
from typing import Literal

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from torch.nn import functional

from ctlabel.parallel import in_parts

VOXELS_AT_ONCE = 200_000  # which fit in a core's cache


@dataclass(frozen=True)
class Cube:
    """`side` voxels of `step_mm`, whose axes are the columns of `turn`."""

    centre_mm: np.ndarray
    step_mm: float
    side: int
    turn: np.ndarray = field(default_factory=lambda: np.eye(3))

    def points_mm(self) -> torch.Tensor:
        """[side, side, side, 3]"""
        return _offsets(self.side) @ _tensor(self.turn.T * self.step_mm) + _tensor(self.centre_mm)

    def to_index(self, points_mm: np.ndarray) -> np.ndarray:
        return (points_mm - self.centre_mm) @ np.linalg.inv(self.turn * self.step_mm).T + (self.side - 1) / 2

    def cut(
        self, array: np.ndarray, spacing_mm: ArrayLike, beyond: Literal["border", "zeros"] = "border"
    ) -> torch.Tensor:
        """Interpolate the cube linearly. Only the part of `array` near it is read."""
        if np.array_equal(self.turn, np.eye(3)):
            return cut_straight(array, spacing_mm, self.centre_mm[None], self.step_mm, self.side, beyond)[0]
        spacing = np.broadcast_to(spacing_mm, 3)
        reach_mm = np.abs(self.turn).sum(axis=1) * self.step_mm * self.side / 2
        low, high, merge = _window(array.shape, spacing, self.centre_mm, reach_mm, self.step_mm)
        near = torch.from_numpy(array[tuple(map(slice, low, high))].astype(np.float32))[None, None]
        if merge.max() > 1:
            near = functional.avg_pool3d(near, merge.tolist())
        extent = np.array(near.shape[2:]) * merge * spacing
        shift = (2 * (self.centre_mm - (low - 0.5) * spacing) / extent - 1)[::-1]
        scale = (self.turn * self.step_mm * 2 / extent[:, None])[::-1].T
        points = torch.addmm(_tensor(shift), _offsets(self.side).view(-1, 3), _tensor(scale))
        return functional.grid_sample(
            near, points.view(1, *[self.side] * 3, 3), padding_mode=beyond, align_corners=False
        )[0, 0]


def cut_straight(
    array: np.ndarray,
    spacing_mm: ArrayLike,
    centres_mm: np.ndarray,
    step_mm: float,
    side: int,
    beyond: Literal["border", "zeros"] = "border",
) -> torch.Tensor:
    """Cut many cubes of one size along the array's own axes, as [n, side, side, side].

    It takes one matrix product for each axis, which is several times quicker than sampling each point.
    """
    spacing = np.broadcast_to(spacing_mm, 3)
    low, high, merge = _window(array.shape, spacing, centres_mm, step_mm * side / 2, step_mm)
    widths = (high - low).max(axis=0)
    starts = np.minimum(low, array.shape - widths)  # every cube reads a block of the same shape
    matrices, offsets_mm = [], (np.arange(side) - (side - 1) / 2) * step_mm
    for axis in (2, 1, 0):
        first, stop, merged, start, centre = (
            one[:, axis, None, None] for one in (low, high, merge, starts, centres_mm)
        )
        count, cells = (stop - first) // merged, (np.arange(widths[axis]) + start - first) // merged
        at = ((centre + offsets_mm[:, None]) / spacing[axis] - first + 0.5) / merged - 0.5
        at = at.clip(0, count - 1) if beyond == "border" else at
        nearness = np.maximum(1 - np.abs(at.astype(np.float32) - cells.astype(np.float32)), 0)
        matrices.append(torch.from_numpy(nearness * (((cells >= 0) & (cells < count)) / merged).astype(np.float32)))
    blocks, cubes = sliding_window_view(array, tuple(widths)), torch.empty(len(starts), side, side, side)
    for some in in_parts(len(starts), max(VOXELS_AT_ONCE // widths.prod(), 1)):
        values = torch.from_numpy(blocks[tuple(starts[some].T)].astype(np.float32, copy=False))
        for matrix in matrices:  # each product takes the last axis, and puts its result first
            values = matrix[some] @ values.reshape(len(values), -1, matrix.shape[2]).mT
        cubes[some] = values.view(-1, side, side, side)
    return cubes


def _window(
    shape: tuple[int, ...], spacing_mm: np.ndarray, centres_mm: np.ndarray, reach_mm: ArrayLike, step_mm: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return where the voxels that a cube reads start and stop, and how many to merge along each axis.

    Merging voxels first keeps a coarse cube from picking up noise and single vessels.
    """
    low = np.clip(np.floor((centres_mm - reach_mm) / spacing_mm), 0, np.array(shape) - 1).astype(int)
    high = np.clip(np.ceil((centres_mm + reach_mm) / spacing_mm) + 1, low + 1, shape).astype(int)
    return low, high, np.clip((step_mm / spacing_mm + 0.3).astype(int), 1, high - low)


def random_turn(rng: np.random.Generator, *, stretch: float = 0.08) -> np.ndarray:
    """Any angle about z, mirrored and slightly stretched. The z axis stays, as slices are thicker than pixels."""
    angle = rng.uniform(0, 2 * np.pi)
    turn = np.array([[1, 0, 0], [0, np.cos(angle), -np.sin(angle)], [0, np.sin(angle), np.cos(angle)]])
    return turn * rng.choice([-1, 1], 3) * np.exp(rng.normal(0, stretch, 3))


@cache
def _offsets(side: int) -> torch.Tensor:
    steps = torch.arange(side) - (side - 1) / 2
    return torch.stack(torch.meshgrid(steps, steps, steps, indexing="ij"), dim=-1)


def _tensor(values: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.array(values, np.float32))
