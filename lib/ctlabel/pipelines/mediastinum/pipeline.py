"""The `mediastinum` model."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ctlabel.errors import Refusal
from ctlabel.imaging.measuring import is_cut, measure
from ctlabel.imaging.morphology import dilate
from ctlabel.networks.inference import Prediction, drop_small_pieces
from ctlabel.networks.plan import Plan
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.pipeline import Case, Outcome, Pipeline, required
from ctlabel.pipelines.common.segmentation import OrganLearner

ORGANS = ("heart", "aorta", "trachea", "esophagus")
# The smallest piece that is kept, in mL and as a share of the largest. A scan can cut the aorta in two.
MIN_PIECE = ((30, 1), (3, 0.1), (1.5, 1), (0.7, 0.1))
MIN_HEART_ML = 200
MIN_LUNG_CONTACT = 0.06
LUMEN_HU = -300


class MediastinumLearner(OrganLearner):
    name = "mediastinum"
    shipped = Path(__file__).with_name("weights.safetensors")
    learns = ORGANS

    def tidy(self, prediction: Prediction, plan: Plan, name: str) -> None:
        hu, grid, strongest, masks = prediction.hu, prediction.grid, prediction.probabilities.max(axis=0), []
        for probability, (min_ml, min_share) in zip(prediction.probabilities, MIN_PIECE, strict=True):
            if not plan.overlaps:
                probability[(probability > 0.5) & (probability < strongest)] = 0.49
            masks.append(drop_small_pieces(probability, grid, min_ml, min_share))
        heart, _, trachea, _ = masks
        whole_heart = (
            heart.sum() * grid.voxel_ml > MIN_HEART_ML and heart[-1].sum() < 0.5 * heart.sum(axis=(1, 2)).max()
        )
        around = hu[dilate(heart | trachea, 20, grid.spacing_kji) & ~heart & ~trachea]
        if not (trachea.any() or whole_heart) or np.mean((around > -970) & (around < -500)) < MIN_LUNG_CONTACT:
            raise Refusal(f"{name} has no mediastinum in view; this model needs a CT of the chest.")

    def plan_with_clean_up(self, weights: Weights) -> Plan:
        min_ml, min_share = zip(*MIN_PIECE, strict=True)
        return replace(
            Plan.of(weights.settings), min_piece_ml=min_ml, min_piece_share=min_share, max_hu={"trachea": LUMEN_HU}
        )


class Mediastinum(Pipeline):
    name = "mediastinum"
    description = "Heart, aorta, trachea and oesophagus"
    labels = ORGANS
    learner = _LEARNER = MediastinumLearner()

    def predict(self, case: Case, weights: Weights | None, options: Mapping[str, Any]) -> Outcome:
        masks = self._LEARNER.segment(case.volume, required(weights))
        findings = [{"label": organ, **measure(mask, case.volume)} for organ, mask in masks.items() if mask]
        notes = [f"No {organ} was found in view." for organ, mask in masks.items() if not mask]
        if is_cut(masks["heart"], case.volume.grid):
            notes.append("The scan does not cover the whole heart; its volume is of the part in view.")
        return Outcome.of(masks, case.volume, findings, notes)

    def validation(self, source: str) -> str:
        return "Trained on model-labelled masks of nine patients; scored on only three hearts and five oesophagi."
