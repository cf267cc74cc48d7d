"""Training the lung U-Net on stacks of slices."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from ctlabel.imaging.hounsfield import AIR_HU
from ctlabel.networks.corrections import emphasis_of
from ctlabel.networks.training import Budget, adam, train_network
from ctlabel.networks.weights import Weights, warm_start
from ctlabel.pipelines.common.pipeline import Example
from ctlabel.pipelines.lung.body import TISSUE_HU
from ctlabel.pipelines.lung.gan import Dcgan, train_gan
from ctlabel.pipelines.lung.slices import HINTS, Design, Stack, to_bytes, with_background

BATCH = 14
GAN_SLICES = 2  # the paper's 14%
GAN_BUDGET_SHARE = 0.3
CORRECTED_SLICE_SHARE = 0.65
VIEW = (0.75, 0.875)  # of the slice's height and width: the rest is air around most chests


def example_of(stack: Stack, shares: np.ndarray, known: np.ndarray) -> Example:
    """`shares` is the truth, [2, z, y, x]; `known` is [z, y, x], false where the label says nothing."""
    target = np.stack([to_bytes(layer) for layer in shares], axis=1)
    change = target.astype(np.int16) - stack.hints[:, :2]
    emphasis = emphasis_of((change.max(axis=1) > 100) & known, (change.min(axis=1) < -100) & known)
    corrected = np.sqrt(emphasis.sum(axis=(1, 2), dtype=float))
    chance = (1 - CORRECTED_SLICE_SHARE) / len(target) + CORRECTED_SLICE_SHARE * corrected / max(corrected.sum(), 20)
    # The voxels beside a correction count as much, or the network would learn to overdo it.
    weight = np.maximum(ndimage.maximum_filter(emphasis, (1, 3, 3)), 1) * known
    return {
        "hu": stack.hu.astype(np.int16),
        "hints": stack.hints,
        "target": target,
        "weight": weight.astype(np.float16),
        "chance": chance / chance.sum(),
    }


def fit_unet(
    examples: Sequence[Example], start: Weights | None, settings: Mapping[str, Any], budget: Budget
) -> Weights:
    design = Design.of(settings)
    torch.manual_seed(budget.seed)
    network = design.network()
    continuing = start is not None and Design.of(start.settings) == design and warm_start(network, "unet", start)
    gan = None
    if settings["gan"] == "yes":
        gan = train_gan(lambda count, rng: _gan_input(_draw(examples, count, rng)), budget.part(0, GAN_BUDGET_SHARE))
        budget = budget.part(GAN_BUDGET_SHARE, 1)

    def batch_loss(rng: np.random.Generator) -> torch.Tensor:
        layers = _draw(examples, BATCH - (GAN_SLICES if gan else 0), rng)
        if gan:
            layers = torch.cat([layers, _generated(gan, design.pixels, rng)])
        layers = _warp(layers, rng)
        hu = _vary_values(layers[:, 0].numpy() + AIR_HU, rng)
        hints, target, weight = layers[:, 1:-3], with_background(layers[:, -3:-1]), layers[:, -1]
        if design.hints != "yes":  # as published, it tells only lung from the rest
            target = with_background(target[:, 1:].sum(dim=1, keepdim=True))
        logits = design.logits(network, hu, hints)
        errors = functional.cross_entropy(logits, target.to(logits.device), reduction="none")
        return 10 * (errors * weight.to(logits.device)).mean()

    steps = train_network("unet", network, batch_loss, budget, adam(1.5e-3 if continuing else 3e-3))
    return Weights.of({**asdict(design), "gan": settings["gan"], "steps": steps}, unet=network)


def _draw(examples: Sequence[Example], count: int, rng: np.random.Generator) -> torch.Tensor:
    """[n, layer, y, x]: HU above air, the hints, right, left, and each voxel's weight, which is 0 if unknown."""
    drawn = []
    for index in rng.integers(len(examples), size=count):
        example = examples[index]
        k = rng.choice(len(example["chance"]), p=example["chance"])
        shares = np.concatenate([example["hints"][k], example["target"][k]]) / np.float32(255)
        hu, weight = (example[name][k][None].astype(np.float32) for name in ("hu", "weight"))
        drawn.append(np.concatenate([hu - AIR_HU, shares, weight]))
    return torch.from_numpy(np.stack(drawn))


def _gan_input(layers: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return layers[:, :1] + AIR_HU, layers[:, -3:-1]


def _generated(gan: Dcgan, pixels: int, rng: np.random.Generator) -> torch.Tensor:
    """A drawn slice has no neighbours, so its hints are its own aerated part."""
    hu, shares = gan.slices(GAN_SLICES, pixels, rng)
    aerated = shares * (hu[:, None] < TISSUE_HU)
    either, nothing = aerated.sum(axis=1, keepdims=True), np.zeros_like(hu[:, None])
    layers = [hu[:, None] - AIR_HU, aerated, nothing, *[either] * (len(HINTS) - 3), shares, nothing + 1]
    return torch.from_numpy(np.concatenate(layers, axis=1))


def _warp(layers: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Turn, stretch and bend each slice. No mirroring: the heart's side tells its bulge from a mass."""
    count, pixels = len(layers), layers.shape[-1]
    size = [round(pixels * share) for share in VIEW]
    angle = rng.normal(0, 0.09, count)
    stretch = np.exp(rng.normal(0, 0.08, (count, 1, 1)) + rng.normal(0, 0.06, (count, 1, 2))) * VIEW[::-1]
    turn = np.stack([np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)], axis=1).reshape(count, 2, 2)
    affine = np.concatenate([turn * stretch, rng.normal(0, 0.05, (count, 2, 1))], axis=2)
    points = functional.affine_grid(torch.from_numpy(affine).float(), [count, 1, *size], align_corners=False)
    bends = torch.from_numpy(rng.normal(0, 0.025, (count, 2, 5, 6))).float()
    points += functional.interpolate(bends, size, mode="bicubic").permute(0, 2, 3, 1)
    return functional.grid_sample(layers, points, padding_mode="border", align_corners=False)


def _vary_values(hu: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Other doses and calibrations, and contrast agent faded out of the vessels."""
    shape = (len(hu), 1, 1)
    fade = rng.uniform(0, 1, shape) * (rng.random(shape) < 0.5)
    faded = hu - fade * np.clip(hu - 50, 0, 250)
    noise = rng.uniform(0, 15, shape) * rng.standard_normal(hu.shape, np.float32)
    return (faded * rng.normal(1, 0.03, shape) + rng.normal(0, 10, shape) + noise).astype(np.float32)
