"""Training and scoring a model that is an organ network."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ctlabel.imaging.grid import Grid
from ctlabel.imaging.volume import Volume
from ctlabel.pipelines.common.organs.fitting import fit_organs, organ_example
from ctlabel.pipelines.common.organs.network import coarse_scan, on_scan_grid, organ_chances
from ctlabel.pipelines.common.pipeline import Appraisal, Case, Example, Learner, Truth
from ctlabel.pipelines.common.training import Budget
from ctlabel.pipelines.common.weights import Weights


class OrganLearner(Learner):
    default_seconds = 240
    accepted_margin = 0.05

    @abstractmethod
    def tidy(self, chances: np.ndarray, hu: np.ndarray, grid: Grid, name: str) -> None:
        """Clear stray pieces from [organ, z, y, x], in place. Refuses a scan that does not show the organs."""

    def segment(self, volume: Volume, weights: Weights) -> np.ndarray:
        """A label map in the order of `learns`."""
        hu, grid = coarse_scan(volume)
        chances = organ_chances(hu, weights)
        self.tidy(chances, hu, grid, volume.name)
        return on_scan_grid(list(chances), grid, volume)

    def prepare(self, case: Case, truth: Mapping[str, Truth], settings: Mapping[str, Any]) -> list[Example]:
        return [organ_example(case.volume, truth, self.learns)]

    def fit(
        self, examples: Sequence[Example], start: Weights | None, settings: Mapping[str, Any], budget: Budget
    ) -> Weights:
        return fit_organs(examples, self.learns, start, budget)

    def score(self, case: Case, truth: Mapping[str, Truth], weights: Weights) -> float:
        labels = self.segment(case.volume, weights)
        return float(np.mean([truth[n].agreement(labels == v) for v, n in enumerate(self.learns, 1) if n in truth]))

    def appraise(self, case: Case, weights: Weights) -> Appraisal:
        """Doubt is the network's hesitation as a share of each organ."""
        hu, grid = coarse_scan(case.volume)
        chances = organ_chances(hu, weights)
        self.tidy(chances.copy(), hu, grid, case.volume.name)
        chances = chances.reshape(len(self.learns), -1)
        chances[chances < 0.05] = 0
        sizes = chances.sum(axis=1) + 1
        doubt = np.minimum((2 * chances * (1 - chances)).sum(axis=1) / sizes, 1).mean()
        description = [*np.log(sizes), *(chances @ hu.ravel() / sizes), np.log(case.volume.grid.spacing_mm[2])]
        return Appraisal(float(doubt), list(map(float, description)))
