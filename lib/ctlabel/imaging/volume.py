"""A CT scan in Hounsfield units, with its geometry."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from ctlabel.errors import Refusal, TooLarge
from ctlabel.imaging.anatomy import anatomy_notes
from ctlabel.imaging.dicom_headers import Series
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.hounsfield import AIR_HU, ceiling_of, in_hounsfield_units
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.slice_stack import MAX_SKEW, SliceStack, unsheared

MAX_VOXELS = 800_000_000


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

    @property
    def straight(self) -> "Volume":
        """The scan with every slice in its true place. That is the scan itself, unless it is a `SliceStack`."""
        return self._resampled or self  # caching the scan itself would be a cycle, which keeps it in memory

    @cached_property
    def _resampled(self) -> "Volume | None":
        stack = self.stored_grid
        if not isinstance(stack, SliceStack):
            return None
        check_voxel_count(prod(stack.straight.shape), f"{self.name}, once straightened,")
        return Volume(stack.straighten(self.hu, AIR_HU), stack.straight, self.name)

    def straightened(self, labels: np.ndarray) -> np.ndarray:
        """Bring a mask or label map of this scan to `straight`."""
        return self.stored_grid.straighten(labels) if isinstance(self.stored_grid, SliceStack) else labels

    def straightened_mask(self, mask: Mask) -> Mask:
        return mask if self.straight is self else Mask.of(self.straightened(mask.full(self.hu.shape)))

    @cached_property
    def oddities(self) -> list[str]:
        """Where the anatomy contradicts the header, or is not what the models were made for."""
        return anatomy_notes(self.straight.hu, self.straight.grid)

    @cached_property
    def notes(self) -> list[str]:
        """What a reader of any result for this scan should know."""
        notes = list(self.oddities)
        if isinstance(self.stored_grid, SliceStack):
            notes.append(
                f"The slices are {self.stored_grid.description()}. The scan was resampled to find and measure "
                "structures, and the label is on its own slices."
            )
        if ceiling := ceiling_of(self.hu):
            notes.append(f"The scan was clipped at {ceiling} HU, so contrast and bone are not told from soft tissue.")
        return notes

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
    return Volume(in_hounsfield_units(grid.to_upright(voxels), name, grid.upright_axis(2)), grid, name)


def volume_from_image(image: sitk.Image, name: str = "the image") -> Volume:
    check_shape(image.GetSize(), image.GetNumberOfComponentsPerPixel(), name)
    grid = unsheared(Grid.of(image))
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
            f"{name} has a shear of {np.degrees(np.arcsin(min(skew, 1))):.1f} degrees within its slices, which no "
            "gantry tilt explains; correct its header, or resample it to a rectangular grid."
        )
