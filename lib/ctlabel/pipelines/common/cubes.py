"""Cubes cut from a scan at any size and angle. Points are [z, y, x] in mm from the array's first voxel."""

from dataclasses import dataclass, field
from functools import cache
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.nn import functional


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
        """Linear interpolation. Only the part of `array` near the cube is read."""
        spacing, shape = np.broadcast_to(spacing_mm, 3), np.array(array.shape)
        reach = np.abs(self.turn).sum(axis=1) * self.step_mm * self.side / 2
        low = np.clip(np.floor((self.centre_mm - reach) / spacing), 0, shape - 1).astype(int)
        high = np.clip(np.ceil((self.centre_mm + reach) / spacing) + 1, low + 1, shape).astype(int)
        near = torch.from_numpy(array[low[0] : high[0], low[1] : high[1], low[2] : high[2]].astype(np.float32))[
            None, None
        ]
        # Merging voxels first keeps a coarse cube from picking up noise and single vessels.
        merge = np.clip((self.step_mm / spacing + 0.3).astype(int), 1, high - low)
        if merge.max() > 1:
            near = functional.avg_pool3d(near, merge.tolist())
        extent = np.array(near.shape[2:]) * merge * spacing
        shift = (2 * (self.centre_mm - (low - 0.5) * spacing) / extent - 1)[::-1]
        scale = (self.turn * self.step_mm * 2 / extent[:, None])[::-1].T
        points = torch.addmm(_tensor(shift), _offsets(self.side).view(-1, 3), _tensor(scale))
        return functional.grid_sample(
            near, points.view(1, *[self.side] * 3, 3), padding_mode=beyond, align_corners=False
        )[0, 0]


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
