"""A CT scan in Hounsfield units, with its geometry."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from ctlabel.errors import Refusal, TooLarge
from ctlabel.imaging.dicom_headers import Series
from ctlabel.imaging.grid import Grid

MAX_VOXELS = 800_000_000
AIR_HU = -1024
MAX_HU = 3071
MAX_SKEW = 0.005  # cosine between two axes: 0.3 degrees, well above what rounding causes


@dataclass(frozen=True, eq=False)
class Volume:
    """`hu` is int16 [z, y, x] on the upright `grid`; `stored_grid` is the input's own, which results go back to."""

    hu: np.ndarray
    stored_grid: Grid
    name: str = "the scan"
    path: Path | None = None
    series: Series | None = field(default=None, repr=False)

    @property
    def grid(self) -> Grid:
        return self.stored_grid.upright

    @cached_property
    def fingerprint(self) -> str:
        """The same for the same voxels, whatever the file's format, pixel type or axis order."""
        return fingerprint_of(self.hu)

    @property
    def image_key(self) -> str:
        """The same only for the same voxels on the same stored grid."""
        return hashlib.sha256(repr((self.fingerprint, self.stored_grid)).encode()).hexdigest()[:32]

    def image(self) -> sitk.Image:
        return self.stored_grid.image(self.stored_grid.from_upright(self.hu))


def fingerprint_of(hu: np.ndarray) -> str:
    digest = hashlib.sha256(repr(hu.shape).encode())
    digest.update(np.ascontiguousarray(hu).data)
    return digest.hexdigest()[:32]


def volume_from_array(voxels: np.ndarray, grid: Grid, name: str) -> Volume:
    """Check that `voxels` ([k, j, i] on `grid`) are a CT and bring them upright. Padding becomes air."""
    check_grid(grid, name)
    if voxels.dtype.kind not in "iuf":
        raise Refusal(f"{name} has pixels of type {voxels.dtype}; a CT has one number a voxel.")
    upright = grid.to_upright(voxels)
    offset = _hounsfield_offset(upright, name)
    hu = np.empty(upright.shape, np.int16)
    for start in range(0, len(hu), 8):  # in slabs, so that no full-size float copy is made
        slab = upright[start : start + 8]
        if slab.dtype != np.int16 or offset:
            slab = np.rint(np.nan_to_num(slab.astype(np.float32), nan=AIR_HU)) + offset
        hu[start : start + 8] = np.clip(slab, AIR_HU, MAX_HU)
    return Volume(hu, grid, name)


def volume_from_image(image: sitk.Image, name: str = "the image") -> Volume:
    check_shape(image.GetSize(), image.GetNumberOfComponentsPerPixel(), name)
    grid = Grid.of(image)
    return volume_from_array(sitk.GetArrayViewFromImage(image).reshape(grid.shape), grid, name)


def check_shape(size: tuple[int, ...], components: int, name: str) -> None:
    check_voxel_count(prod(size) * components, name)
    if components > 1:
        raise Refusal(f"{name} has {components} values a voxel; a CT has one.")
    if len(size) < 3 or min(size[:3]) < 2:
        raise Refusal(f"{name} is a single slice; a 3D scan is needed.")
    if prod(size[3:]) > 1:
        raise Refusal(f"{name} is 4D, with {prod(size[3:])} volumes; save each volume as its own file.")


def check_voxel_count(count: int, name: str) -> None:
    if count > MAX_VOXELS:
        raise TooLarge(f"{name} has {count:,} voxels, over the limit of 800 million; crop or resample it.")


def check_grid(grid: Grid, name: str) -> None:
    if not np.isfinite([*grid.origin_lps_mm, *grid.direction]).all():
        raise Refusal(f"{name} has no valid position or orientation in its header.")
    if not all(0.02 <= spacing <= 25 for spacing in grid.spacing_mm):
        spacing = " x ".join(f"{spacing:g}" for spacing in grid.spacing_mm)
        raise Refusal(f"{name} has a voxel spacing of {spacing} mm, which no CT has; correct its header.")
    check_square_axes(grid.axes, name)


def check_square_axes(steps: np.ndarray, name: str) -> None:
    axes = steps / np.linalg.norm(steps, axis=0)
    skew = float(np.abs(axes.T @ axes - np.eye(3)).max())
    if skew > MAX_SKEW:
        raise Refusal(
            f"{name} has a gantry tilt or shear of {np.degrees(np.arcsin(min(skew, 1))):.1f} degrees; "
            "resample it to a rectangular grid first."
        )


def _hounsfield_offset(voxels: np.ndarray, name: str) -> int:
    """0 for Hounsfield units; -1024 for a CT stored unsigned without its intercept. Anything else is refused."""
    sample = voxels[tuple(slice(None, None, max(1, n // 64)) for n in voxels.shape)].astype(np.float32)
    sample = sample[np.isfinite(sample)]
    if not sample.size or sample.min() == sample.max():
        raise Refusal(f"{name} is blank: every voxel has the same value.")
    low, high = float(sample.min()), float(sample.max())
    if low < -30 and high - low > 100:
        return 0
    if _has_ct_peaks(sample + AIR_HU):
        return AIR_HU
    raise Refusal(
        f"{name} is not in Hounsfield units: its values run from {low:g} to {high:g}, where a CT has air near -1000. "
        "Use the original CT, not an MRI or a windowed or normalised copy."
    )


def _has_ct_peaks(hu: np.ndarray) -> bool:
    """A body CT is mostly air and water-like tissue, with bone above and almost nothing between; an MRI is not."""
    body = hu[hu > -600]
    if body.size < 0.05 * hu.size or np.mean(hu < -700) < 0.02:
        return False
    soft, between, bone = np.mean(np.abs(body) < 150), np.mean(body < -200), np.mean(body > 250)
    return bool(soft > 0.65 and between < 0.2 and bone > 0.003)
