"""Where a scan's voxels lie in the patient.

Arrays are indexed [k, j, i]; sizes, spacings and points are in SimpleITK's (i, j, k) order; space is LPS mm.
The *upright* grid holds the same voxels reordered so that i runs to the left, j to the back and k to the head.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import permutations, product
from typing import Any, Self

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

Box = tuple[slice, ...]


@dataclass(frozen=True)
class Grid:
    size_ijk: tuple[int, ...]
    spacing_mm: tuple[float, ...]
    origin_lps_mm: tuple[float, ...] = (0.0, 0.0, 0.0)
    direction: tuple[float, ...] = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)

    @classmethod
    def of(cls, image: sitk.Image | sitk.ImageFileReader) -> Self:
        """The first three axes of an image."""
        rank = image.GetDimension()
        direction = np.reshape(image.GetDirection(), (rank, rank))[:3, :3]
        return cls(image.GetSize()[:3], image.GetSpacing()[:3], image.GetOrigin()[:3], _floats(direction))

    @classmethod
    def from_steps(cls, size_ijk: ArrayLike, steps_mm: np.ndarray, origin_lps_mm: ArrayLike) -> Self:
        """`steps_mm` has one column for each axis: the move from a voxel to the next."""
        spacing = np.linalg.norm(steps_mm, axis=0)
        size = tuple(int(n) for n in np.ravel(size_ijk))
        return cls(size, _floats(spacing), _floats(origin_lps_mm), _floats(steps_mm / spacing))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls(*(tuple(fields[name]) for name in ("size_ijk", "spacing_mm", "origin_lps_mm", "direction")))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.size_ijk[::-1]

    @property
    def spacing_kji(self) -> np.ndarray:
        return np.array(self.spacing_mm[::-1])

    @property
    def voxel_ml(self) -> float:
        return float(np.prod(self.spacing_mm)) / 1000

    @property
    def axes(self) -> np.ndarray:
        """Unit vectors of i, j and k, as columns."""
        return np.reshape(self.direction, (3, 3))

    @property
    def steps_mm(self) -> np.ndarray:
        return self.axes * np.array(self.spacing_mm)

    def to_lps(self, index_ijk: ArrayLike) -> np.ndarray:
        return np.asarray(index_ijk, float) @ self.steps_mm.T + np.array(self.origin_lps_mm)

    def to_index(self, point_lps_mm: ArrayLike) -> np.ndarray:
        """Continuous (i, j, k) indices."""
        return (np.asarray(point_lps_mm, float) - np.array(self.origin_lps_mm)) @ np.linalg.inv(self.steps_mm).T

    def index_of(self, point_lps_mm: np.ndarray) -> np.ndarray:
        """Like `to_index`, but also right for a scan whose slices lie unevenly."""
        return self.to_index(point_lps_mm)

    def slice_origin(self, k: int) -> np.ndarray:
        """Return the true place of a slice's first pixel."""
        return self.to_lps((0, 0, k))

    def corners_lps(self) -> np.ndarray:
        """Centres of the eight corner voxels."""
        return self.to_lps(list(product(*((0, n - 1) for n in self.size_ijk))))

    def matches(self, other: "Grid", *, tolerance_voxels: float = 0.1) -> bool:
        if self.size_ijk != other.size_ijk:
            return False
        drift = self.to_index(other.corners_lps()) - self.to_index(self.corners_lps())
        return bool(np.abs(drift).max() <= tolerance_voxels)

    def cropped(self, box: Box) -> "Grid":
        ranges = [range(n)[part] for n, part in zip(self.size_ijk, box[::-1], strict=True)]
        origin = self.to_lps([r.start for r in ranges])
        return Grid(tuple(len(r) for r in ranges), self.spacing_mm, _floats(origin), self.direction)

    def box_around(self, points_lps_mm: ArrayLike, *, margin_mm: float = 0) -> Box:
        """The voxels that hold the points, as far as they lie on this grid."""
        indices, margin = self.to_index(points_lps_mm)[:, ::-1], margin_mm / self.spacing_kji
        low = np.clip(np.floor(indices.min(axis=0) - margin), 0, np.array(self.shape) - 1).astype(int)
        high = np.clip(np.ceil(indices.max(axis=0) + margin) + 1, low + 1, self.shape).astype(int)
        return tuple(map(slice, low.tolist(), high.tolist()))

    @cached_property
    def upright(self) -> "Grid":
        order, flipped = self._reordering
        first = [n - 1 if axis in flipped else 0 for axis, n in enumerate(self.size_ijk)]
        signs = np.array([-1.0 if axis in flipped else 1.0 for axis in order])
        return Grid(
            tuple(self.size_ijk[axis] for axis in order),
            tuple(self.spacing_mm[axis] for axis in order),
            _floats(self.to_lps(first)),
            _floats(self.axes[:, order] * signs),
        )

    def to_upright(self, array: np.ndarray) -> np.ndarray:
        """A view of an array on this grid, reordered to the upright grid."""
        order, flipped = self._reordering
        return np.flip(array, [2 - axis for axis in flipped]).transpose([2 - axis for axis in order[::-1]])

    def from_upright(self, array: np.ndarray) -> np.ndarray:
        order, flipped = self._reordering
        restored = array.transpose(np.argsort([2 - axis for axis in order[::-1]]))
        return np.flip(restored, [2 - axis for axis in flipped])

    def upright_axis(self, axis_ijk: int) -> int:
        """Return the axis of an upright [z, y, x] array that runs along this grid's i, j or k."""
        return 2 - self._reordering[0].index(axis_ijk)

    def box_to_upright(self, box: Box) -> Box:
        """Return the box of the upright grid that holds the same voxels."""
        turned = self._flipped(box)
        return tuple(turned[2 - axis] for axis in self._reordering[0][::-1])

    def box_from_upright(self, box: Box) -> Box:
        return self._flipped(tuple(box[n] for n in np.argsort([2 - axis for axis in self._reordering[0][::-1]])))

    def _flipped(self, box: Box) -> Box:
        return tuple(
            slice(n - part.stop, n - part.start) if 2 - axis in self._reordering[1] else part
            for axis, (n, part) in enumerate(zip(self.shape, box, strict=True))
        )

    def image(self, array: np.ndarray) -> sitk.Image:
        """Make an image on this grid from a [k, j, i] or [k, j, i, layer] array."""
        image = sitk.GetImageFromArray(array.view(np.uint8) if array.dtype == bool else array, isVector=array.ndim > 3)
        image.SetSpacing(self.spacing_mm)
        image.SetOrigin(self.origin_lps_mm)
        image.SetDirection(self.direction)
        return image

    @cached_property
    def _reordering(self) -> tuple[list[int], list[int]]:
        """Which axis is nearest to L, P and S, and which axes point the other way."""
        order = max(permutations(range(3)), key=lambda p: round(np.abs(self.axes[range(3), p]).sum(), 3))
        return list(order), [axis for world, axis in enumerate(order) if self.axes[world, axis] < 0]


