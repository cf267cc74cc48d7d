"""Scoring lung weights on the held-out scans, healthy and with inserted disease. The references are model-labelled."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from ctlabel.metrics.overlap import dice
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.lung.classical import Thresholded, threshold, threshold_on_grid
from ctlabel.pipelines.lung.pipeline import LungLearner
from ctlabel.pipelines.lung.refinement import merge, run_unet
from ctlabel.synthetic.lung_disease import KINDS, DiseasedChest
from public_data.scans import chest_scan
from recipes.lung import HELD_OUT


@dataclass(frozen=True)
class Trial:
    """`kind` is "healthy" or a kind of disease, one in each lung."""

    kind: str
    thresholded: Thresholded
    truth: np.ndarray
    lesions: np.ndarray


@cache
def trials(repeats: int) -> list[Trial]:
    def make() -> Iterator[Trial]:
        rng = np.random.default_rng(2024)
        for patient in HELD_OUT:
            healthy = threshold(chest_scan(patient))
            yield Trial("healthy", healthy, healthy.lungs, np.zeros(healthy.lungs.shape, bool))
            for kind in KINDS * repeats:
                chest = DiseasedChest.healthy(healthy.grid, healthy.hu, healthy.lungs)
                for side in (1, 2):
                    chest.insert(kind, side, rng.uniform(45, 90), rng)
                lesions = (chest.lesions > 0) * healthy.lungs
                yield Trial(kind, threshold_on_grid(chest.hu, chest.grid, patient), chest.lungs, lesions)

    return list(make())


def scores(weights: Weights | None, repeats: int) -> dict[str, float]:
    """Mean Dice of each lung, healthy and diseased, and for each kind the mean share of a lesion inside the mask."""
    values: dict[str, list[float]] = {name: [] for name in ("healthy", "diseased", *KINDS)}
    for trial in trials(repeats):
        start = trial.thresholded
        lungs = start.lungs if weights is None else merge(start, run_unet(start, weights))
        for side in (1, 2):
            values["healthy" if trial.kind == "healthy" else "diseased"].append(
                dice(lungs == side, trial.truth == side)
            )
            if (trial.lesions == side).any():
                values[trial.kind].append(float(np.mean(lungs[trial.lesions == side] > 0)))
    return {name: float(np.mean(found)) for name, found in values.items()}


def table_row(name: str, found: dict[str, float]) -> str:
    shares = " | ".join(f"{found[kind]:.0%}" for kind in KINDS)
    return f"| {name} | {found['healthy']:.3f} | {found['diseased']:.3f} | {shares} |"


HEADER = "| | Dice, healthy | Dice, diseased | Wall mass | Hilar mass | Consolidation | Effusion (0% is right) |"


if __name__ == "__main__":
    print(HEADER)
    print(table_row("thresholding", scores(None, 4)))
    print(table_row("shipped", scores(Weights.load(LungLearner.shipped), 4)))
