"""The published 3D U-Net, and the small classifier that screens candidates."""

import torch
from torch import nn

from ctlabel.pipelines.nodule.plain_unet import PlainUNet

PUBLISHED_WIDTH = 32
ARCHITECTURES = ("published", "plain")


class NoduleUNet(nn.Module):
    """[n, channels, z, y, x] to one logit a voxel; sides are multiples of 16. It has 39 convolutions at any width."""

    def __init__(self, channels: int = 1, *, width: int = PUBLISHED_WIDTH, dropout: float = 0.05) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(4)]

        def blocks(inputs: int, outputs: int, count: int) -> nn.Sequential:
            convolutions = [_convolution(outputs if index else inputs, outputs) for index in range(count)]
            return nn.Sequential(*(_block(convolution, dropout) for convolution in convolutions))

        self.encode = nn.ModuleList(blocks(w if w > width else channels, w, 4) for w in widths)
        self.shrink = nn.ModuleList(_block(_convolution(w, 2 * w, stride=2), dropout) for w in widths)
        self.bottom = blocks(16 * width, 16 * width, 2)
        self.enlarge = nn.ModuleList(
            _block(nn.ConvTranspose3d(2 * w, w, 3, 2, padding=1, output_padding=1, bias=False), dropout)
            for w in widths[::-1]
        )
        self.decode = nn.ModuleList(blocks(2 * w, w, 3) for w in widths[::-1])
        self.classify = nn.Conv3d(width, 1, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for encode, shrink in zip(self.encode, self.shrink, strict=True):
            skips.append(encode(x))
            x = shrink(skips[-1])
        x = self.bottom(x)
        for enlarge, decode in zip(self.enlarge, self.decode, strict=True):
            x = decode(torch.cat([skips.pop(), enlarge(x)], dim=1))
        return self.classify(x)


def unet(architecture: str, channels: int, width: int) -> nn.Module:
    """At one `width` the two have about the same number of parameters."""
    if architecture == "published":
        return NoduleUNet(channels, width=width, dropout=0.05 if width >= PUBLISHED_WIDTH else 0)
    return PlainUNet(channels, [width * factor for factor in (2, 4, 6, 10, 22, 2)])


class Screen(nn.Sequential):
    """[n, channels, 24, 24, 24] to one logit: is there a nodule at the centre?"""

    def __init__(self, channels: int) -> None:
        plan = [(channels, 16, 2), (16, 16, 1), (16, 32, 2), (32, 32, 1), (32, 64, 2), (64, 64, 1)]
        blocks = [_block(_convolution(inputs, outputs, stride), 0) for inputs, outputs, stride in plan]
        super().__init__(*blocks, nn.Flatten(), nn.Dropout(0.2), nn.Linear(64 * 27, 64), nn.ReLU(), nn.Linear(64, 1))


def windows(hu: torch.Tensor) -> torch.Tensor:
    """[n, z, y, x] to [n, 2, z, y, x]: air to bone, and the narrow range in which ground glass shows."""
    return torch.stack([(hu + 400).div_(600).clamp_(-1, 1.5), (hu + 750).div_(250).clamp_(-1, 1)], dim=1)


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Conv3d:
    return nn.Conv3d(inputs, outputs, 3, stride, padding=1, bias=False)


def _block(convolution: nn.Conv3d | nn.ConvTranspose3d, dropout: float) -> nn.Sequential:
    return nn.Sequential(
        convolution, nn.BatchNorm3d(convolution.out_channels), nn.ReLU(inplace=True), nn.Dropout3d(dropout)
    )
