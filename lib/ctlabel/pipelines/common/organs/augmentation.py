"""Training patches with another build, contrast phase, scanner and disease than the scan they come from."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional

from ctlabel.imaging.volume import AIR_HU
from ctlabel.pipelines.common.contrast import without_contrast
from ctlabel.pipelines.common.pipeline import Example

PATCH = (48, 80, 80)
_OFFSETS = torch.stack(torch.meshgrid(*(torch.linspace(-1, 1, 5) * (n - 1) / 2 for n in PATCH), indexing="ij"), dim=-1)


def random_patch(example: Example, organs: list[str], rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    """HU and labels, both [z, y, x]."""
    hu, labels = _warped(example, rng)
    masks = {organ: labels == value for value, organ in enumerate(organs, 1)}
    hu = _with_disease(_with_other_contrast(hu, masks, rng), labels, masks, rng)
    if rng.random() < 0.15:  # a small, round field of view
        y, x = (torch.arange(n) - n / 2 + rng.normal(0, 10) for n in PATCH[1:])
        beyond = (y[:, None] ** 2 + x**2 > rng.uniform(34, 50) ** 2).expand(PATCH)
        hu, labels = hu.masked_fill(beyond, AIR_HU), labels.masked_fill(beyond, 0)
    if rng.random() < 0.25:  # thick slices
        slices = functional.adaptive_avg_pool3d(hu[None, None], (int(PATCH[0] / rng.uniform(1.5, 3.5)), *PATCH[1:]))
        hu = functional.interpolate(slices, PATCH, mode="trilinear")[0, 0]
    noise = torch.from_numpy(rng.standard_normal(PATCH, np.float32))
    return hu + rng.normal(0, 7) + rng.uniform(0, 4) ** 2 * noise, labels


def _warped(example: Example, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    shape, half = np.array(example["hu"].shape), np.array(PATCH) / 2
    on_organ = len(example["sites"]) and rng.random() < 0.75
    centre = rng.choice(example["sites"]) + rng.normal(0, (8, 12, 12)) if on_organ else rng.uniform(0, shape)
    margin = np.minimum(half * (0.8, 0.6, 0.6), shape / 2)
    turn = Rotation.from_rotvec(rng.normal(0, (0.16, 0.1, 0.1))).as_matrix()
    turn = turn * np.exp(rng.normal(0, 0.08) + rng.normal(0, 0.09, 3))
    knots = _OFFSETS.numpy() @ turn.T + np.clip(centre, margin, shape - margin)
    knots += rng.normal(0, rng.uniform(0, 1) * np.array([1.6, 2.4, 2.4]), knots.shape)
    low = np.clip(knots.min(axis=(0, 1, 2)), 0, shape - 1).astype(int)
    high = np.clip(knots.max(axis=(0, 1, 2)) + 2, low + 1, shape).astype(int)
    relative = torch.from_numpy(((2 * (knots - low) + 1) / (high - low) - 1)[..., ::-1].astype(np.float32))
    points = functional.interpolate(relative.permute(3, 0, 1, 2)[None], PATCH, mode="trilinear", align_corners=True)

    def cut(name: str, mode: str) -> torch.Tensor:
        near = torch.from_numpy(example[name][tuple(map(slice, low, high))].astype(np.float32))[None, None]
        return functional.grid_sample(near, points.permute(0, 2, 3, 4, 1), mode, "border", align_corners=False)[0, 0]

    return cut("hu", "bilinear"), cut("labels", "nearest")


def _field(cells: int, rng: np.random.Generator) -> torch.Tensor:
    knots = torch.from_numpy(rng.standard_normal((1, 1, cells * 3 // 5, cells, cells), np.float32))
    return functional.interpolate(knots, PATCH, mode="trilinear")[0, 0]


def _with_other_contrast(hu: torch.Tensor, masks: dict[str, torch.Tensor], rng: np.random.Generator) -> torch.Tensor:
    draw = rng.random()
    if draw < 0.35:
        hu = torch.from_numpy(without_contrast(hu.numpy(), rng))
    elif draw < 0.75:
        gain = np.exp(rng.normal(0, 0.35)) * (0.35 * _field(5, rng)).exp()
        hu = hu + (hu - 45).clamp(0, 350) * (gain - 1)
    if "liver" in masks and rng.random() < 0.3:  # fatty, or more enhanced
        hu = hu + masks["liver"] * (hu > -10) * rng.uniform(-50, 45)
    if "aorta" in masks and rng.random() < 0.15:
        hu = hu + masks["aorta"] * (hu > 10) * rng.uniform(0, 200)
    return hu


def _with_disease(
    hu: torch.Tensor, labels: torch.Tensor, masks: dict[str, torch.Tensor], rng: np.random.Generator
) -> torch.Tensor:
    if "liver" in masks and masks["liver"].any() and rng.random() < 0.4:
        tumour = ((_field(int(rng.integers(5, 14)), rng) - rng.uniform(0.3, 1.2)) * 8).clamp(0, 1) * masks["liver"]
        hu = hu + tumour * (rng.uniform(-65, 30) + rng.uniform(0, 20) * _field(25, rng))
    if rng.random() < 0.35:  # nodes, masses, effusion and ascites: tissue in place of fat or lung, which is no organ
        free = (labels == 0) & (hu < 0) & (hu > (-200 if rng.random() < 0.6 else -930))
        mass = ((_field(int(rng.integers(7, 20)), rng) - rng.uniform(0.4, 1.0)) * 8).clamp(0, 1) * free
        hu = torch.lerp(hu, torch.tensor(rng.uniform(0, 75), dtype=hu.dtype), mass)
    return hu
