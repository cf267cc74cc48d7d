"""Free-response ROC by the rules of the LUNA16 challenge."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

RATES = (0.125, 0.25, 0.5, 1, 2, 4, 8)  # false positives a scan
MAX_MARKS = 100


@dataclass(frozen=True)
class ScanMarks:
    """Each lesion's best confidence (-inf if it was missed), and the confidences of the false positives."""

    patient: str
    lesions: np.ndarray
    false_positives: np.ndarray


def match(patient: str, marks: np.ndarray, lesions: np.ndarray, ignored: np.ndarray) -> ScanMarks:
    """`marks` has rows of (x, y, z, confidence); `lesions` and `ignored` have rows of (x, y, z, diameter), in mm.

    A mark within a lesion's radius hits it. Further marks on it, and marks on ignored findings, count neither way.
    """
    marks = marks[np.argsort(-marks[:, 3], kind="stable")[:MAX_MARKS]]

    def within(balls: np.ndarray) -> np.ndarray:
        return np.linalg.norm(marks[:, None, :3] - balls[:, :3], axis=2) < balls[:, 3] / 2

    hits = within(lesions)
    best = np.where(hits, marks[:, 3:], -np.inf).max(axis=0, initial=-np.inf)
    return ScanMarks(patient, best, marks[~hits.any(axis=1) & ~within(ignored).any(axis=1), 3])


def curve(scans: Sequence[ScanMarks]) -> tuple[np.ndarray, np.ndarray]:
    """False positives a scan, and sensitivity, at every confidence from the highest down."""
    lesions = np.sort(np.concatenate([scan.lesions for scan in scans]))
    false = np.sort(np.concatenate([scan.false_positives for scan in scans]))
    bars = np.unique([np.inf, *lesions[np.isfinite(lesions)], *false])[::-1]
    found, raised = (len(values) - np.searchsorted(values, bars) for values in (lesions, false))
    return raised / len(scans), found / len(lesions) if len(lesions) else np.full(len(bars), np.nan)


def sensitivities(scans: Sequence[ScanMarks], rates: Sequence[float] = RATES) -> np.ndarray:
    """The best sensitivity within each rate of false positives. Their mean is LUNA16's score."""
    false_rates, found = curve(scans)
    return found[np.searchsorted(false_rates, rates, side="right") - 1]


def sensitivity_intervals(scans: Sequence[ScanMarks], rates: Sequence[float] = RATES) -> np.ndarray:
    """[2, rate]: the 95% interval from a bootstrap over patients."""
    by_patient = defaultdict(list)
    for scan in scans:
        by_patient[scan.patient].append(scan)
    groups = list(by_patient.values())
    draws = np.random.default_rng(0).integers(len(groups), size=(1000, len(groups)))
    return np.nanpercentile(
        [sensitivities([s for n in draw for s in groups[n]], rates) for draw in draws], [2.5, 97.5], axis=0
    )
