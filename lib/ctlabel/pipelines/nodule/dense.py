"""The published way to find nodules: the U-Net slid over the lungs in 96x96x16 patches."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage

from ctlabel.networks.losses import dice_loss
from ctlabel.networks.runtime import forward, infer
from ctlabel.networks.training import Budget, adam, train_network
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.pipeline import Example
from ctlabel.pipelines.nodule.blending import choose_site, room_for_nodule
from ctlabel.pipelines.nodule.examples import LUNG, MASK, NODULE, UNKNOWN, WIDE, equivalent_diameter
from ctlabel.pipelines.nodule.networks import NoduleUNet
from ctlabel.pipelines.nodule.region import Region

PATCH = (16, 96, 96)
BATCH = 6
LEARNING_RATE = 1e-3
BLENDED_NODULES = 3
SCALE_HU = (-1000, 400)
OUTSIDE_HU = 40


def scaled_lungs(hu: np.ndarray, lungs: np.ndarray) -> np.ndarray:
    """From 0 to 1, with bone, table and all else outside the lungs replaced by plain soft tissue."""
    return np.clip(
        (np.where(lungs, hu, OUTSIDE_HU).astype(np.float32) - SCALE_HU[0]) / np.float32(np.ptp(SCALE_HU)), 0, 1
    )


def dense_network(width: int) -> NoduleUNet:
    """It starts out calling everything background, as nearly everything is."""
    network = NoduleUNet(width=width)
    network.classify.bias = torch.nn.Parameter(torch.tensor([-4.0]))
    return network


def dense_candidates(region: Region, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
    """Rows of (z, y, x, diameter), and each one's mean chance."""
    from monai.inferers import sliding_window_inference

    network = weights.network("dense", lambda: dense_network(weights.settings["width"]))
    image = torch.from_numpy(scaled_lungs(region.hu, region.lungs))[None, None]
    chance = sliding_window_inference(image, PATCH, 2, lambda patches: infer(network, patches).sigmoid())[0, 0].numpy()
    parts, _ = ndimage.label((chance > 0.5) & region.lungs)
    rows, chances = [], []
    for part, box in enumerate(ndimage.find_objects(parts), 1):
        inside = parts[box] == part
        rows.append([*(np.argwhere(inside).mean(axis=0) + [s.start for s in box]), equivalent_diameter(inside.sum())])
        chances.append(chance[box][inside].mean())
    return np.reshape(rows, (-1, 4)), np.array(chances)


def fit_dense(network: NoduleUNet, nodules: Sequence[Example], lungs: Sequence[Example], budget: Budget) -> int:
    def batch_loss(rng: np.random.Generator) -> torch.Tensor:
        patches = [_patch(lungs[index], nodules, rng) for index in rng.integers(len(lungs), size=BATCH)]
        image, target, known = (torch.from_numpy(np.stack(layers)) for layers in zip(*patches, strict=True))
        found = forward(network, image[:, None]).sigmoid()
        known, target = known[:, None].to(found.device), target[:, None].to(found.device)
        return dice_loss(found * known, target * known, pooled=True)[0]

    return train_network("dense", network, batch_loss, budget, adam(LEARNING_RATE, weight_decay=0))


def _patch(lung: Example, nodules: Sequence[Example], rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    own = lung["nodules"]
    centre = rng.choice(own)[:3] if len(own) and rng.random() < 0.4 else choose_site(lung, 4, rng)
    start = np.maximum(centre - np.array(PATCH) * rng.uniform(0.2, 0.8, 3), 0).astype(int)
    box = tuple(slice(s, s + n) for s, n in zip(start, PATCH, strict=True))
    hu, marks = (
        np.pad(part := lung[name][box], [(0, n - m) for n, m in zip(PATCH, part.shape, strict=True)])
        for name in ("hu", "marks")
    )
    hu, target, known = (
        hu.astype(np.float32),
        (marks & NODULE > 0).astype(np.float32),
        (marks & UNKNOWN == 0).astype(np.float32),
    )
    sites = np.argwhere((marks & LUNG > 0) & (hu < -600))
    for site in rng.choice(sites, BLENDED_NODULES) if len(sites) else ():
        layers = nodules[rng.integers(len(nodules))]["layers"]
        corner = site - np.array(layers.shape[1:]) // 2
        here = tuple(
            slice(max(c, 0), min(c + n, limit)) for c, n, limit in zip(corner, layers.shape[1:], PATCH, strict=True)
        )
        there = tuple(slice(h.start - c, h.stop - c) for h, c in zip(here, corner, strict=True))
        hu[here] += layers[WIDE][there] * room_for_nodule(torch.from_numpy(hu[here])).numpy()
        target[here] = np.maximum(target[here], layers[MASK][there] * (marks[here] & LUNG))
    return scaled_lungs(hu, marks & LUNG > 0), target, np.maximum(known, target > 0)
