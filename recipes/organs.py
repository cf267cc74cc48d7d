"""Rebuilds the shipped `mediastinum` and `liver` weights: python -m recipes.organs

One network learns all five organs from model-labelled masks, and each model takes its own outputs. It is scored on two
patients that it has not seen, and then trained further with them, on larger patches. The aorta stays with the
network of release 0.1.0, which is carried over: this one leaves gaps in it on scans without contrast.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ctlabel.networks.examples import FULL
from ctlabel.networks.examples import examples_of as network_examples
from ctlabel.networks.fitting import fit_segmentation
from ctlabel.networks.plan import Plan
from ctlabel.networks.stored_examples import stored_examples
from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.organ_variations import vary_organs
from ctlabel.pipelines.common.pipeline import Example, Truth
from ctlabel.pipelines.common.segmentation import TUNING_PATCH
from ctlabel.synthetic.chest import synthetic_chest
from public_data.scans import CHEST_PATIENTS
from recipes.folders import PIPELINE_FOLDER, WORK
from recipes.lung import HELD_OUT
from recipes.organ_masks import GUIDES, ORGANS, labelled_scan

STEPS, LAST_STEPS, LAST_RATE = 7000, 7000, 3e-3
MODELS = {"mediastinum": ORGANS[:4], "liver": ORGANS[4:]}
PLAN = Plan(tuple(ORGANS))
LAST_PLAN = replace(PLAN, patch=(48, 64, 64))
fit = partial(fit_segmentation, vary=partial(vary_organs, ORGANS))


def example_of(name: str) -> Example:
    def make() -> list[Example]:
        if name in GUIDES:
            volume, masks = labelled_scan(name)
        else:
            chest = synthetic_chest(int(name.removeprefix("synthetic-")))
            volume, masks = chest.volume, chest.truth
        return network_examples(volume, {organ: Truth(masks[organ]) for organ in ORGANS}, PLAN)

    example = dict(stored_examples(WORK / "organ-examples" / name, make)[0])
    # The oesophagus is the hardest, so more patches are centred on it.
    layer = example["target"][ORGANS.index("esophagus")]
    on_it = example["sites"][layer[tuple(example["sites"].T)] > FULL / 2]
    return {**example, "sites": np.concatenate([example["sites"], on_it, on_it])}


def examples_of(names: Sequence[str]) -> list[Example]:
    chests = [name for name in names if name in CHEST_PATIENTS]
    return [*map(example_of, [*names, *chests])] * 3 + [example_of(f"synthetic-{seed}") for seed in range(900, 903)]


def without_held_out() -> Weights:
    examples = examples_of([name for name in GUIDES if name not in HELD_OUT])
    return fit(examples, replace(PLAN, patch=TUNING_PATCH), Budget(steps=STEPS, checkpoints=WORK / "organ-checkpoints"))


def only(weights: Weights, organs: Sequence[str]) -> Weights:
    rows = slice(8 * ORGANS.index(organs[0]), 8 * ORGANS.index(organs[-1]) + 8)
    tensors = {name: t[rows].clone() if ".classify." in name else t for name, t in weights.tensors.items()}
    return Weights(tensors, replace(PLAN, structures=tuple(organs)).as_settings())


def main() -> None:
    budget = Budget(steps=LAST_STEPS, seed=1, checkpoints=WORK / "organ-checkpoints" / "last")
    weights = fit(examples_of([*GUIDES, *HELD_OUT]), LAST_PLAN, budget, start=without_held_out(), rate=LAST_RATE)
    for model, organs in MODELS.items():
        path, own = PIPELINE_FOLDER / model / "weights.safetensors", only(weights, organs)
        shipped = Weights.load(path)
        kept = Plan.of(shipped.settings).kept
        carried = {name: tensor for name, tensor in shipped.tensors.items() if name.partition(".")[0] in kept.values()}
        Weights(own.tensors | carried, replace(Plan.of(own.settings), kept=kept).as_settings()).save(path)


if __name__ == "__main__":
    main()
