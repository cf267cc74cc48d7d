"""Training a segmentation network from studies in which any structure, or any slice, may be unlabelled."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage, special

from ctlabel.errors import Refusal
from ctlabel.imaging.grid import bounding_box
from ctlabel.networks.augmentation import Variation, random_patch
from ctlabel.networks.examples import FULL, UNKNOWN
from ctlabel.networks.inference import probabilities_of
from ctlabel.networks.losses import segmentation_loss
from ctlabel.networks.plan import Plan, Stage
from ctlabel.networks.runtime import device, forward
from ctlabel.networks.stored_examples import Example
from ctlabel.networks.training import Budget, adam, train_on_batches
from ctlabel.networks.unet import BLOCK, FoldedUNet, fold
from ctlabel.networks.weights import Weights, warm_start

CPU_BATCH, GPU_BATCH = 2, 8
FRESH_RATE, TUNING_RATE = 4e-3, 5e-4
FROZEN_FROM = 0.75
LOCATOR_SHARE = 0.4  # of the budget
CALIBRATED_ON, OFFSETS = 3, np.linspace(-1.5, 1.5, 13)


def fit_segmentation(
    examples: Sequence[Example],
    plan: Plan,
    budget: Budget,
    *,
    start: Weights | None = None,
    features: Weights | None = None,
    rate: float | None = None,
    vary: Variation | None = None,
) -> Weights:
    """Train each stage of the plan, from `start`, or else from all but the last layer of `features`."""
    if not any(example["has_background"].any() for example in examples):
        raise Refusal("Every training study is only partly annotated; at least one complete one is needed.")
    torch.manual_seed(budget.seed)
    stages = [(plan.outliner, budget)]
    if plan.locator:
        stages = [(plan.locator, budget.part(0, LOCATOR_SHARE)), (plan.outliner, budget.part(LOCATOR_SHARE, 1))]
    networks = {}
    for stage, share in stages:
        own = [example for example in examples if stage.part in example]
        if not any(len(example["sites"]) for example in own):
            raise Refusal(f"No training patient has any {' or '.join(plan.structures)}; at least one is needed.")
        networks[stage.part] = fit_stage(
            stage, own, plan.patch, share, start=start, features=features, rate=rate, vary=vary
        )
        if stage == plan.outliner:
            _calibrate(networks[stage.part], stage, own)
    return Weights.of(plan.as_settings(), **networks)


def fit_stage(
    stage: Stage,
    examples: Sequence[Example],
    patch: Sequence[int],
    budget: Budget,
    *,
    start: Weights | None = None,
    features: Weights | None = None,
    rate: float | None = None,
    vary: Variation | None = None,
) -> FoldedUNet:
    """Train one network on random patches of the examples."""
    network, rate = stage.network(), rate or (TUNING_RATE if start else FRESH_RATE)
    if not warm_start(network, stage.part, start) and features:
        trunk = {name: tensor for name, tensor in features.part("unet").items() if not name.startswith("classify.")}
        network.load_state_dict(trunk, strict=False)
    size = GPU_BATCH if device().type == "cuda" else CPU_BATCH

    def make_batch(rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        patches = [
            random_patch(examples[number], patch, rng, vary) for number in rng.integers(len(examples), size=size)
        ]
        hu, target = (torch.stack(part) for part in zip(*patches, strict=True))
        return hu[:, None], _by_structure(fold(target))

    def batch_loss(batch: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        logits = _by_structure(forward(network, batch[0]))
        return segmentation_loss(logits, batch[1].to(logits.device))

    schedule = adam(rate).freezing_batch_norm_at(FROZEN_FROM if rate > 2 * TUNING_RATE else 0)
    train_on_batches(stage.part, network, make_batch, batch_loss, budget, schedule)
    return network


def _calibrate(network: FoldedUNet, stage: Stage, examples: Sequence[Example]) -> None:
    """Shift each structure's logits, so that a probability of a half is the edge that fits some training scans best."""
    weights = Weights.of({}, **{stage.part: network})
    scores = np.zeros((stage.structures, len(OFFSETS)))
    for example in list({id(one): one for one in examples if len(one["sites"])}.values())[:CALIBRATED_ON]:
        probabilities = probabilities_of(np.array(example["hu"]), weights, stage)
        for score, probability, target in zip(scores, probabilities, example["target"], strict=True):
            inside = (target > FULL / 2) & (target != UNKNOWN)
            if box := bounding_box(inside, 3):  # stray pieces further off are no matter of the threshold
                near = ndimage.maximum_filter(inside[box], 7) & (target[box] != UNKNOWN)
                if (near & ~inside[box]).any():
                    found, wanted = probability[box][near] > special.expit(-OFFSETS)[:, None], inside[box][near]
                    score += 2 * (found & wanted).sum(axis=1) / (found.sum(axis=1) + wanted.sum())
    best = OFFSETS[(scores - 1e-4 * np.abs(OFFSETS)).argmax(axis=1)]
    bias = network.classify.get_parameter("bias")
    bias.data += torch.from_numpy(best.repeat(BLOCK)).to(bias)


def _by_structure(folded: torch.Tensor) -> torch.Tensor:
    """[n, 8 * structure, z, y, x] to [n, structure, voxel]."""
    return folded.reshape(len(folded), folded.shape[1] // BLOCK, -1)
