"""Running the U-Net over a scan, and merging its answer with thresholding's finer edge."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from ctlabel.imaging.filtering import blur_along_z
from ctlabel.imaging.grid import Box, Grid, bounding_box
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.morphology import components, dilate, fill_holes
from ctlabel.imaging.resampling import resample
from ctlabel.networks.weights import Weights
from ctlabel.parallel import in_parts, side_by_side
from ctlabel.pipelines.lung.classical import Thresholded
from ctlabel.pipelines.lung.slices import Design, Stack, stack_of

SLICES_AT_ONCE = 6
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

    @torch.inference_mode()
    def run(part: slice) -> None:
        logits = design.logits(network, stack.hu[part], torch.from_numpy(stack.hints[part]) / 255)
        shares[:, part] = logits.contiguous().softmax(dim=1)[:, 1:].transpose(0, 1).cpu().numpy()

    side_by_side(run, in_parts(len(stack.hu), SLICES_AT_ONCE))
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
    shares, changes = refined.shares, refined.change
    disputes = side_by_side(lambda lung: _disputed(shares[lung], changes[lung], coarse, fine), (0, 1))
    for side, (box, zone, inside) in enumerate(disputes, 1):
        lungs[box][zone & ~inside & (lungs[box] == side)] = 0
        lungs[box][zone & inside] = side
    tidied = side_by_side(lambda side: _tidied(lungs, side, thresholded), (1, 2))
    for side, (stray, gaps) in enumerate(tidied, 1):
        lungs[stray.box][stray.voxels] = 0
        lungs[gaps.box][gaps.voxels & (lungs[gaps.box] == 0)] = side
    return lungs


def _disputed(share: np.ndarray, change: np.ndarray, coarse: Grid, fine: Grid) -> tuple[Box, np.ndarray, np.ndarray]:
    """Return a box of the working grid, with where in it the network disagrees and where it sees this lung."""
    # Slices are judged one by one; smoothing the change, not the lung, steadies it without moving the diaphragm.
    steady = blur_along_z(change, SMOOTHING_Z_MM / coarse.spacing_mm[2], mode="nearest")
    disputed = dilate(np.abs(steady) > CLEAR_CHANGE, 1.5, (np.inf, 1, 1))
    around = bounding_box(disputed, 1)
    if around is None:
        return EMPTY.box, EMPTY.voxels, EMPTY.voxels
    box = fine.box_around(coarse.cropped(around).corners_lps())
    zone = resample(disputed.view(np.uint8), coarse, fine.cropped(box), above=0.25)
    return box, zone, resample(share + 0.5 * (steady - change), coarse, fine.cropped(box), above=0.5)


def _tidied(lungs: np.ndarray, side: int, thresholded: Thresholded) -> tuple[Mask, Mask]:
    """Return a lung's stray pieces, and the gaps left between it and a mass. A collapsed lung is no stray piece."""
    box = bounding_box(lungs == side, 1) or EMPTY.box
    lung, before = lungs[box] == side, thresholded.lungs[box] == side
    if not (lung & ~before).any():
        return EMPTY, EMPTY
    parts, sizes = components(lung)
    is_kept = sizes * thresholded.grid.voxel_ml >= MIN_AIRLESS_ML
    if before.any():
        # An airway counts as aerated, or a site could not both leave out the hila and take in the main bronchi.
        is_kept[parts[lung & ((thresholded.lungs[box] > 0) | thresholded.airways[box])]] = True
    kept = is_kept[parts]
    return Mask.of(lung & ~kept, box), Mask.of(fill_holes(kept) & ~before & ~thresholded.airways[box], box)
