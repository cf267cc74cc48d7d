"""Training the three-view network: focal loss, balanced batches and the paper's schedule."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from ctlabel.errors import Refusal
from ctlabel.networks.runtime import forward
from ctlabel.networks.training import Budget, sgd, train_network
from ctlabel.networks.weights import Weights, warm_start
from ctlabel.pipelines.common.pipeline import Example
from ctlabel.pipelines.lymph_node.examples import STORED_SIDE
from ctlabel.pipelines.lymph_node.network import SIDE, VIEWS, MultiViewNet, logits_of

BATCH, EPOCHS = 32, 200
CONTINUING_EPOCH = 20  # retraining joins the schedule here
MAX_TURN_DEGREES = 15
EASY_NEGATIVE_WEIGHT = 0.02
# Focal loss leaves a negative alone once it is under a half, but findings are served from well below that.
NEGATIVE_MARGIN = 1.0


def published_rate(epoch: float) -> float:
    return max(0.01 * 0.95 ** int(epoch), 1e-4)


def fit_views(examples: Sequence[Example], start: Weights | None, views: str, budget: Budget) -> MultiViewNet:
    """An epoch is a 200th of the budget. What `start` takes for a node and the label does not is drawn most."""
    from monai.losses import FocalLoss

    if not any(example["searched"][0] for example in examples):
        raise Refusal(
            "Every training study is only partly annotated; at least one complete one is needed for negatives."
        )
    positives, negatives = ([e for e in examples if len(e[kind])] for kind in ("positives", "negatives"))
    if not positives or not negatives:
        raise Refusal("The training studies need both a node and a candidate that is none.")
    torch.manual_seed(budget.seed)
    network = MultiViewNet(VIEWS[views])
    start = start if warm_start(network, "views", start) else None
    hardness = [_first_hardness(example["negatives"], start) for example in negatives]
    # Inserted nodes only keep the network from forgetting; a person's count for more.
    shares = np.array([0.3 if "inserted" in e else 1.0 for e in positives])

    def batch_loss(rng: np.random.Generator) -> torch.Tensor:
        crops, drawn = [], []
        for number in rng.choice(len(positives), BATCH // 4, p=shares / shares.sum()):
            stored = positives[number]["positives"]
            crops.append(stored[rng.integers(len(stored), size=2)])
        totals = np.array([values.sum() for values in hardness])
        for number in rng.choice(len(negatives), BATCH // 4, p=totals / totals.sum()):
            rows = rng.choice(len(hardness[number]), 2, p=hardness[number] / totals[number])
            drawn += [(number, row) for row in rows]
            crops.append(negatives[number]["negatives"][rows])
        logits = forward(network, _varied(np.concatenate(crops), rng))
        for (number, row), chance in zip(drawn, logits[BATCH // 2 :].sigmoid().tolist(), strict=True):
            hardness[number][row] = max(chance**2, 0.5 * hardness[number][row], EASY_NEGATIVE_WEIGHT)
        target = (torch.arange(BATCH, device=logits.device) < BATCH // 2).float()
        return FocalLoss(gamma=2.0, alpha=0.5)(
            (logits + (1 - target) * (NEGATIVE_MARGIN if start else 0))[:, None], target[:, None]
        )

    first = CONTINUING_EPOCH if start else 0
    train_network(
        "views", network, batch_loss, budget, sgd(lambda done: published_rate(first + done * (EPOCHS - first)))
    )
    return network


def _first_hardness(views: np.ndarray, start: Weights | None) -> np.ndarray:
    if start is None:
        return np.full(len(views), 0.25)
    middle = slice((STORED_SIDE - SIDE) // 2, (STORED_SIDE + SIDE) // 2)
    return np.maximum(
        (1 + np.exp(-logits_of(views[:, :, middle, middle], start).astype(float))) ** -2, EASY_NEGATIVE_WEIGHT
    )


def _varied(stored: np.ndarray, rng: np.random.Generator) -> torch.Tensor:
    """Flips, a small turn and shift, and other intensities."""
    count = len(stored)
    angles = np.radians(rng.uniform(-MAX_TURN_DEGREES, MAX_TURN_DEGREES, count))
    turns = np.stack([np.cos(angles), -np.sin(angles), np.sin(angles), np.cos(angles)], axis=1).reshape(-1, 2, 2)
    turns *= rng.choice([-1, 1], (count, 1, 2)) * np.exp(rng.normal(0, 0.05, (count, 1, 1))) * SIDE / STORED_SIDE
    affine = torch.from_numpy(np.concatenate([turns, rng.normal(0, 0.03, (count, 2, 1))], axis=2)).float()
    points = functional.affine_grid(affine, [count, 3, SIDE, SIDE], align_corners=False)
    hu = functional.grid_sample(torch.from_numpy(stored).float(), points, padding_mode="border", align_corners=False)
    shift, noise = (
        torch.from_numpy(a).float().view(-1, 1, 1, 1) for a in (rng.normal(0, 10, count), rng.uniform(0, 4, count) ** 2)
    )
    return hu + shift + noise * torch.from_numpy(rng.standard_normal(tuple(hu.shape), np.float32))
