"""Rebuilds the shipped `mediastinum` and `liver` weights: python -m recipes.organs

One network learns all five organs from model-labelled masks, and each model takes its own outputs. It is scored on two
patients that it has not seen, and then trained a little further with them.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ctlabel.networks.examples import examples_of as network_examples
from ctlabel.networks.fitting import FRESH_RATE, fit_segmentation
from ctlabel.networks.plan import Plan
from ctlabel.networks.stored_examples import stored_examples
from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.organ_variations import vary_organs
from ctlabel.pipelines.common.pipeline import Example, Truth
from ctlabel.synthetic.chest import synthetic_chest
from recipes.lung import HELD_OUT
from recipes.organ_masks import GUIDES, ORGANS, labelled_scan
from recipes.public_data import PIPELINE_FOLDER, WORK

STEPS, MORE_STEPS, LAST_STEPS = 3600, 2600, 600
MODELS = {"mediastinum": ORGANS[:4], "liver": ORGANS[4:]}
PLAN = Plan(tuple(ORGANS))
fit = partial(fit_segmentation, vary=partial(vary_organs, ORGANS))


def example_of(name: str) -> Example:
    def make() -> list[Example]:
        if name in GUIDES:
            volume, masks = labelled_scan(name)
        else:
            chest = synthetic_chest(int(name.removeprefix("synthetic-")))
            volume, masks = chest.volume, chest.truth
        return network_examples(volume, {organ: Truth(masks[organ]) for organ in ORGANS}, PLAN)

    return stored_examples(WORK / "organ-examples" / name, make)[0]


def examples_of(names: Sequence[str]) -> list[Example]:
    return [*map(example_of, names)] * 4 + [example_of(f"synthetic-{seed}") for seed in range(900, 903)]


def without_held_out() -> Weights:
    examples = examples_of([name for name in GUIDES if name not in HELD_OUT])
    first = fit(examples, PLAN, Budget(steps=STEPS, checkpoints=WORK / "organ-checkpoints"))
    again = Budget(steps=MORE_STEPS, seed=2, checkpoints=WORK / "organ-checkpoints" / "again")
    return fit(examples, PLAN, again, start=first, rate=FRESH_RATE)


def only(weights: Weights, organs: Sequence[str]) -> Weights:
    rows = slice(8 * ORGANS.index(organs[0]), 8 * ORGANS.index(organs[-1]) + 8)
    tensors = {name: t[rows].clone() if ".classify." in name else t for name, t in weights.tensors.items()}
    return Weights(tensors, replace(PLAN, structures=tuple(organs)).as_settings())


def main() -> None:
    budget = Budget(steps=LAST_STEPS, seed=1, checkpoints=WORK / "organ-checkpoints" / "last")
    weights = fit(examples_of([*GUIDES, *HELD_OUT]), PLAN, budget, start=without_held_out())
    for model, organs in MODELS.items():
        only(weights, organs).save(PIPELINE_FOLDER / model / "weights.safetensors")


if __name__ == "__main__":
    main()
