"""Masses, which are too large for the screen and the outliner to know. A 3D U-Net of their own draws them."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ctlabel.imaging.grid import Box, Grid, bounding_box, grown
from ctlabel.imaging.hounsfield import AIR_HU
from ctlabel.imaging.mask import EMPTY, Mask, separate, union
from ctlabel.imaging.resampling import resample, straight_grid
from ctlabel.imaging.volume import Volume
from ctlabel.networks.inference import probabilities_of
from ctlabel.networks.plan import COARSE_MM, Stage
from ctlabel.networks.tiles import back_to_scan
from ctlabel.networks.unet import WINDOWS_HU
from ctlabel.networks.weights import Weights

STAGE = Stage("masses", COARSE_MM, 4, WINDOWS_HU)
MIN_MASS_ML = 2.5
EDGE = 0.5  # the probability at a mass's outline
CONTEXT_MM, CLICK_CONTEXT_MM = 25, 90
MIN_LUNG_SHARE = 0.1  # of a mass; one with less is mediastinal, or is no mass


@dataclass(frozen=True)
class Detection:
    mask: Mask
    confidence: float


def find_masses(volume: Volume, lungs: np.ndarray, weights: Weights) -> list[Detection]:
    """Outline each mass that lies at least partly in the lungs. Consolidation looks the same, and is found too.

    The confidence is the probability that the smallest mass's worth of its voxels reach.
    """
    box = bounding_box(lungs, CONTEXT_MM / volume.grid.spacing_kji)
    if box is None:
        return []
    (probability, grid), masses = _probabilities(volume, box, weights), []
    for piece in separate(probability > EDGE):
        mask = _on_scan(piece, probability, grid, volume) if piece.count * grid.voxel_ml >= MIN_MASS_ML else EMPTY
        if mask and lungs[mask.box][mask.voxels].mean() > MIN_LUNG_SHARE:
            surest = np.sort(probability[piece.box][piece.voxels])[-int(MIN_MASS_ML / grid.voxel_ml)]
            masses.append(Detection(mask, float(surest)))
    return masses


def mass_at(volume: Volume, weights: Weights, click: np.ndarray) -> Mask:
    """Outline the mass that a voxel lies in; nothing if the network sees none there."""
    box = grown(tuple(slice(c, c + 1) for c in click), CLICK_CONTEXT_MM / volume.grid.spacing_kji, volume.hu.shape)
    probability, grid = _probabilities(volume, box, weights)
    at = grid.to_index(volume.grid.to_lps(click[::-1]))[::-1].round().astype(int).clip(0, np.array(grid.shape) - 1)
    near = Mask.filling(grown(tuple(slice(c, c + 1) for c in at), 2, grid.shape))
    piece = max(separate(probability > EDGE), key=near.overlap, default=EMPTY)
    is_there = piece.overlap(near) and piece.count * grid.voxel_ml >= MIN_MASS_ML
    return _on_scan(piece, probability, grid, volume) if is_there else EMPTY


def _probabilities(volume: Volume, box: Box, weights: Weights) -> tuple[np.ndarray, Grid]:
    source = volume.grid.cropped(box)
    grid = straight_grid(source, STAGE.spacing_mm)
    return probabilities_of(resample(volume.hu[box], source, grid, outside=AIR_HU), weights, STAGE, rows=[0])[0], grid


def _on_scan(piece: Mask, probability: np.ndarray, grid: Grid, volume: Volume) -> Mask:
    box = grown(piece.box, 2, grid.shape)
    own = probability[box] * ndimage.maximum_filter(piece.within(box), 3)
    return union([Mask.of(values > EDGE, slab) for slab, values in back_to_scan(own, grid.cropped(box), volume.grid)])
