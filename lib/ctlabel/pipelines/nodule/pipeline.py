"""The `lung_nodule` and `lung_nodule_click` models."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ctlabel.errors import Refusal
from ctlabel.imaging.grid import grown
from ctlabel.imaging.mask import Mask, label_map
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.options import Option
from ctlabel.pipelines.common.pipeline import Case, Outcome, Pipeline, required
from ctlabel.pipelines.nodule.clicks import apply_clicks
from ctlabel.pipelines.nodule.detection import detect
from ctlabel.pipelines.nodule.findings import describe
from ctlabel.pipelines.nodule.learner import (
    LUNGS,
    MIN_CONFIDENCE,
    NEIGHBOURS,
    NODULE,
    NoduleLearner,
    blood_pool,
    both_lungs,
)

THICK_SLICE_MM = 3.0
_LEARNER = NoduleLearner()


class LungNodule(Pipeline):
    name = "lung_nodule"
    description = "Lung nodules of 3 mm or more, and masses, found in the whole scan and outlined"
    labels = (NODULE,)
    needs, may_lack = (*LUNGS, *NEIGHBOURS), NEIGHBOURS
    options = (Option("sensitivity", "normal", "Higher finds more nodules and more false ones", tuple(MIN_CONFIDENCE)),)
    learner = _LEARNER

    def predict(self, case: Case, weights: Weights | None, options: Mapping[str, Any]) -> Outcome:
        return self.at_confidence(case, required(weights), MIN_CONFIDENCE[options["sensitivity"]])

    def at_confidence(self, case: Case, weights: Weights, min_confidence: float) -> Outcome:
        found = detect(case.volume, both_lungs(case), weights, min_confidence, blood_pool(case))
        findings = [describe(one.mask, case.volume, _side(one.mask, case), one.confidence) for one in found]
        notes = [] if found else ["No nodule was found at this sensitivity. That does not rule one out."]
        return Outcome(
            label_map([one.mask for one in found], case.volume.hu.shape), findings, notes + _thickness_notes(case)
        )

    def every_finding(self, case: Case, weights: Weights) -> list[dict[str, Any]]:
        return self.at_confidence(case, weights, 0.1).findings

    def validation(self, source: str) -> str:
        return "Scored on only eight real nodules and seven cancers, and on real nodules blended into scans."


class LungNoduleClick(Pipeline):
    name = "lung_nodule_click"
    description = "Click in a nodule to outline it; a background click trims or removes one"
    labels = (NODULE,)
    kind = "deepgrow"
    uses = LUNGS
    learner = _LEARNER

    def predict(self, case: Case, weights: Weights | None, options: Mapping[str, Any]) -> Outcome:
        if not case.clicks and case.previous is None:
            raise Refusal(f"{self.name} needs a point inside a nodule: click one, or pass --point I,J,K.")
        previous = [] if case.previous is None else case.previous.pieces()
        nodules = apply_clicks(case.volume, required(weights), previous, case.clicks, case.background_clicks)
        findings = [describe(nodule, case.volume, _side(nodule, case), None) for nodule in nodules if nodule]
        return Outcome(label_map(nodules, case.volume.hu.shape), findings, _thickness_notes(case))

    def describe(self, structure: str, lesion: Mask, case: Case) -> dict[str, Any]:
        return describe(lesion, case.volume, _side(lesion, case), None)

    def validation(self, source: str) -> str:
        return "Scored against radiologists' outlines of LIDC-IDRI nodules, in patients left out of training."


def _side(nodule: Mask, case: Case) -> str | None:
    """None where the lungs are not at hand, as in a small crop."""
    box = grown(nodule.box, 10 / case.volume.grid.spacing_kji, case.volume.hu.shape)
    near = {
        side: np.count_nonzero(case.structures[f"{side}_lung"][box]) for side in ("right", "left") if case.structures
    }
    return max(near, key=lambda side: near[side]) if any(near.values()) else None


def _thickness_notes(case: Case) -> list[str]:
    thickness = case.volume.grid.spacing_mm[2]
    note = f"The slices are {thickness:.1f} mm apart; past 2.5 mm, small nodules are unreliable."
    return [note] if thickness > THICK_SLICE_MM else []
