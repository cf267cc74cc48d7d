"""A 3D U-Net for whole organs at 2.5 mm, and running it on a scan."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import nn

from ctlabel.errors import Refusal
from ctlabel.imaging.grid import Grid, bounding_box
from ctlabel.imaging.resampling import resample, straight_grid
from ctlabel.imaging.volume import AIR_HU, Volume
from ctlabel.pipelines.common.runtime import infer
from ctlabel.pipelines.common.weights import Weights

VOXEL_MM = 2.5
WINDOWS_HU = ((-1000, 600), (-150, 300), (0, 150))
WIDTHS = (24, 48, 72, 96)
MAX_VOXELS = 80_000_000
_MULTIPLE, _SLAB, _OVERLAP = 16, 160, 32


class OrganNet(nn.Module):
    """[n, 1, z, y, x] in HU to a logit for each organ. Each 2x2x2 block is folded into channels, for speed."""

    def __init__(self, organs: int) -> None:
        super().__init__()
        inputs = (8 * len(WINDOWS_HU), *WIDTHS)
        self.down = nn.ModuleList(_pair(inputs[n], width, 2 if n else 1) for n, width in enumerate(WIDTHS))
        self.enlarge = nn.ModuleList(nn.Conv3d(WIDTHS[n + 1], WIDTHS[n], 1) for n in (2, 1, 0))
        self.up = nn.ModuleList(_pair(2 * WIDTHS[n], WIDTHS[n], 1) for n in (2, 1, 0))
        self.classify = nn.Conv3d(WIDTHS[0], 8 * organs, 1)
        nn.init.constant_(self.classify.get_parameter("bias"), -4)

    def forward(self, hu: torch.Tensor) -> torch.Tensor:
        """The logits come folded; see `unfold`."""
        folded = fold(hu)
        x = torch.cat([((folded - low) / (high - low)).clamp(0, 1) * 2 - 1 for low, high in WINDOWS_HU], dim=1)
        x, skips = x.contiguous(memory_format=torch.channels_last_3d), []
        for block in self.down:
            x = block(x)
            skips.append(x)
        for enlarge, block, skip in zip(self.enlarge, self.up, skips[-2::-1], strict=True):
            x = block(torch.cat([skip, nn.functional.interpolate(enlarge(x), scale_factor=2)], dim=1))
        return self.classify(x)


def fold(x: torch.Tensor) -> torch.Tensor:
    """[n, c, z, y, x] to [n, 8c, z/2, y/2, x/2]."""
    n, c, d, h, w = x.shape
    blocks = x.reshape(n, c, d // 2, 2, h // 2, 2, w // 2, 2).permute(0, 2, 4, 6, 1, 3, 5, 7)
    return blocks.reshape(n, d // 2, h // 2, w // 2, 8 * c).permute(0, 4, 1, 2, 3)


def unfold(x: torch.Tensor) -> torch.Tensor:
    n, c, d, h, w = x.shape
    return x.reshape(n, c // 8, 2, 2, 2, d, h, w).permute(0, 1, 5, 2, 6, 3, 7, 4).reshape(n, -1, 2 * d, 2 * h, 2 * w)


def coarse_scan(volume: Volume) -> tuple[np.ndarray, Grid]:
    grid = straight_grid(volume.grid, VOXEL_MM)
    if np.prod(grid.size_ijk, dtype=float) > MAX_VOXELS:
        raise Refusal(f"{volume.name} spans far more than a body; check the voxel spacing in its header.")
    hu = resample(volume.hu, volume.grid, grid, outside=AIR_HU)
    box = bounding_box(hu > -400, (0, 4, 4))
    return (hu[box], grid.cropped(box)) if box else (hu, grid)


def organ_chances(hu: np.ndarray, weights: Weights) -> np.ndarray:
    """[organ, z, y, x]. A long scan goes in overlapping slabs, so that the network's memory is bounded."""
    organs = len(weights.settings["organs"])
    network = weights.network("unet", lambda: OrganNet(organs))
    chances = np.empty((organs, *hu.shape), np.float32)
    for start in range(0, len(hu), _SLAB):
        first = max(start - _OVERLAP, 0)
        slab = hu[first : start + _SLAB + _OVERLAP]
        padded = np.pad(slab, [(0, -n % _MULTIPLE) for n in slab.shape], "edge")
        logits = unfold(infer(network, padded[None, None]))[0, :, start - first : len(slab)]
        chances[:, start : start + _SLAB] = logits[:, :_SLAB, : hu.shape[1], : hu.shape[2]].sigmoid().numpy()
    return chances


def on_scan_grid(chances: Sequence[np.ndarray], grid: Grid, volume: Volume) -> np.ndarray:
    """A label map whose value n is where the nth chance is over a half; an earlier organ keeps a voxel."""
    labels = np.zeros(volume.hu.shape, np.uint8)
    for value, chance in enumerate(chances, 1):
        if box := bounding_box(chance > 0.5, 2):
            source, smooth = grid.cropped(box), ndimage.gaussian_filter(chance[box], 0.55)
            around = volume.grid.box_around(source.corners_lps(), margin_mm=VOXEL_MM)
            for start in range(around[0].start, around[0].stop, _OVERLAP):
                slab = (slice(start, min(start + _OVERLAP, around[0].stop)), *around[1:])
                inside = resample(smooth, source, volume.grid.cropped(slab)) > 0.5
                labels[slab][inside & (labels[slab] == 0)] = value
    return labels


def _pair(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels, step in ((inputs, stride), (outputs, 1)):
        layers += [nn.Conv3d(channels, outputs, 3, step, 1, bias=False), nn.BatchNorm3d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)
