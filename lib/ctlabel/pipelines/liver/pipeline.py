"""The `liver` model."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ctlabel.errors import Refusal
from ctlabel.imaging.mask import separate
from ctlabel.imaging.measuring import is_cut, measure
from ctlabel.imaging.morphology import dilate, fill_holes, largest_component
from ctlabel.networks.inference import Prediction
from ctlabel.networks.plan import Plan
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.pipeline import Case, Outcome, Pipeline, required
from ctlabel.pipelines.common.segmentation import OrganLearner

LIVER, REGION = "liver", "liver_roi"
MIN_LIVER_ML = 100
MAX_BONE_AROUND = 0.25  # more is a skull


class LiverLearner(OrganLearner):
    name = LIVER
    shipped = Path(__file__).with_name("weights.safetensors")
    learns = (LIVER,)

    def plan_with_clean_up(self, weights: Weights) -> Plan:
        return replace(Plan.of(weights.settings), min_piece_ml=[0], min_piece_share=[1])

    def tidy(self, prediction: Prediction, plan: Plan, name: str) -> None:
        (probability,), hu, grid = prediction.probabilities, prediction.hu, prediction.grid
        liver = fill_holes(largest_component(probability > 0.5))
        if (
            liver.sum() * grid.voxel_ml < MIN_LIVER_ML
            or np.mean(hu[dilate(liver, 8, grid.spacing_kji) & ~liver] > 300) > MAX_BONE_AROUND
        ):
            raise Refusal(f"{name} has no liver in view; this model needs a CT of the upper abdomen.")
        np.copyto(probability, liver, where=liver != (probability > 0.5))


class Liver(Pipeline):
    name = LIVER
    description = "The liver with its vessels and tumours, and square samples of its parenchyma"
    labels = (LIVER, REGION)
    learner = _LEARNER = LiverLearner()

    def predict(self, case: Case, weights: Weights | None, options: Mapping[str, Any]) -> Outcome:
        from ctlabel.pipelines.common.transform import to_array, to_meta_tensor
        from ctlabel.pipelines.liver.transforms import PlaceRegionsd

        volume, notes = case.volume, []
        liver = self._LEARNER.segment(volume, required(weights))[LIVER]
        labels = liver.full(volume.hu.shape).view(np.uint8)
        data = {"image": to_meta_tensor(volume.hu, volume.grid), "liver": to_meta_tensor(labels, volume.grid)}
        regions = separate(to_array(PlaceRegionsd()(data)["regions"]))
        findings = [{"label": LIVER, **measure(liver, volume)}]
        if is_cut(liver, volume.grid):
            notes.append("The scan does not cover the whole liver; its volume is of the part in view.")
        if not regions:
            notes.append(f"No clear parenchyma was wide enough for a region; paint {REGION} by hand.")
        for region in regions:
            labels[region.box] = 2
            findings.append({"label": REGION, **measure(region, volume)})
        return Outcome(labels, findings, notes)

    def validation(self, source: str) -> str:
        return "Trained on model-labelled masks of nine patients; not scored on outlines that a person drew."
