"""Training the organ network from studies in which any of its organs may be unlabelled."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch.nn import functional

from ctlabel.errors import Refusal
from ctlabel.imaging.resampling import resample
from ctlabel.imaging.volume import Volume
from ctlabel.pipelines.common.organs.augmentation import random_patch
from ctlabel.pipelines.common.organs.network import OrganNet, coarse_scan, fold
from ctlabel.pipelines.common.pipeline import Example, Truth
from ctlabel.pipelines.common.runtime import forward
from ctlabel.pipelines.common.training import Budget, adam, train_network
from ctlabel.pipelines.common.weights import Weights

BATCH = 2
FRESH_RATE, TUNING_RATE = 4e-3, 5e-4
SETTLED_SHARE = 0.75
SITES_AN_ORGAN = 100


def organ_example(volume: Volume, truth: Mapping[str, Truth], organs: Sequence[str]) -> Example:
    hu, grid = coarse_scan(volume)
    labels, sites, rng = np.zeros(hu.shape, np.uint8), [np.zeros((0, 3), int)], np.random.default_rng(0)
    for value, organ in enumerate(organs, 1):
        if organ in truth:
            mask = resample(truth[organ].mask.view(np.uint8), volume.grid, grid) > 0.5
            labels[mask] = value
            if mask.any():
                sites.append(rng.choice(np.argwhere(mask), SITES_AN_ORGAN))
    if not labels.any():
        raise Refusal(f"its label of {', '.join(truth)} is empty or lies outside the body.")
    complete = np.array([organ in truth and truth[organ].complete for organ in organs])
    return {"hu": hu.round().astype(np.int16), "labels": labels, "complete": complete, "sites": np.concatenate(sites)}


def fit_organs(
    examples: Sequence[Example], organs: Sequence[str], start: Weights | None, budget: Budget, rate: float = TUNING_RATE
) -> Weights:
    """Where nobody labelled an organ, the target is what `start` draws, so that it is neither erased nor forgotten."""
    torch.manual_seed(budget.seed)
    network = start.fill("unet", OrganNet(len(organs))) if start else OrganNet(len(organs))

    def batch_loss(rng: np.random.Generator) -> torch.Tensor:
        chosen = [examples[number] for number in rng.integers(len(examples), size=BATCH)]
        patches = [random_patch(example, list(organs), rng) for example in chosen]
        hu, labels = (torch.stack(part)[:, None] for part in zip(*patches, strict=True))
        logits = _by_organ(forward(network, hu))
        values = _by_organ(fold(labels.to(logits.device)))
        target = (values == torch.arange(1, len(organs) + 1, device=logits.device)[:, None]).float()
        complete = torch.from_numpy(np.stack([example["complete"] for example in chosen])).to(logits.device)
        if start and not complete.all():
            with torch.no_grad():
                before = _by_organ(forward(start.network("unet", lambda: OrganNet(len(organs))), hu))
            target = torch.where(complete[:, None, :, None] | (values > 0), target, (before > 0).float())
        return organ_loss(logits, target)

    train_network(
        "unet", network, batch_loss, budget, adam(rate).settling_at(SETTLED_SHARE if rate > TUNING_RATE else 0)
    )
    return Weights.of({"organs": list(organs)}, unet=network)


def organ_loss(logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Dice and cross-entropy. An organ's own voxels count again, or a small one falls to nothing and stays there."""
    chances, errors = logits.sigmoid(), functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    parts = (chances * target, chances, target, errors * target)
    shared, drawn, size, missed = (part.sum(dim=(0, 1)).sum(dim=1) for part in parts)
    by_organ = 1 - (2 * shared + 30) / (drawn + size + 30) + 0.06 * missed / (size + 30)
    return (by_organ * (size > 0)).mean() + 4 * errors.mean()


def _by_organ(folded: torch.Tensor) -> torch.Tensor:
    """[n, block, organ, 8]"""
    return folded.permute(0, 2, 3, 4, 1).reshape(len(folded), -1, folded.shape[1] // 8, 8)