def bounding_box(mask: np.ndarray, margin: ArrayLike = 0) -> Box | None:
    """The smallest box around a 3D mask, grown by `margin` voxels within the array; None if the mask is empty."""
    slices = np.flatnonzero(mask.any(axis=(1, 2)))
    if not slices.size:
        return None
    shadow = mask[slices[0] : slices[-1] + 1].any(axis=0)
    hits = (slices, np.flatnonzero(shadow.any(axis=1)), np.flatnonzero(shadow.any(axis=0)))
    return grown(tuple(slice(int(hit[0]), int(hit[-1]) + 1) for hit in hits), margin, mask.shape)


def grown(box: Box, margin: ArrayLike, shape: tuple[int, ...]) -> Box:
    margins = np.ceil(np.broadcast_to(margin, len(box))).astype(int).tolist()
    return tuple(slice(max(s.start - m, 0), min(s.stop + m, n)) for s, m, n in zip(box, margins, shape, strict=True))


def uncropped(box: Box, crop: Box) -> Box:
    """Return where a box within `crop` lies in the array that was cropped."""
    return tuple(slice(at.start + part.start, at.start + part.stop) for at, part in zip(crop, box, strict=True))


def _floats(values: ArrayLike) -> tuple[float, ...]:
    return tuple(float(value) + 0.0 for value in np.ravel(values))
