"""Scans whose slices do not form a rectangular grid: a tilted gantry, uneven spacing, or missing slices.

Viewers show such a scan slice by slice, and its labels are kept that way. Models and measurements work on a
straightened copy, in which every slice is in its true place.
"""

from dataclasses import astuple, dataclass, field
from functools import cached_property

import numpy as np

from ctlabel.imaging.grid import Grid

MAX_SKEW = 0.005  # cosine between two axes: 0.3 degrees, well above what rounding causes
POSITION_TOLERANCE_MM = 0.11  # scanners round positions, some of them to 0.1 mm
MIN_GAP_MM, GAP_RATIO = 8, 2.5  # a gap is at least this wide, and so many times wider than the steps beside it


@dataclass(frozen=True)
class SliceStack(Grid):
    """As a grid, it has the slices squarely and evenly on top of each other. Their origins say where they are."""

    slice_origins_lps_mm: tuple[tuple[float, ...], ...] = field(default=(), repr=False)

    @cached_property
    def offsets_mm(self) -> np.ndarray:
        """Each slice's place along i, j and k, from the first slice."""
        return (np.array(self.slice_origins_lps_mm) - self.origin_lps_mm) @ self.axes

    @property
    def tilt_degrees(self) -> float:
        *sideways, height = self.offsets_mm[-1]
        return float(np.degrees(np.arctan2(np.hypot(*sideways), height)))

    @property
    def steps_between_mm(self) -> np.ndarray:
        return np.diff(self.offsets_mm[:, 2])

    @property
    def sheared(self) -> Grid:
        """The grid that is nearest to the truth. It is exact for a tilted scan with even spacing."""
        along = np.subtract(self.slice_origins_lps_mm[-1], self.origin_lps_mm) / (self.size_ijk[2] - 1)
        return Grid.from_steps(self.size_ijk, np.column_stack([self.steps_mm[:, :2], along]), self.origin_lps_mm)

    @cached_property
    def straight(self) -> Grid:
        """The rectangular grid that holds every slice, at about the finest spacing that they have."""
        finest = max(np.percentile(self.steps_between_mm, 10, method="lower"), self.spacing_mm[2] / 4)
        height, low = self.offsets_mm[-1, 2], self._shifts.min(axis=0)
        count = round(height / finest) + 1
        size = (*(self.size_ijk[:2] + np.ptp(self._shifts, axis=0)), count)
        return Grid.from_steps(size, self.axes * (*self.spacing_mm[:2], height / (count - 1)), self.to_lps((*low, 0)))

    def gaps(self) -> list[int]:
        """List the slices that are followed by a gap, in which anatomy could be hidden."""
        steps = self.steps_between_mm
        around = np.pad(steps, 1)
        beside = np.minimum(np.maximum(around[:-2], around[2:]), GAP_RATIO * np.median(steps))
        return np.flatnonzero((steps > MIN_GAP_MM) & (steps > GAP_RATIO * beside)).tolist()

    def straighten(self, upright: np.ndarray, outside: int = 0) -> np.ndarray:
        """Bring an upright array to the straight grid. HU are interpolated, and labels take the nearest slice."""
        slices, result = self.from_upright(upright), np.empty(self.straight.shape, upright.dtype)
        places = np.interp(np.arange(len(result)), self._straight_heights, np.arange(len(slices)))
        for plane, place in zip(result, places, strict=True):
            nearest = round(place)
            plane[:] = outside
            plane[self._window(nearest)] = slices[nearest]
            if upright.dtype.kind == "i" and (share := abs(place - nearest)) > 0.01:
                other = nearest + int(np.sign(place - nearest))
                part = plane[self._window(other)]
                part += np.rint(share * (slices[other] - part.astype(np.float32))).astype(upright.dtype)
        return np.ascontiguousarray(self.straight.to_upright(result))

    def restack(self, straight_upright: np.ndarray) -> np.ndarray:
        """Bring an upright array of the straight grid back to the scan's own slices."""
        planes = self.straight.from_upright(straight_upright)
        slices = [planes[round(height)][self._window(k)] for k, height in enumerate(self._straight_heights)]
        return np.ascontiguousarray(self.to_upright(np.stack(slices)))

    def index_of(self, point_lps_mm: np.ndarray) -> np.ndarray:
        """Return the (i, j, k) of a point, where k is continuous between the slices' true heights."""
        along = (point_lps_mm - np.array(self.origin_lps_mm)) @ self.axes
        heights, ends = self.offsets_mm[:, 2], self.steps_between_mm[[0, -1]]
        beyond = np.minimum(along[..., 2], 0) / ends[0] + np.maximum(along[..., 2] - heights[-1], 0) / ends[1]
        k = np.interp(along[..., 2], heights, np.arange(len(heights)))
        in_plane = (along[..., :2] - self.offsets_mm[np.rint(k).astype(int), :2]) / self.spacing_mm[:2]
        return np.concatenate([in_plane, (k + beyond)[..., None]], axis=-1)

    def slice_origin(self, k: int) -> np.ndarray:
        return np.array(self.slice_origins_lps_mm[k])

    def description(self) -> str:
        steps, faults = self.steps_between_mm, []
        if self.tilt_degrees > np.degrees(MAX_SKEW):
            faults.append(f"tilted by {self.tilt_degrees:.1f} degrees")
        if np.ptp(steps) > 2 * POSITION_TOLERANCE_MM:
            faults.append(f"unevenly spaced or partly missing, from {steps.min():.3g} to {steps.max():.3g} mm apart")
        return " and ".join(faults) or "shifted against each other"

    @cached_property
    def _shifts(self) -> np.ndarray:
        """In whole pixels, so that straightening blurs nothing and a label survives the way there and back."""
        return np.rint(self.offsets_mm[:, :2] / self.spacing_mm[:2]).astype(int)

    @property
    def _straight_heights(self) -> np.ndarray:
        return self.offsets_mm[:, 2] / self.straight.spacing_mm[2]

    def _window(self, k: int) -> tuple[slice, slice]:
        i, j = self._shifts[k] - self._shifts.min(axis=0)
        return slice(j, j + self.size_ijk[1]), slice(i, i + self.size_ijk[0])


