"""Making a trained network quicker to run, with the same result but for rounding."""

from functools import cache

import torch
from torch import nn

from ctlabel.networks.runtime import CHANNELS_LAST, device, has_bfloat16

_CONVOLUTIONS, _NORMS = (nn.Conv2d, nn.Conv3d), (nn.BatchNorm2d, nn.BatchNorm3d)


def fuse(network: nn.Module) -> None:
    """Replace each run of convolution, batch norm and ReLU with one step, in place. The network can then not train."""
    for block in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        layers = _layers(block)
        for (owner, name), norm, activation in zip(layers, layers[1:], layers[2:], strict=False):
            first, second, third = (getattr(*place) for place in ((owner, name), norm, activation))
            if type(first) in _CONVOLUTIONS and type(second) in _NORMS and type(third) is nn.ReLU:
                setattr(owner, name, _Fused(nn.utils.fuse_conv_bn_eval(first, second)))
                setattr(*norm, nn.Identity())
                setattr(*activation, nn.Identity())


def _layers(block: nn.Sequential) -> list[tuple[nn.Module, str]]:
    """List where each layer is kept, in the order that they run. Dropout does nothing outside training."""
    layers: list[tuple[nn.Module, str]] = []
    for name, layer in block.named_children():
        if isinstance(layer, nn.Sequential):
            layers += _layers(layer)
        elif not isinstance(layer, nn.Dropout | nn.Dropout3d):
            layers.append((block, name))
    return layers


@cache
def _has_onednn() -> bool:
    """Tell whether this is PyTorch's x86 build, whose library can apply ReLU as it convolves."""
    is_x86 = device().type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return is_x86 and torch.backends.mkldnn.is_available()


class _Fused(nn.Module):
    """A convolution and its ReLU. On x86, the weights are laid out for oneDNN once, and not at every call."""

    def __init__(self, convolution: nn.Conv2d | nn.Conv3d) -> None:
        super().__init__()
        self.convolution = convolution.requires_grad_(False)
        self._dtype = torch.bfloat16 if has_bfloat16() else torch.float32
        self._geometry = (convolution.padding, convolution.stride, convolution.dilation, convolution.groups)
        self._packed: torch.Tensor | None = None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not _has_onednn():
            return self.convolution(x).relu_()
        x, onednn = x.to(self._dtype, memory_format=CHANNELS_LAST[x.ndim]), torch.ops.mkldnn
        if self._packed is None:
            weight = self.convolution.weight.to(self._dtype)
            self._packed = onednn._reorder_convolution_weight(weight, *self._geometry, x.shape)
        return onednn._convolution_pointwise(x, self._packed, self.convolution.bias, *self._geometry, "relu", [], "")
