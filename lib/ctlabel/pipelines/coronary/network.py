"""Running the V-Net over the heart region, and training it on the paper's patches."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from ctlabel.imaging.centrelines import centreline
from ctlabel.networks.augmentation import with_noise
from ctlabel.networks.losses import dice_loss
from ctlabel.networks.runtime import forward, infer
from ctlabel.networks.tiles import in_tiles
from ctlabel.networks.training import Budget, adam, sgd, train_network
from ctlabel.networks.weights import Weights, warm_start
from ctlabel.pipelines.common.pipeline import Example
from ctlabel.pipelines.coronary.region import HeartRegion
from ctlabel.pipelines.coronary.vnet import VNet, inputs_of

PATCH = 64
TILE, TILE_MARGIN = 96, 8  # the network is convolutional, so larger tiles than it trained on waste less overlap
STEPS_EACH_WAY = 5
VESSEL_STRIDE, BACKGROUND_STRIDE = (2, 2, 2), (2, 4, 4)
VESSEL_SHARE = 0.7
FROZEN_FROM = 0.8
SITES = 4000
CENTRELINE_WEIGHT = 0.12


def vessel_chances(hu: np.ndarray, inside: np.ndarray, blood_hu: float, weights: Weights) -> np.ndarray:
    network = weights.network("vnet", lambda: VNet(int(weights.settings["width"]), int(weights.settings["kernel"])))

    def run(tile: np.ndarray) -> np.ndarray:
        found = infer(network, inputs_of(torch.from_numpy(tile), blood_hu)[None])
        return (found[:, 1] - found[:, 0]).sigmoid().numpy()

    return in_tiles(hu, run, 1, (TILE,) * 3, TILE_MARGIN, inside)[0]


def coronary_example(region: HeartRegion, cover: np.ndarray, *, complete: bool = True) -> Example:
    """`cover` is the share of each voxel of the region that is artery."""
    rng, padding = np.random.default_rng(0), [(0, max(PATCH - n, 0)) for n in cover.shape]
    lines = np.zeros(cover.shape, bool)
    lines[tuple(centreline(cover > 0.25).T)] = True
    # Half of the background's patches lie on what is bright and thin, as bone, veins and lung vessels are.
    coarse = np.maximum(region.hu[::2, ::2, ::2], -100)
    mimics = (coarse - ndimage.grey_opening(coarse, 5) > 150) & (region.inside & (cover == 0))[::2, ::2, ::2]
    background = [2 * np.argwhere(mask) for mask in (region.inside[::2, ::2, ::2], mimics) if mask.any()]
    arrays = {
        "hu": region.hu.round().astype(np.int16),
        "mask": (cover > 0.5) | lines,
        "lines": lines,
        "inside": region.inside,
    }
    return {
        **{name: np.pad(array, padding, "edge") for name, array in arrays.items()},
        "vessel_sites": rng.choice(np.argwhere(cover > 0.5), SITES),
        "background_sites": np.concatenate([rng.choice(sites, SITES) for sites in background]),
        "blood_hu": np.array([region.blood_hu]),
        "complete": np.array([complete]),
    }


def patch_corner(example: Example, rng: np.random.Generator) -> np.ndarray:
    on_vessel = rng.random() < VESSEL_SHARE
    sites, stride = ("vessel_sites", VESSEL_STRIDE) if on_vessel else ("background_sites", BACKGROUND_STRIDE)
    centre = rng.choice(example[sites]) + rng.integers(-STEPS_EACH_WAY, STEPS_EACH_WAY + 1, 3) * stride
    return np.clip(centre - PATCH // 2, 0, np.array(example["hu"].shape) - PATCH)


def fit_vnet(examples: Sequence[Example], start: Weights | None, settings: Mapping[str, Any], budget: Budget) -> VNet:
    torch.manual_seed(budget.seed)
    network = VNet(int(settings["width"]), int(settings["kernel"]))
    continuing = warm_start(network, "vnet", start)

    def batch_loss(rng: np.random.Generator) -> torch.Tensor:
        example = examples[rng.integers(len(examples))]
        box = tuple(slice(c, c + PATCH) for c in patch_corner(example, rng))
        hu, target, lines, inside = (
            torch.from_numpy(example[n][box].astype(np.float32)) for n in ("hu", "mask", "lines", "inside")
        )
        hu = with_noise(hu, rng, offset_hu=12)
        logits = forward(network, inputs_of(hu, float(example["blood_hu"][0]) * np.exp(rng.normal(0, 0.12)))[None])[0]
        logit, target = logits[1] - logits[0], target.to(logits.device)
        known = inside.to(logits.device) if example["complete"][0] else target
        # Without the cross-entropy, a patch with no vessel would teach nothing.
        overlap = dice_loss((logit.sigmoid() * known)[None, None], (target * known)[None, None])[0]
        # Dice hardly notices a thin branch, and its centreline counts as much as a thick one's.
        missed = functional.softplus(-logit[lines.to(logit.device) > 0]).sum() / (lines.sum().item() + 20)
        return (
            overlap
            + CENTRELINE_WEIGHT * missed
            + 15 * functional.binary_cross_entropy_with_logits(logit, target, known)
        )

    scale = 0.25 if continuing else 1
    schedule = (
        sgd(lambda done: 0.03 * scale * (1 - done) ** 0.9) if settings["optimiser"] == "sgd" else adam(3e-3 * scale)
    )
    train_network(
        "vnet", network, batch_loss, budget, schedule.freezing_batch_norm_at(0 if continuing else FROZEN_FROM)
    )
    return network
