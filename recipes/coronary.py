"""Rebuilds the shipped coronary weights: python -m recipes.coronary

The network learns from synthetic angiograms, and then also from synthetic trees laid on real hearts. The one real scan
with thin slices, `contrast-chest`, is left out for `benchmarks.coronary`.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ctlabel.imaging.resampling import resample, resample_labels
from ctlabel.networks.stored_examples import stored_examples
from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.pipeline import Example
from ctlabel.pipelines.coronary.network import coronary_example
from ctlabel.pipelines.coronary.pipeline import CoronaryLearner
from ctlabel.pipelines.coronary.region import heart_region
from ctlabel.synthetic.real_heart import RealHeart
from public_data.scans import CHEST_PATIENTS, chest_scan
from recipes.cta_data import cta
from recipes.folders import WORK
from recipes.organ_masks import labelled_scan

CASES, ROUND_STEPS = 48, (4000, 2400, 3500)
REAL_HEARTS, TREES_A_HEART = [patient for patient in CHEST_PATIENTS if patient != "LIDC-IDRI-0002"], 6  # it is plain
SPACINGS_MM = ((0.7, 0.7, 0.7), (0.55, 0.55, 0.6), (0.7, 0.7, 0.7), (0.65, 0.65, 1.1))
SETTINGS = {"width": 8, "kernel": "3", "optimiser": "adam"}


def example_of(seed: int) -> Example:
    def make() -> list[Example]:
        case = cta(seed, SPACINGS_MM[seed % len(SPACINGS_MM)])
        region = heart_region(case.volume, case.truth["heart"])
        return [coronary_example(region, resample(case.truth["coronary_artery"], case.volume.grid, region.grid))]

    return stored_examples(WORK / "coronary-examples" / str(seed), make)[0]


def real_examples(patient: str) -> list[Example]:
    def make() -> Iterator[Example]:
        (labelled, masks), volume = labelled_scan(patient), chest_scan(patient)
        region = heart_region(volume, resample_labels(masks["heart"], labelled.grid, volume.grid))
        sac, aorta = (resample(masks[organ], labelled.grid, region.grid) > 0.5 for organ in ("heart", "aorta"))
        real, rng = RealHeart.of(region.grid, region.hu, sac, aorta), np.random.default_rng(int(patient[-4:]))
        for _ in range(TREES_A_HEART):
            hu, lumen = real.with_trees(float(np.median(region.hu[aorta])), rng)
            yield coronary_example(replace(region, hu=hu, inside=~real.own_vessels | (lumen > 0)), lumen)

    return stored_examples(WORK / "coronary-examples" / patient, make)


def trained_round(number: int, start: Weights | None) -> Weights:
    """Each round has new synthetic hearts. In the last, the real ones outnumber them."""
    is_last = number == len(ROUND_STEPS) - 1
    examples = [example_of(number * CASES + seed) for seed in range(CASES // 2 if is_last else CASES)]
    examples += [example for patient in REAL_HEARTS if is_last for example in real_examples(patient)]
    budget = Budget(steps=ROUND_STEPS[number], seed=number, checkpoints=WORK / "coronary-checkpoints" / str(number))
    return CoronaryLearner().fit(examples, start, SETTINGS, budget)


def main() -> None:
    weights = None
    for number in range(len(ROUND_STEPS)):
        weights = trained_round(number, weights)
        weights.save(CoronaryLearner.shipped)


if __name__ == "__main__":
    main()
