"""The stack of axial slices that the U-Net sees, and what thresholding tells it about each."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from scipy import ndimage

from ctlabel.imaging.filtering import mean_along_z
from ctlabel.imaging.grid import Grid, bounding_box
from ctlabel.imaging.hounsfield import AIR_HU
from ctlabel.imaging.morphology import closing
from ctlabel.imaging.resampling import resample
from ctlabel.networks.runtime import forward
from ctlabel.parallel import side_by_side
from ctlabel.pipelines.lung.classical import Thresholded
from ctlabel.pipelines.lung.features import CHANNELS, slice_features
from ctlabel.pipelines.lung.unet import UNet2d

FIELD_MM = 384
MARGIN_Z_MM = 35  # a tumour can fill the apex or the base
ENVELOPE_MM = 45
NEAR_MM, FAR_MM = 12, 45
HINTS = ("right", "left", "airways", "envelope", "near_below", "near_above", "far_below", "far_above")
HINT_LOGIT = 5.0


@dataclass(frozen=True)
class Design:
    """The settings that shape the network. The paper's are fused, 3, 64, 256 and no."""

    features: str = "hu"
    depth: int = 4
    width: int = 16
    pixels: int = 128
    hints: str = "yes"

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        return cls(
            settings["features"], settings["depth"], settings["width"], int(settings["pixels"]), settings["hints"]
        )

    def network(self) -> UNet2d:
        hints, classes = (len(HINTS), 3) if self.hints == "yes" else (0, 2)
        return UNet2d(CHANNELS[self.features] + hints, classes, depth=self.depth, width=self.width)

    def logits(self, network: UNet2d, hu: np.ndarray, hints: torch.Tensor) -> torch.Tensor:
        """`hu` is [n, y, x] and `hints` [n, hint, y, x] from 0 to 1. With hints, the network corrects thresholding."""
        features = torch.from_numpy(np.stack([slice_features(one, self.features) for one in hu]))
        if self.hints != "yes":
            return forward(network, features)
        corrections = forward(network, torch.cat([features, hints], dim=1))
        return corrections + HINT_LOGIT * with_background(hints[:, :2]).to(corrections.device)


@dataclass(frozen=True)
class Stack:
    """`hu` is float32 [z, y, x]; `hints` is uint8 [z, hint, y, x], where 255 is a full voxel."""

    grid: Grid
    hu: np.ndarray
    hints: np.ndarray


def stack_of(thresholded: Thresholded, pixels: int) -> Stack:
    """Square slices around the chest. They share their planes with the working grid."""
    fine = thresholded.grid
    box = bounding_box(thresholded.lungs > 0, (MARGIN_Z_MM / fine.spacing_mm[2], 0, 0)) or (slice(None),) * 3
    around = fine.cropped(box)
    centre = around.corners_lps().mean(axis=0)
    if thresholded.lungs.max() == 1 or not (thresholded.lungs == 1).any():  # one lung lies to one side of the chest
        centre[0] = fine.to_lps((ndimage.center_of_mass(thresholded.hu[box[0]] > -400)[2], 0, 0))[0]
    pixel_mm = FIELD_MM / pixels
    # On the working grid's own voxel borders, so that shrinking blurs no more than it must.
    corner = fine.to_lps(np.round(fine.to_index(centre - FIELD_MM / 2)) - 0.5) + pixel_mm / 2
    size = (pixels, pixels, around.size_ijk[2])
    grid = Grid(size, (pixel_mm, pixel_mm, fine.spacing_mm[2]), (corner[0], corner[1], around.origin_lps_mm[2]))
    masks = (thresholded.lungs == 1, thresholded.lungs == 2, thresholded.airways)
    right, left, airways = (resample(mask.view(np.uint8), fine, grid) for mask in masks)
    return Stack(
        grid, resample(thresholded.hu, fine, grid, outside=AIR_HU), hints_from(right, left, airways, grid.spacing_kji)
    )


def hints_from(right: np.ndarray, left: np.ndarray, airways: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """A 2D network cannot see whether lung goes on above and below a mass, so it is told."""
    layers, either = [right, left, airways], right + left
    layers.append(np.logical_or(*side_by_side(lambda lung: closing(lung > 0.5, ENVELOPE_MM, spacing_mm), layers[:2])))
    for reach_mm in (NEAR_MM, FAR_MM):
        size = max(round(reach_mm / spacing_mm[0]), 1) // 2 * 2 + 1
        layers += side_by_side(partial(mean_along_z, either, size), (size // 2, -(size // 2)))
    return np.stack(side_by_side(to_bytes, layers), axis=1)


def to_bytes(share: np.ndarray) -> np.ndarray:
    return (np.clip(share, 0, 1, dtype=np.float32) * np.float32(255) + np.float32(0.5)).astype(np.uint8)


def with_background(sides: torch.Tensor) -> torch.Tensor:
    return torch.cat([(1 - sides.sum(dim=1, keepdim=True)).clamp(min=0), sides], dim=1)
