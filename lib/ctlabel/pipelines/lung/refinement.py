"""Running the U-Net over a scan, and merging its answer with thresholding's finer edge."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from ctlabel.imaging.grid import bounding_box
from ctlabel.imaging.morphology import components, connected_to, fill_holes
from ctlabel.imaging.resampling import resample
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.lung.classical import Thresholded
from ctlabel.pipelines.lung.slices import Design, Stack, stack_of

SLICES_AT_ONCE = 8
SMOOTHING_Z_MM = 2.5
MIN_AIRLESS_ML = 100
CLEAR_CHANGE = 0.3  # of a voxel; a smaller disagreement with thresholding is only the coarser grid


@dataclass(frozen=True)
class Refined:
    """`shares` is [2, z, y, x] on the stack's grid: how much of each voxel is right and left lung."""

    stack: Stack
    shares: np.ndarray

    @property
    def change(self) -> np.ndarray:
        return self.shares - self.stack.hints[:, :2].swapaxes(0, 1) / np.float32(255)


def run_unet(thresholded: Thresholded, weights: Weights) -> Refined:
    return run_on_stack(stack_of(thresholded, Design.of(weights.settings).pixels), weights)


def run_on_stack(stack: Stack, weights: Weights) -> Refined:
    design = Design.of(weights.settings)
    network = weights.network("unet", design.network)
    shares = np.empty((2, *stack.hu.shape), np.float32)
    with torch.inference_mode():
        for start in range(0, len(stack.hu), SLICES_AT_ONCE):
            part = slice(start, start + SLICES_AT_ONCE)
            logits = design.logits(network, stack.hu[part], torch.from_numpy(stack.hints[part]) / 255)
            shares[:, part] = logits.softmax(dim=1)[:, 1:].transpose(0, 1).cpu().numpy()
    if design.hints != "yes":  # both channels hold either lung, and the nearest thresholded lung gives the side
        right, left = (
            ndimage.distance_transform_edt(stack.hints[:, side] < 128, stack.grid.spacing_kji)
            if stack.hints[:, side].any()
            else np.inf
            for side in (0, 1)
        )
        shares *= np.stack([right <= left, right > left])
    return Refined(stack, shares)


def merge(thresholded: Thresholded, refined: Refined) -> np.ndarray:
    """Labels on the working grid: the network's where it clearly disagrees with thresholding, else thresholding's."""
    coarse, fine = refined.stack.grid, thresholded.grid
    lungs = thresholded.lungs.copy()
    for side, share, change in zip((1, 2), refined.shares, refined.change, strict=True):
        # Slices are judged one by one; smoothing the change, not the lung, steadies it without moving the diaphragm.
        steady = ndimage.gaussian_filter1d(change, SMOOTHING_Z_MM / coarse.spacing_mm[2], axis=0, mode="nearest")
        disputed = ndimage.binary_dilation(np.abs(steady) > CLEAR_CHANGE, np.ones((1, 3, 3)))
        zone = resample(disputed.view(np.uint8), coarse, fine) > 0.25
        inside = resample(share + 0.5 * (steady - change), coarse, fine) > 0.5
        lungs[zone & ~inside & (lungs == side)] = 0
        lungs[zone & inside] = side
    for side in (1, 2):
        _tidy(lungs, side, thresholded)
    return lungs


def _tidy(lungs: np.ndarray, side: int, thresholded: Thresholded) -> None:
    """Close the gaps left between a mass and its lung. Drop stray pieces, but not a collapsed lung."""
    box = bounding_box(lungs == side, 1)
    if box is None:
        return
    lung, before = lungs[box] == side, thresholded.lungs[box] == side
    if (lung & ~before).any():
        # An airway counts as aerated, or a site could not both leave out the hila and take in the main bronchi.
        kept = connected_to(lung, (thresholded.lungs[box] > 0) | thresholded.airways[box]) & before.any()
        parts, sizes = components(lung)
        kept |= (sizes * thresholded.grid.voxel_ml >= MIN_AIRLESS_ML)[parts]
        lungs[box][lung & ~kept] = 0
        lungs[box][fill_holes(kept) & ~before & (lungs[box] == 0) & ~thresholded.airways[box]] = side
