"""Whether grading beats chance: a permutation test over patients, which allows for being run again and again."""

import math
import time
from dataclasses import dataclass

import numpy as np

from ctlabel.networks.training import Budget
from ctlabel.pipelines.liver.svm import CrossValidation, mean_auc

ALPHA = 0.05
MIN_SHUFFLES = 199
ENOUGH_AS_GOOD = 20  # Besag and Clifford's early stop: by then the answer is plain


@dataclass(frozen=True)
class ChanceTest:
    auc: float
    p: float
    shuffles: int
    bar: float

    @property
    def passed(self) -> bool:
        return self.p <= self.bar

    @property
    def was_cut_short(self) -> bool:
        return not self.passed and self.p * (self.shuffles + 1) < 1.5


def bar_at(look: int) -> float:
    """These sum to ALPHA over all looks, so texture that says nothing is ever served at one site in twenty at most."""
    return ALPHA / (look * (look + 1))


def against_chance(
    validation: CrossValidation, grades: np.ndarray, auc: float, look: int, budget: Budget
) -> ChanceTest:
    """Each shuffle repeats the whole cross-validation, tuning included."""
    bar, rng, started = bar_at(look), np.random.default_rng(look), time.monotonic()
    wanted, done, as_good = max(MIN_SHUFFLES, math.ceil(2 / bar)), 0, 0
    while done < wanted and as_good < ENOUGH_AS_GOOD and time.monotonic() - started < budget.seconds:
        budget.report(done / wanted)
        shuffled = validation.shuffled(grades, rng)
        as_good, done = as_good + (mean_auc(shuffled, validation.held_out_scores(shuffled)) >= auc), done + 1
    return ChanceTest(auc, (as_good + 1) / (done + 1), done, bar)
