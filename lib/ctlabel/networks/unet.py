"""The 3D U-Net for organs and for a site's own structures.

Each 2x2x2 block of voxels is folded into channels before the first convolution, which makes it several times faster on
a CPU than a U-Net that works at full resolution.
"""

from collections.abc import Sequence

import torch
from torch import nn

WINDOWS_HU = ((-1000, 600), (-150, 300), (0, 150))
WIDTHS = (24, 48, 72, 96)
BLOCK = 8


class FoldedUNet(nn.Module):
    """[n, 1, z, y, x] in HU to a logit for each structure. Each side is a multiple of 16."""

    def __init__(self, structures: int, windows_hu: Sequence[Sequence[float]] = WINDOWS_HU) -> None:
        super().__init__()
        self.windows_hu, inputs = windows_hu, (BLOCK * len(windows_hu), *WIDTHS)
        self.down = nn.ModuleList(_pair(inputs[n], width, 2 if n else 1) for n, width in enumerate(WIDTHS))
        self.enlarge = nn.ModuleList(nn.Conv3d(WIDTHS[n + 1], WIDTHS[n], 1) for n in (2, 1, 0))
        self.up = nn.ModuleList(_pair(2 * WIDTHS[n], WIDTHS[n], 1) for n in (2, 1, 0))
        self.classify = nn.Conv3d(WIDTHS[0], BLOCK * structures, 1)
        nn.init.constant_(self.classify.get_parameter("bias"), -4)

    def forward(self, hu: torch.Tensor) -> torch.Tensor:
        """Return the logits folded; see `unfold`."""
        folded = fold(hu)
        windows = [(folded - (low + high) / 2).mul_(2 / (high - low)).clamp_(-1, 1) for low, high in self.windows_hu]
        if torch.is_autocast_enabled(hu.device.type):  # the first convolution would convert them, from a larger copy
            windows = [window.to(torch.get_autocast_dtype(hu.device.type)) for window in windows]
        x = torch.cat(windows, dim=1)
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


def _pair(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels, step in ((inputs, stride), (outputs, 1)):
        layers += [nn.Conv3d(channels, outputs, 3, step, 1, bias=False), nn.BatchNorm3d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)
