"""The `heart` model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ctlabel.errors import Refusal
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.measuring import measure
from ctlabel.imaging.volume import Volume
from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.pipeline import Appraisal, Case, Example, Learner, Outcome, Pipeline, Truth, required
from ctlabel.pipelines.heart.fitting import as_weights, fit_model, from_weights, heart_example
from ctlabel.pipelines.heart.landmarks import mask_of, normals_of
from ctlabel.pipelines.heart.profiles import SAMPLES, Pyramid
from ctlabel.pipelines.heart.search import Fit

HEART = "heart"
MIN_LUNG_CONTACT = 0.15
MAX_OUT_OF_VIEW = 0.3
BEST_COST, MAX_COST = -6.0, -1.3  # real hearts fit at about -3, and a liver above -1


def find_heart(volume: Volume, weights: Weights) -> tuple[np.ndarray, Fit]:
    model, pyramid = from_weights(weights), Pyramid.of(volume)
    fit = model.find(pyramid)
    if fit is None or not _is_heart(fit, pyramid):
        raise Refusal(f"{volume.name} has no whole heart in view; this model needs a CT of the chest or the heart.")
    return mask_of(model.surface(pyramid, fit), volume.grid), fit


def _is_heart(fit: Fit, pyramid: Pyramid) -> bool:
    """It matches the profiles, lies in the scan, and has lung on both sides, which a liver has not."""
    indices, normals = pyramid.grid.to_index(fit.points), normals_of(fit.points)
    out_of_view = ((indices < 0) | (indices > np.array(pyramid.grid.size_ijk) - 1)).any(axis=1).mean()
    lung = pyramid.profiles(0, fit.points, normals)[:, :SAMPLES].min(axis=1) < 0.5
    contact = min(lung[side * normals[:, 0] > 0.5].mean() for side in (-1, 1))
    return bool(fit.cost < MAX_COST and out_of_view < MAX_OUT_OF_VIEW and contact > MIN_LUNG_CONTACT)


class HeartLearner(Learner):
    name = HEART
    shipped = Path(__file__).with_name("weights.safetensors")
    accepted_margin = 0.05

    def prepare(self, case: Case, truth: Mapping[str, Truth], settings: Mapping[str, Any]) -> list[Example]:
        if not truth[HEART].complete:
            raise Refusal("its heart is only partly labelled.")
        return [heart_example(case.volume, truth[HEART].mask)]

    def fit(
        self, examples: Sequence[Example], start: Weights | None, settings: Mapping[str, Any], budget: Budget
    ) -> Weights:
        return as_weights(fit_model(examples, from_weights(start) if start else None, budget.seed))

    def score(self, case: Case, truth: Mapping[str, Truth], weights: Weights) -> float:
        try:
            return truth[HEART].agreement(find_heart(case.volume, weights)[0])
        except Refusal:
            return 0.0

    def appraise(self, case: Case, weights: Weights) -> Appraisal:
        """Doubt is how badly the profiles match."""
        _, fit = find_heart(case.volume, weights)
        return Appraisal(max(fit.cost - BEST_COST, 0) / (MAX_COST - BEST_COST), fit.parameters[3:11].tolist())


class Heart(Pipeline):
    name = HEART
    description = "The heart's outline, by an active shape model"
    labels = (HEART,)
    learner = HeartLearner()

    def predict(self, case: Case, weights: Weights | None, options: Mapping[str, Any]) -> Outcome:
        mask, _ = find_heart(case.volume, required(weights))
        return Outcome(mask.view(np.uint8), [{"label": HEART, **measure(Mask.of(mask), case.volume)}])

    def validation(self, source: str) -> str:
        return "Built from model-labelled and synthetic hearts; scored on only three hearts that a person drew."
