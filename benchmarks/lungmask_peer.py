"""The peer for speed: lungmask's network, which works slice by slice at a fixed size."""

import time
from pathlib import Path

import SimpleITK as sitk
import torch
from lungmask import LMInferer
from lungmask.resunet import UNet

PEER_SLICES = 32


def lungmask_seconds(image: sitk.Image, folder: Path) -> float:
    """Time lungmask on some slices, and scale that to the whole scan.

    Random weights take as long as trained ones. Its clean-up is off, as noise would slow that unfairly.
    """
    network = UNet(n_classes=3, padding=True, depth=5, up_mode="upsample", batch_norm=True, residual=False)
    torch.save(network.state_dict(), folder / "random.pth")
    inferer = LMInferer(
        modelpath=str(folder / "random.pth"), force_cpu=True, volume_postprocessing=False, tqdm_disable=True
    )
    started = time.perf_counter()
    inferer.apply(image[:, :, :PEER_SLICES])
    return (time.perf_counter() - started) * image.GetDepth() / PEER_SLICES
