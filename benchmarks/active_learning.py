"""Ways of choosing the next label against random choice, on the real nodule crops, by click Dice over five seeds.

Every run starts from the same six labels and takes the same steps. Random choice is run with 48 labels, and every way
with 33, which is 70% of them.
"""

from collections.abc import Callable

import numpy as np
import torch
from scipy.spatial.distance import cdist

from ctlabel.learning.selection import most_informative
from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights, warm_start
from ctlabel.pipelines.common.pipeline import Example
from ctlabel.pipelines.nodule.networks import unet
from ctlabel.pipelines.nodule.outliner import CHANNELS, outline
from ctlabel.pipelines.nodule.outliner_fitting import fit_outliner
from public_data.nodules import crops
from recipes.nodule_data import crop_examples, outliner_lungs
from tests.support.clicking import crop_dice

FIRST, MORE, FEWER = 6, (20, 48), (14, 33)
SEEDS = range(5)
POOL = 150
FIRST_STEPS, LATER_STEPS = 150, 100
SETTINGS = {"architecture": "plain", "width": 4}
# Given the candidates' uncertainties and descriptions, and the descriptions of those taken, it returns a candidate.
Choice = Callable[[np.ndarray, np.ndarray, np.ndarray], int]


def most_typical(uncertainties: np.ndarray, descriptions: np.ndarray, taken: np.ndarray) -> int:
    """Choose the candidate that brings the others nearest to a labelled one, each counting by its uncertainty."""
    spread = np.concatenate([descriptions, taken]).std(axis=0) + 1e-9
    nearest = cdist(descriptions / spread, taken / spread).min(axis=1)
    distances = np.minimum(cdist(descriptions / spread, descriptions / spread), nearest)
    return int((distances @ uncertainties).argmin())


RUNS: dict[str, tuple[Choice | None, tuple[int, ...]]] = {
    "random, 48": (None, MORE),
    "random, 33": (None, FEWER),
    "uncertain and unlike the labelled, 33": (most_informative, FEWER),
    "typical, 33": (lambda uncertainties, *rest: most_typical(np.ones_like(uncertainties), *rest), FEWER),
    "typical of the uncertain, 33": (most_typical, FEWER),
}


def appraise(pool: list[Example], weights: Weights) -> tuple[np.ndarray, np.ndarray]:
    """Return the model's uncertainty on each crop, and its own outline's size and density. No label is looked at."""
    uncertainties, descriptions = [], []
    for example in pool:
        crop, spacing = example["crop"], example["spacing"]
        found = outline(crop, spacing, weights, [np.array(crop.shape) // 2])
        size, density = np.log(found.mask.count * spacing.prod()), crop[found.mask.box][found.mask.voxels].mean()
        uncertainties.append(found.doubt)
        descriptions.append([size, density, np.mean(crop > -300), spacing[0]])
    return np.array(uncertainties), np.array(descriptions)


def extended(taken: list[int], count: int, choose: Choice, uncertainties: np.ndarray, places: np.ndarray) -> list[int]:
    taken = list(taken)
    while len(taken) < count:
        free = [index for index in range(len(places)) if index not in taken]
        taken.append(free[choose(uncertainties[free], places[free], places[taken])])
    return taken


def trained(start: Weights | None, labelled: list[Example], seed: int) -> Weights:
    torch.manual_seed(seed)
    network = unet(SETTINGS["architecture"], CHANNELS, SETTINGS["width"])
    steps = LATER_STEPS if warm_start(network, "outliner", start) else FIRST_STEPS
    fit_outliner(network, labelled, outliner_lungs(), Budget(steps=steps, seed=seed), 3e-3)
    return Weights.of(SETTINGS, outliner=network)


def final_dice(seed: int) -> dict[str, float]:
    every = crop_examples("training")
    pool = [every[index] for index in np.random.default_rng(seed).permutation(len(every))[:POOL]]
    first = trained(None, pool[:FIRST], seed)
    first_appraisal, results = appraise(pool, first), {}
    for name, (choose, counts) in RUNS.items():
        weights, taken = first, list(range(FIRST))
        for number, count in enumerate(counts, 1):
            if choose is None:
                taken = list(range(count))
            else:
                taken = extended(taken, count, choose, *(first_appraisal if number == 1 else appraise(pool, weights)))
            weights = trained(weights, [pool[index] for index in taken], 100 * number + seed)
        results[name] = crop_dice(crops("test"), weights).mean()
        print(f"seed {seed}, {name}: {results[name]:.3f}", flush=True)
    return results


if __name__ == "__main__":
    runs = [final_dice(seed) for seed in SEEDS]
    for way in RUNS:
        print(f"{way}: mean {np.mean([run[way] for run in runs]):.3f}, by seed {[round(run[way], 3) for run in runs]}")
