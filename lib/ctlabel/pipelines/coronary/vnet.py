"""Milletari's V-Net. At width 16 with 5x5x5 kernels it has the original's size."""

import torch
from torch import nn

PUBLISHED_WIDTH, PUBLISHED_KERNEL = 16, 5
CHANNELS = 2
_CONVOLUTIONS = (1, 2, 3, 3, 3)


class VNet(nn.Module):
    """[n, 2, z, y, x] to two logits a voxel, background first. Sides are multiples of 16."""

    def __init__(self, width: int = PUBLISHED_WIDTH, kernel: int = PUBLISHED_KERNEL) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(5)]
        self.first = _unit(nn.Conv3d(CHANNELS, width, kernel, padding="same", bias=False))
        self.shrink = nn.ModuleList(_unit(nn.Conv3d(w, 2 * w, 2, 2, bias=False)) for w in widths[:-1])
        self.encode = nn.ModuleList(_Stage(w, n, kernel) for w, n in zip(widths[1:], _CONVOLUTIONS[1:], strict=True))
        inputs = (widths[4], *widths[:1:-1])
        self.enlarge = nn.ModuleList(
            _unit(nn.ConvTranspose3d(a, b, 2, 2, bias=False)) for a, b in zip(inputs, widths[3::-1], strict=True)
        )
        self.decode = nn.ModuleList(
            _Stage(w, n, kernel) for w, n in zip(widths[:0:-1], _CONVOLUTIONS[3::-1], strict=True)
        )
        self.dropout = nn.Dropout3d(0.1)
        self.classify = nn.Conv3d(2 * width, 2, 1)
        with torch.no_grad():
            self.classify.get_parameter("bias").copy_(torch.tensor([2.0, -2.0]))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x, skips = self.first(x) + x[:, :1], []
        for shrink, encode in zip(self.shrink, self.encode, strict=True):
            skips.append(x)
            x = encode(shrink(x))
        x = self.dropout(x)
        for enlarge, decode in zip(self.enlarge, self.decode, strict=True):
            x = decode(torch.cat([enlarge(x), skips.pop()], dim=1))
        return self.classify(x)


class _Stage(nn.Module):
    """Convolutions that learn a residual."""

    def __init__(self, width: int, count: int, kernel: int) -> None:
        super().__init__()
        convolutions = (nn.Conv3d(width, width, kernel, padding="same", bias=False) for _ in range(count))
        self.residual = nn.Sequential(*map(_unit, convolutions))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.residual(x)


def _unit(convolution: nn.Conv3d | nn.ConvTranspose3d) -> nn.Sequential:
    return nn.Sequential(convolution, nn.BatchNorm3d(convolution.out_channels), nn.PReLU())


def inputs_of(hu: torch.Tensor, blood_hu: float) -> torch.Tensor:
    """[z, y, x] to [2, z, y, x]: fat to calcium relative to this scan's blood, and how far a voxel is lung."""
    return torch.stack([((hu + 100) / (blood_hu + 100)).clamp(-0.3, 2.2) * 2 - 1, ((hu + 150) / 400).clamp(-2, 0)])
