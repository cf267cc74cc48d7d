"""The plain 3D U-Net that outlines nodules.

It is MONAI's BasicUNet, layer for layer and name for name, so either loads the other's weights. Importing MONAI for it
would take three seconds, which is as long as labelling a whole chest.
"""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import nn

LEVELS = 4


class PlainUNet(nn.Module):
    """[n, channels, z, y, x] to one logit a voxel; sides are multiples of 16.

    `widths` are the channels of the five levels on the way down, and then of the last block on the way up.
    """

    def __init__(self, channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.conv_0 = _pair(channels, widths[0])
        for level in range(1, LEVELS + 1):
            pair = _pair(widths[level - 1], widths[level])
            self.add_module(f"down_{level}", _named(max_pooling=nn.MaxPool3d(2), convs=pair))
        for level in range(LEVELS, 0, -1):
            enlarged, outputs = (widths[level] // 2, widths[level - 1]) if level > 1 else (widths[1], widths[-1])
            upsample = _named(deconv=nn.ConvTranspose3d(widths[level], enlarged, 2, 2))
            pair = _pair(widths[level - 1] + enlarged, outputs)
            self.add_module(f"upcat_{level}", nn.ModuleDict({"upsample": upsample, "convs": pair}))
        self.final_conv = nn.Conv3d(widths[-1], 1, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = [self.conv_0(x)]
        for level in range(1, LEVELS + 1):
            skips.append(self.get_submodule(f"down_{level}")(skips[-1]))
        x = skips.pop()
        for level in range(LEVELS, 0, -1):
            upsample, pair = self.get_submodule(f"upcat_{level}").children()
            x = pair(torch.cat([skips.pop(), upsample(x)], dim=1))
        return self.final_conv(x)


def _pair(inputs: int, outputs: int) -> nn.Sequential:
    first, second = (
        _named(
            conv=nn.Conv3d(channels, outputs, 3, padding=1, bias=False),
            adn=_named(N=nn.BatchNorm3d(outputs), A=nn.ReLU(inplace=True)),
        )
        for channels in (inputs, outputs)
    )
    return _named(conv_0=first, conv_1=second)


def _named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))
