"""Training the outliner. A nodule is shown in its own surroundings or in another lung, off centre and at any scale."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ctlabel.networks.losses import dice_loss
from ctlabel.networks.runtime import forward
from ctlabel.networks.training import Budget, adam, train_network
from ctlabel.pipelines.common.cubes import Cube, random_turn
from ctlabel.pipelines.common.pipeline import Example
from ctlabel.pipelines.nodule.blending import choose_site, vary_values
from ctlabel.pipelines.nodule.networks import windows
from ctlabel.pipelines.nodule.outliner import MIN_STEP_MM, SIDE, click_channels, step_for

BATCH = 6
BLENDED_SHARE = 0.45
FIRST_LOOK_SHARE = 0.2


def fit_outliner(
    network: nn.Module, nodules: Sequence[Example], lungs: Sequence[Example], budget: Budget, learning_rate: float
) -> int:
    def batch_loss(rng: np.random.Generator) -> torch.Tensor:
        views = [_view(nodules[index], lungs, rng) for index in rng.integers(len(nodules), size=BATCH)]
        hu, clicks, target, known = (torch.stack(layers) for layers in zip(*views, strict=True))
        logits = forward(network, torch.cat([windows(vary_values(hu, rng, max_noise_hu=40)), clicks], dim=1))[:, 0]
        target, known = target.to(logits.device), known.to(logits.device)
        errors = functional.binary_cross_entropy_with_logits(logits, target, weight=known)
        return dice_loss((logits.sigmoid() * known)[:, None], (target * known)[:, None])[0] + 4 * errors

    return train_network("outliner", network, batch_loss, budget, adam(learning_rate))


def _view(nodule: Example, lungs: Sequence[Example], rng: np.random.Generator) -> tuple[torch.Tensor, ...]:
    """The scan, the click channels, the truth, and where the truth is known."""
    crop, mask = nodule["crop"], np.array(nodule["mask"])
    spacing = nodule["spacing"] * np.exp(rng.normal(0, 0.1))
    points = np.argwhere(mask) * spacing
    middle, extent = (points.min(axis=0) + points.max(axis=0)) / 2, float((np.ptp(points, axis=0) + spacing).max())
    clicks, background = _clicks(mask, points, spacing, extent, rng)
    if rng.random() < FIRST_LOOK_SHARE:
        cube = Cube(
            clicks[0], float(np.exp(rng.uniform(np.log(max(0.8, extent / 45)), np.log(max(1.4, extent / 18))))), SIDE
        )
    else:
        step = max(step_for(extent) * np.exp(rng.normal(0.03, 0.15)), 0.9 * MIN_STEP_MM)
        cube = Cube(middle + rng.normal(0, 1.5 * step, 3), step, SIDE)
    cube = replace(cube, turn=random_turn(rng))
    hu, target = cube.cut(crop, spacing), cube.cut(mask, spacing)
    # Distance inside the crop's nearest face, in mm.
    half = torch.tensor(np.array(crop.shape) * spacing / 2).float()
    depth = half - (cube.points_mm() + torch.tensor(spacing / 2).float() - half).abs()
    known = (depth.amin(dim=-1) > 0).float()
    if lungs and rng.random() < BLENDED_SHARE:
        lung = lungs[rng.integers(len(lungs))]
        around = replace(cube, centre_mm=choose_site(lung, extent, rng) + cube.centre_mm - middle).cut(lung["hu"], 1.0)
        own = (depth[..., 0] / max(spacing[0], 1.5) + 0.6).clamp(0, 1) * (depth[..., 1:].amin(dim=-1) / 4).clamp(0, 1)
        target = cube.cut(mask, spacing, "zeros")
        if rng.random() < 0.4:  # the new lung's wall and vessels also touch the nodule
            hu = torch.maximum(hu, around - 1000 * target)
        hu, known = torch.lerp(around, hu, own), torch.ones_like(known)
    return hu, click_channels(cube, clicks, background), target, known


def _clicks(
    mask: np.ndarray, points_mm: np.ndarray, spacing: np.ndarray, extent_mm: float, rng: np.random.Generator
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Mostly one click. Sometimes a part is cut out of `mask` and clicked as background, to teach what that means."""
    background, draw = [], rng.random()
    direction = rng.standard_normal(3)
    direction /= np.linalg.norm(direction)
    along = (points_mm - points_mm.mean(axis=0)) @ direction
    if draw < 0.06 and (cut := along > np.quantile(along, rng.uniform(0.6, 0.85))).any():
        background.append(points_mm[cut].mean(axis=0))
        mask[tuple(np.round(points_mm[cut] / spacing).astype(int).T)] = False
        points_mm = points_mm[~cut]
    elif draw < 0.16:
        background.append(points_mm[along.argmax()] + direction * rng.uniform(1.5, 2.5 + 0.3 * extent_mm))
    count = 1 if rng.random() < 0.8 else rng.integers(2, 5)
    return list(rng.choice(points_mm, count)), background
