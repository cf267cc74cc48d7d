"""Other oesophagi than the few that a network is trained on. Sizes are in voxels of 2.5 mm.

It is round or flat, lies to either side, and may hold air. A network that saw only a few would learn where theirs lie.
"""

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from ctlabel.imaging.grid import bounding_box
from ctlabel.imaging.morphology import dilate
from ctlabel.networks.augmentation import smooth_field

HALF_WIDTHS, HALF_DEPTHS = (3.0, 6.2), (1.9, 3.5)
WALL = 1.4


def vary_esophagus(hu: torch.Tensor, target: torch.Tensor, layer: int, rng: np.random.Generator) -> None:
    """Change the oesophagus of a patch and of its target, in place."""
    box = bounding_box((target[layer] > 0.5).numpy(), (0, 11, 11)) or ()
    if min(hu[box].shape) < 2:
        return
    hu, target = hu[box], target[:, *box]
    if rng.random() < 0.8:
        _push(hu, target, layer, rng)
    if rng.random() < 0.55 and not target[layer].isnan().any():
        _repaint(hu.numpy(), target.numpy(), layer, rng)
    if rng.random() < 0.6:
        inside = np.clip(target[layer].nan_to_num().numpy(), 0, 1)
        depth = np.stack([ndimage.distance_transform_edt(plane > 0.5) for plane in inside])
        wall = _along(len(hu), WALL + 0.9, 0.9, rng).clip(WALL) + 0.35 * smooth_field(12, hu.shape, rng).numpy()
        lumen = np.clip(ndimage.gaussian_filter(depth, 0.5) - wall + 0.5, 0, 1)
        hu += torch.from_numpy(lumen).float() * (-950 - hu)


def _along(slices: int, mean: float, spread: float, rng: np.random.Generator) -> np.ndarray:
    """Return a value for each slice, which changes smoothly."""
    return mean + spread * smooth_field(7, (slices, 1, 1), rng).numpy()


def _push(hu: torch.Tensor, target: torch.Tensor, layer: int, rng: np.random.Generator) -> None:
    """Widen it and move it sideways. Its neighbours give way."""
    count, rows, columns = hu.shape
    near = ndimage.gaussian_filter(target[layer].nan_to_num().numpy(), (1, 3, 3))
    near /= near.max(axis=(1, 2), keepdims=True) + 0.05
    swelling, (y, x) = _along(count, rng.uniform(1, 9), 3, rng).clip(-1, 11), np.indices((rows, columns))
    x = x + swelling * np.gradient(near, axis=2) * rng.uniform(0.8, 1.3) + near * _along(count, 0, 1.8, rng)
    y = y + swelling * np.gradient(near, axis=1) * rng.uniform(0.4, 1.1) + near * _along(count, 0, 0.5, rng)
    points = torch.from_numpy(np.stack([x / (columns - 1), y / (rows - 1)], axis=-1) * 2 - 1).float()
    layers = torch.cat([hu[None], target]).transpose(0, 1)
    moved = functional.grid_sample(layers, points, padding_mode="border", align_corners=True)
    hu[:], target[:] = moved[:, 0], moved[:, 1:].transpose(0, 1)


def _repaint(hu: np.ndarray, target: np.ndarray, layer: int, rng: np.random.Generator) -> None:
    """Turn it into fat, and paint another nearby, which moulds itself to the organs and bones around it."""
    old, count, (y, x) = target[layer].copy(), len(hu), np.indices(hu.shape[1:])
    area = ndimage.gaussian_filter1d(old.sum(axis=(1, 2), keepdims=True), 1.5, axis=0) + 1e-3
    y, x = (
        axis
        - ndimage.gaussian_filter1d((old * axis).sum(axis=(1, 2), keepdims=True), 1.5, axis=0) / area
        - _along(count, 0, spread, rng)
        for axis, spread in ((y, 0.4), (x, 1.3))
    )
    angle = _along(count, 0, 0.45, rng)
    width, depth = (
        _along(count, rng.uniform(*sizes), 0.2 * sizes[0], rng).clip(1.4) for sizes in (HALF_WIDTHS, HALF_DEPTHS)
    )
    reach = np.hypot((x * np.cos(angle) + y * np.sin(angle)) / width, (y * np.cos(angle) - x * np.sin(angle)) / depth)
    inside = (1 - reach) * np.minimum(width, depth) + 0.25 * smooth_field(10, hu.shape, rng).numpy()
    is_airway = (hu < -400) & (ndimage.uniform_filter((hu < -400).astype(np.float32), (1, 9, 9)) < 0.4)
    firm = (np.nan_to_num(np.delete(target, layer, axis=0)).sum(axis=0) > 0.3) | (hu > 170) | is_airway
    room = ndimage.gaussian_filter((~firm | (old > 0.5)) * np.float32(1), 0.5) * (
        old.max(axis=(1, 2), keepdims=True) > 0.5
    )
    rim = _along(count, rng.uniform(0, 2.5), 0.8, rng)
    wiped = np.maximum(
        np.clip(inside + rim, 0, 1), ndimage.gaussian_filter(dilate(old > 0.3, 1, 1) * np.float32(1), 0.5)
    )
    grain = rng.uniform(3, 12) * rng.standard_normal(hu.shape, np.float32)
    hu += wiped * room * (rng.uniform(-95, -20) + 15 * smooth_field(10, hu.shape, rng).numpy() + grain - hu)
    hu += np.clip(0.8 * inside + 0.3, 0, 1) * room * (rng.uniform(10, 70) + grain - hu)
    target[layer] = np.clip(inside + 0.6, 0, 1) * room
