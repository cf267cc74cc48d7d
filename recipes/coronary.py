"""Rebuilds the shipped coronary weights from synthetic angiograms: python -m recipes.coronary"""

from ctlabel.imaging.resampling import resample
from ctlabel.networks.stored_examples import stored_examples
from ctlabel.networks.training import Budget
from ctlabel.pipelines.common.pipeline import Example
from ctlabel.pipelines.coronary.network import coronary_example
from ctlabel.pipelines.coronary.pipeline import CoronaryLearner
from ctlabel.pipelines.coronary.region import heart_region
from recipes.cta_data import cta
from recipes.public_data import WORK

CASES, ROUND_STEPS = 48, (4000, 2400)
SPACINGS_MM = ((0.7, 0.7, 0.7), (0.55, 0.55, 0.6), (0.7, 0.7, 0.7), (0.65, 0.65, 1.1))
SETTINGS = {"width": 8, "kernel": "3", "optimiser": "adam"}


def example_of(seed: int) -> Example:
    def make() -> list[Example]:
        case = cta(seed, SPACINGS_MM[seed % len(SPACINGS_MM)])
        region = heart_region(case.volume, case.truth["heart"])
        return [coronary_example(region, resample(case.truth["coronary_artery"], case.volume.grid, region.grid))]

    return stored_examples(WORK / "coronary-examples" / str(seed), make)[0]


def main() -> None:
    """The second round has new hearts, and a lower rate."""
    weights = None
    for number, steps in enumerate(ROUND_STEPS):
        budget = Budget(steps=steps, seed=number, checkpoints=WORK / "coronary-checkpoints" / str(number))
        examples = [example_of(seed) for seed in range(number * CASES, (number + 1) * CASES)]
        weights = CoronaryLearner().fit(examples, weights, SETTINGS, budget)
        weights.save(CoronaryLearner.shipped)


if __name__ == "__main__":
    main()
