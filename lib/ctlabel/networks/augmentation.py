"""Training patches with another build, contrast phase and scanner than the scan that they come from."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional

from ctlabel.imaging.hounsfield import AIR_HU
from ctlabel.networks.contrast import without_contrast
from ctlabel.networks.examples import FULL, UNKNOWN
from ctlabel.networks.stored_examples import Example

ON_A_SITE = 0.7  # of the patches; the others lie anywhere
Patch = tuple[torch.Tensor, torch.Tensor]  # HU as [z, y, x], and the target as [structure, z, y, x]
Variation = Callable[[torch.Tensor, torch.Tensor, np.random.Generator], Patch]  # one that is particular to a model


def random_patch(
    example: Example, patch: Sequence[int], rng: np.random.Generator, vary: Variation | None = None
) -> Patch:
    """Return HU as [z, y, x], and the target as [structure, z, y, x], which is NaN where nothing is known."""
    hu, target = _warped(example, np.array(patch), rng)
    hu = _with_other_contrast(hu, rng)
    if vary:
        hu, target = vary(hu, target, rng)
    if rng.random() < 0.15:  # a small, round field of view
        y, x = (torch.arange(n) - n / 2 + rng.normal(0, n / 8) for n in patch[1:])
        beyond = y[:, None] ** 2 + x**2 > (rng.uniform(0.42, 0.62) * patch[1]) ** 2
        hu, target = hu.masked_fill(beyond, AIR_HU), target.masked_fill(beyond, 0)
    if rng.random() < 0.25:  # thick slices
        slices = functional.adaptive_avg_pool3d(hu[None, None], (int(patch[0] / rng.uniform(1.5, 3.5)), None, None))
        hu = functional.interpolate(slices, tuple(patch), mode="trilinear")[0, 0]
    return with_noise(hu, rng, offset_hu=7), target


def with_noise(hu: torch.Tensor, rng: np.random.Generator, *, offset_hu: float) -> torch.Tensor:
    """Return the patch as from another scanner: with an offset of about this size, and up to 16 HU of noise."""
    offset, level = rng.normal(0, offset_hu), rng.uniform(0, 4) ** 2
    return hu + offset + level * torch.from_numpy(rng.standard_normal(tuple(hu.shape), np.float32))


def smooth_field(cells: int, shape: Sequence[int], rng: np.random.Generator) -> torch.Tensor:
    """Return smooth noise with about so many bumps across."""
    knots = torch.from_numpy(rng.standard_normal((1, 1, cells * 3 // 5, cells, cells), np.float32))
    return functional.interpolate(knots, tuple(shape), mode="trilinear")[0, 0]


def _warped(example: Example, patch: np.ndarray, rng: np.random.Generator) -> Patch:
    shape, half = np.array(example["hu"].shape), patch / 2
    on_a_site = len(example["sites"]) and rng.random() < ON_A_SITE
    centre = rng.choice(example["sites"]) + rng.normal(0, 0.3 * half) if on_a_site else rng.uniform(0, shape)
    margin = np.minimum(half * (0.8, 0.6, 0.6), shape / 2)
    rotation = Rotation.from_rotvec(rng.normal(0, (0.16, 0.1, 0.1))).as_matrix()
    transform = rotation * np.exp(rng.normal(0, 0.08) + rng.normal(0, 0.09, 3))
    offsets = np.stack(np.meshgrid(*(np.linspace(-1, 1, 5) * (n - 1) / 2 for n in patch), indexing="ij"), axis=-1)
    knots = offsets @ transform.T + np.clip(centre, margin, shape - margin)
    knots += rng.normal(0, rng.uniform(0, 0.032) * patch, knots.shape)
    low = np.clip(knots.min(axis=(0, 1, 2)), 0, shape - 1).astype(int)
    high = np.clip(knots.max(axis=(0, 1, 2)) + 2, low + 1, shape).astype(int)
    box = tuple(map(slice, low, high))
    relative = torch.from_numpy(((2 * (knots - low) + 1) / (high - low) - 1)[..., ::-1].astype(np.float32))
    points = functional.interpolate(
        relative.permute(3, 0, 1, 2)[None], patch.tolist(), mode="trilinear", align_corners=True
    ).permute(0, 2, 3, 4, 1)
    stored = example["target"][:, *box]
    # Most structures are nowhere in most patches, and need no warping.
    varying = [number for number, layer in enumerate(stored) if layer.min() != layer.max()]
    shares = np.where(stored[varying] == UNKNOWN, np.float32("nan"), stored[varying] / np.float32(FULL))
    layers = torch.from_numpy(np.concatenate([example["hu"][box][None].astype(np.float32), shares]))
    warped = functional.grid_sample(layers[None], points, "bilinear", "border", align_corners=False)[0]
    constants = [np.nan if layer.flat[0] == UNKNOWN else layer.flat[0] / FULL for layer in stored]
    target = torch.tensor(constants, dtype=torch.float32).view(-1, 1, 1, 1).repeat(1, *patch)
    target[varying] = warped[1:]
    return warped[0], target


def _with_other_contrast(hu: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    draw = rng.random()
    if draw < 0.35:
        return torch.from_numpy(without_contrast(hu.numpy(), rng))
    if draw < 0.75:
        gain = np.exp(rng.normal(0, 0.35)) * (0.35 * smooth_field(5, hu.shape, rng)).exp()
        return hu + (hu - 45).clamp(0, 350) * (gain - 1)
    return hu
