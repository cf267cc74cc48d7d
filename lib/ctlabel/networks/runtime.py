"""Where networks run and in what precision: CUDA when present, and bfloat16 where the hardware has it."""

import logging
import os
import re
from functools import cache, partial
from typing import TypeVar

import numpy as np
import torch

from ctlabel.errors import Refusal

DEVICE_VARIABLE = "CTLABEL_DEVICE"
Network = TypeVar("Network", bound=torch.nn.Module)
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


@cache
def device() -> torch.device:
    """Return the device that `CTLABEL_DEVICE` names, or else a GPU that works, or else the CPU."""
    chosen = os.environ.get(DEVICE_VARIABLE, "").strip().lower() or "auto"
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,2})?", chosen):
        raise Refusal(f"{DEVICE_VARIABLE} cannot be {chosen[:40]!r}; choose auto, cpu, cuda or one GPU such as cuda:1.")
    if chosen == "cpu" or (chosen == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    gpu = torch.device("cuda" if chosen == "auto" else chosen)
    try:  # a GPU can be present, yet too old or too new for this build of PyTorch
        ones = torch.ones(1, 1, 2, 2, device=gpu)
        torch.nn.functional.conv2d(ones, ones).item()
    except (RuntimeError, AssertionError) as error:
        problem = f"The installed PyTorch cannot use the GPU ({' '.join(str(error).split())[:200]})"
        if chosen != "auto":
            raise Refusal(f"{problem}; unset {DEVICE_VARIABLE} to use the CPU.") from error
        logging.getLogger(__name__).warning("%s, so ctlabel uses the CPU.", problem)
        return torch.device("cpu")
    return gpu


@cache
def has_bfloat16() -> bool:
    if device().type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Elsewhere it is emulated, and slower than float32. oneDNN can be told to leave the instructions alone.
    return bool(torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def on_device(network: Network) -> Network:
    for parameter in network.to(device()).parameters():
        if parameter.ndim in CHANNELS_LAST:
            parameter.data = parameter.data.contiguous(memory_format=CHANNELS_LAST[parameter.ndim])
    for module in network.modules():
        if isinstance(module, torch.nn.Conv3d):
            module.forward = partial(_convolve, module)  # type: ignore[method-assign]
    return network


def _convolve(convolution: torch.nn.Conv3d, input: torch.Tensor) -> torch.Tensor:
    # On CPUs, oneDNN's bfloat16 weight gradient reads stray memory when the input is two voxels deep.
    if input.shape[2] == 2 and torch.is_grad_enabled():
        with torch.autocast(input.device.type, enabled=False):
            return torch.nn.Conv3d.forward(convolution, input.float())
    return torch.nn.Conv3d.forward(convolution, input)


def forward(network: torch.nn.Module, batch: torch.Tensor) -> torch.Tensor:
    """Float32 output, on the network's device."""
    batch = batch.to(device()).contiguous(memory_format=CHANNELS_LAST[batch.ndim])
    with torch.autocast(device().type, torch.bfloat16, enabled=has_bfloat16()):
        return network(batch).float()


def infer(network: torch.nn.Module, batch: np.ndarray | torch.Tensor) -> torch.Tensor:
    with torch.inference_mode():
        return forward(network, torch.as_tensor(batch)).cpu()
