"""Simple solids on a grid. Coordinates are (x, y, z) in LPS mm."""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ctlabel.imaging.grid import Grid


class Space:
    """The voxel centres of a grid along the patient's axes."""

    def __init__(self, grid: Grid) -> None:
        self.shape = grid.shape
        self.spacing = np.array(grid.spacing_mm)
        self.origin = np.array(grid.origin_lps_mm)
        x, y, z = (
            (start + step * np.arange(n)).astype(np.float32)
            for start, step, n in zip(self.origin, self.spacing, grid.size_ijk, strict=True)
        )
        self.x, self.y, self.z = x[None, None, :], y[None, :, None], z[:, None, None]

    def ellipsoid(self, centre: ArrayLike, radii: ArrayLike) -> np.ndarray:
        (cx, cy, cz), (rx, ry, rz) = np.asarray(centre, np.float32), np.broadcast_to(radii, 3).astype(np.float32)
        return ((self.x - cx) / rx) ** 2 + ((self.y - cy) / ry) ** 2 < 1 - ((self.z - cz) / rz) ** 2

    def tube(self, points: ArrayLike, radius_mm: float) -> np.ndarray:
        cover = np.zeros(self.shape, np.float32)
        path = np.asarray(points, float)
        for start, end in pairwise(path):
            self.draw_segment(cover, start, end, radius_mm)
        return cover >= 0.5

    def draw_segment(self, cover: np.ndarray, start: np.ndarray, end: np.ndarray, radius_mm: float) -> None:
        """Raise `cover` to the share of each voxel that a rod fills, so that rods thinner than a voxel look faint."""
        voxel_mm = float(self.spacing.mean())
        low = np.floor((np.minimum(start, end) - radius_mm - voxel_mm - self.origin) / self.spacing).astype(int)
        high = np.ceil((np.maximum(start, end) + radius_mm + voxel_mm - self.origin) / self.spacing).astype(int) + 1
        bx, by, bz = (slice(max(a, 0), max(b, 0)) for a, b in zip(low, high, strict=True))
        dx, dy, dz = self.x[:, :, bx] - start[0], self.y[:, by] - start[1], self.z[bz] - start[2]
        ax, ay, az = end - start
        along = np.clip((dx * ax + dy * ay + dz * az) / (ax**2 + ay**2 + az**2 + 1e-9), 0, 1)
        distance = np.sqrt((dx - along * ax) ** 2 + (dy - along * ay) ** 2 + (dz - along * az) ** 2)
        share = np.clip((radius_mm - distance) / voxel_mm + 0.5, 0, min(1, (2 * radius_mm / voxel_mm) ** 2))
        np.maximum(cover[bz, by, bx], share, out=cover[bz, by, bx])


def smooth_noise(shape: tuple[int, ...], scale_voxels: ArrayLike, rng: np.random.Generator) -> np.ndarray:
    """A random field of about unit spread whose blobs are `scale_voxels` wide."""
    scales = np.maximum(np.broadcast_to(scale_voxels, len(shape)), 1)
    field = rng.standard_normal(np.ceil(np.array(shape) / scales).astype(int) + 3).astype(np.float32)
    field = ndimage.gaussian_filter(field, 0.6)
    field /= field.std()
    for axis, (n, scale) in enumerate(zip(shape, scales, strict=True)):
        position = np.arange(n) / scale + rng.random()
        below = position.astype(int)
        weight = (position - below).astype(np.float32).reshape([-1 if a == axis else 1 for a in range(len(shape))])
        field = field.take(below, axis) * (1 - weight) + field.take(below + 1, axis) * weight
    return field