def stacked(size_ij: tuple[int, ...], steps_ij_mm: np.ndarray, origins_lps_mm: np.ndarray) -> Grid:
    """Return the grid of parallel slices: a plain one if they are square and even, and else a `SliceStack`."""
    in_plane = steps_ij_mm / np.linalg.norm(steps_ij_mm, axis=0)
    step, normal = (origins_lps_mm[-1] - origins_lps_mm[0]) / (len(origins_lps_mm) - 1), np.cross(*in_plane.T)
    left, _, right = np.linalg.svd(np.column_stack([in_plane, normal * np.sign(normal @ step)]))
    axes, length = (left @ right).round(12), np.linalg.norm(step)  # the nearest exactly square axes, which NIfTI needs
    drift = np.linalg.norm(
        origins_lps_mm - np.linspace(origins_lps_mm[0], origins_lps_mm[-1], len(origins_lps_mm)), axis=1
    ).max()
    is_regular = (
        drift <= max(POSITION_TOLERANCE_MM, 0.1 * length) and np.abs(step @ in_plane).max() <= MAX_SKEW * length
    )
    spacing = [*np.linalg.norm(steps_ij_mm, axis=0), length if is_regular else step @ axes[:, 2]]
    grid = Grid.from_steps((*size_ij, len(origins_lps_mm)), axes * spacing, origins_lps_mm[0])
    size, spacing_mm, origin, direction = astuple(grid)
    return (
        grid
        if is_regular
        else SliceStack(size, spacing_mm, origin, direction, tuple(map(tuple, origins_lps_mm.tolist())))
    )


def unsheared(grid: Grid) -> Grid:
    """Return a grid whose slices are shifted against each other as a `SliceStack`, and any other as it is."""
    skew = np.abs(grid.axes.T @ grid.axes - np.eye(3))
    if not (skew[0, 1] <= MAX_SKEW < skew.max() < 0.9) or grid.size_ijk[2] < 2:
        return grid
    return stacked(grid.size_ijk[:2], grid.steps_mm[:, :2], grid.to_lps(np.outer(range(grid.size_ijk[2]), (0, 0, 1))))


def file_grid(grid: Grid) -> Grid:
    """Return the grid that puts a file of this scan's voxels most nearly in the right place."""
    return grid.sheared if isinstance(grid, SliceStack) else grid
