"""Active learning against random choice on the real nodule crops: click Dice by number of labels, three seeds."""

import numpy as np
import torch
from matplotlib.figure import Figure

from benchmarks.clicking import crop_dice
from ctlabel.learning.selection import most_informative
from ctlabel.pipelines.common.pipeline import Example
from ctlabel.pipelines.common.training import Budget
from ctlabel.pipelines.common.weights import Weights
from ctlabel.pipelines.nodule.networks import unet
from ctlabel.pipelines.nodule.outliner import CHANNELS, outline
from ctlabel.pipelines.nodule.outliner_fitting import fit_outliner
from recipes.nodule_data import crop_examples, crops, outliner_lungs
from recipes.public_data import REPOSITORY

COUNTS = (6, 12, 24, 48)
SEEDS = (0, 1, 2)
POOL = 150
FIRST_STEPS, LATER_STEPS = 200, 100
SETTINGS = {"architecture": "plain", "width": 4}


def appraise(example: Example, weights: Weights) -> tuple[float, list[float]]:
    """The model's doubt and its own outline's size and density. The crop's label is not looked at."""
    crop, spacing = example["crop"], example["spacing"]
    found = outline(crop, spacing, weights, [np.array(crop.shape) // 2])
    values = crop[found.mask.box][found.mask.voxels]
    return found.doubt, [np.log(found.mask.count * spacing.prod()), values.mean(), np.mean(crop > -300), spacing[0]]


def choose_actively(pool: list[Example], taken: list[int], count: int, weights: Weights) -> list[int]:
    doubts, descriptions = map(np.array, zip(*(appraise(example, weights) for example in pool), strict=True))
    taken = list(taken)
    while len(taken) < count:
        free = [index for index in range(len(pool)) if index not in taken]
        taken.append(free[most_informative(doubts[free], descriptions[free], descriptions[taken])])
    return taken


def trained(start: Weights | None, labelled: list[Example], seed: int) -> Weights:
    torch.manual_seed(seed)
    network = unet(SETTINGS["architecture"], CHANNELS, SETTINGS["width"])
    if start:
        start.fill("outliner", network)
    budget = Budget(steps=LATER_STEPS if start else FIRST_STEPS, seed=100 * seed + len(labelled))
    fit_outliner(network, labelled, outliner_lungs(), budget, 3e-3)
    return Weights.of(SETTINGS, outliner=network)


def curves(seed: int) -> dict[str, list[float]]:
    """Both strategies start from the same random labels and the same network."""
    every = crop_examples("training")
    pool = [every[index] for index in np.random.default_rng(seed).permutation(len(every))[:POOL]]
    first = trained(None, pool[: COUNTS[0]], seed)
    start, results = crop_dice(crops("test"), first).mean(), {}
    for strategy in ("random", "active"):
        weights, taken, results[strategy] = first, list(range(COUNTS[0])), [start]
        for count in COUNTS[1:]:
            taken = list(range(count)) if strategy == "random" else choose_actively(pool, taken, count, weights)
            weights = trained(weights, [pool[index] for index in taken], seed)
            results[strategy].append(crop_dice(crops("test"), weights).mean())
        print(f"seed {seed}, {strategy}:", np.round(results[strategy], 3), flush=True)
    return results


def main() -> None:
    runs, figure = [curves(seed) for seed in SEEDS], Figure(figsize=(6.4, 4.2), layout="constrained")
    plot = figure.subplots()
    for strategy, colour in (("random", "grey"), ("active", "tab:blue")):
        dice = np.array([run[strategy] for run in runs])
        print(strategy, dice.mean(axis=0).round(3))
        plot.plot(COUNTS, dice.T, color=colour, alpha=0.3, linewidth=1)
        plot.plot(COUNTS, dice.mean(axis=0), "o-", color=colour, label=f"{strategy}: mean of three seeds")
    plot.set(xscale="log", xlabel="Labelled nodules", ylabel="Click Dice on test patients")
    plot.set_xticks(COUNTS, map(str, COUNTS))
    plot.minorticks_off()
    plot.legend()
    figure.savefig(REPOSITORY / "docs" / "images" / "active-learning.png", dpi=110)


if __name__ == "__main__":
    main()
