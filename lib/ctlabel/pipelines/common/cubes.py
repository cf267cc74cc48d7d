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
        near = torch.from_numpy(array[tuple(map(slice, low, high))].astype(np.float32))
        # Merging voxels first keeps a coarse cube from picking up noise and single vessels.
        merge = np.clip((self.step_mm / spacing + 0.3).astype(int), 1, high - low)
        if np.array_equal(self.turn, np.eye(3)):
            return self._cut_straight(near, self.centre_mm - (low - 0.5) * spacing, spacing, merge, beyond)
        near = near[None, None]
        if merge.max() > 1:
            near = functional.avg_pool3d(near, merge.tolist())
        extent = np.array(near.shape[2:]) * merge * spacing
        shift = (2 * (self.centre_mm - (low - 0.5) * spacing) / extent - 1)[::-1]
        scale = (self.turn * self.step_mm * 2 / extent[:, None])[::-1].T
        points = torch.addmm(_tensor(shift), _offsets(self.side).view(-1, 3), _tensor(scale))
        return functional.grid_sample(
            near, points.view(1, *[self.side] * 3, 3), padding_mode=beyond, align_corners=False
        )[0, 0]

    def _cut_straight(
        self, near: torch.Tensor, centre_mm: np.ndarray, spacing: np.ndarray, merge: np.ndarray, beyond: str
    ) -> torch.Tensor:
        """The same values by one matrix for each axis, which is several times quicker for a scan's many candidates."""
        offsets_mm, matrices = (np.arange(self.side) - (self.side - 1) / 2) * self.step_mm, []
        for centre, mm, merged, size in zip(centre_mm, spacing, merge, near.shape, strict=True):
            count, cells = size // merged, np.arange(size) // merged
            at = (centre + offsets_mm) / (mm * merged) - 0.5
            at = at.clip(0, count - 1) if beyond == "border" else at
            matrices.append(_tensor(np.maximum(1 - np.abs(at[:, None] - cells), 0) * (cells < count) / merged))
        along_z, along_y, along_x = matrices
        return (along_z @ (along_y @ (near @ along_x.T)).flatten(1)).view([self.side] * 3)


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
