"""Confidence intervals over patients: two scans of one person are not two pieces of evidence."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

RESAMPLES = 2000


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% interval. The interval is NaN for fewer than two patients."""

    mean: float
    low: float
    high: float
    patients: int

    def __format__(self, spec: str) -> str:
        if not self.patients:
            return "-"
        return f"{self.mean:{spec}}" + (f" ({self.low:{spec}} to {self.high:{spec}})" if self.patients > 1 else "")


def mean_over_patients(values: Sequence[float], patients: Sequence[str]) -> Estimate:
    """Each patient counts once, by the mean of their values; NaN values are left out. A percentile bootstrap."""
    by_patient = defaultdict(list)
    for value, patient in zip(values, patients, strict=True):
        if not np.isnan(value):
            by_patient[patient].append(value)
    means = np.array([np.mean(own) for own in by_patient.values()])
    if len(means) < 2:
        return Estimate(float(means[0]) if len(means) else np.nan, np.nan, np.nan, len(means))
    resampled = np.random.default_rng(0).choice(means, (RESAMPLES, len(means))).mean(axis=1)
    low, high = np.percentile(resampled, [2.5, 97.5])
    return Estimate(float(means.mean()), float(low), float(high), len(means))
