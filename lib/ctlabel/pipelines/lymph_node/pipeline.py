"""The `lymph_node` and `lymph_node_boxes` models."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ctlabel.imaging.mask import Mask, label_map, separate
from ctlabel.imaging.measuring import measure_lesion
from ctlabel.imaging.morphology import dilate, erode
from ctlabel.imaging.resampling import resample
from ctlabel.metrics.detection import detection_score
from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.options import Option
from ctlabel.pipelines.common.pipeline import (
    LESION_PATIENT_MARGIN,
    Appraisal,
    Case,
    Example,
    Learner,
    Outcome,
    Pipeline,
    Truth,
    required,
)
from ctlabel.pipelines.lymph_node.detection import find_nodes
from ctlabel.pipelines.lymph_node.examples import inserted_example, node_example
from ctlabel.pipelines.lymph_node.fitting import fit_views
from ctlabel.pipelines.lymph_node.network import VIEWS, node_chances
from ctlabel.pipelines.lymph_node.outliner import STAGE, fit_outliner, outliner_example
from ctlabel.pipelines.lymph_node.search import LUNGS, ORGANS, search_of

NODE = "lymph_node"
ENLARGED_MM = 10
MIN_CONFIDENCE = {"normal": 0.5, "low": 0.6, "high": 0.38}
VIEWS_SHARE = 0.35  # of the budget
THICK_SLICE_MM, ENHANCED_HU = 5, 90


class NodeLearner(Learner):
    name = NODE
    shipped = Path(__file__).with_name("weights.safetensors")
    accepted_margin, patient_margin = 0.05, LESION_PATIENT_MARGIN
    metric = "the detection score"
    later_parts = (STAGE.part,)
    options = (Option("views", "three", "Axial, coronal and sagittal, or the axial view alone", tuple(VIEWS)),)

    def prepare(self, case: Case, truth: Mapping[str, Truth], settings: Mapping[str, Any]) -> list[Example]:
        search, label = search_of(case), truth[NODE]
        nodes = resample(label.mask, case.volume.grid, search.grid, above=0.4)
        rng = np.random.default_rng(int(case.volume.fingerprint[:8], 16))
        unknown = np.full(nodes.shape, not label.complete)
        # A ball that stands for a box says where a node is, and not where it ends.
        unsure = unknown if label.outlined else unknown | dilate(nodes, 3, 1.0)
        outlined = outliner_example(search, nodes if label.outlined else erode(nodes, 2, 1.0), unsure)
        real = {**node_example(search, nodes, unknown, rng), **outlined}
        return [real, inserted_example(search, nodes, unknown, rng)]

    def fit(
        self, examples: Sequence[Example], start: Weights | None, settings: Mapping[str, Any], budget: Budget
    ) -> Weights:
        views = fit_views(examples, start, settings["views"], budget.part(0, VIEWS_SHARE))
        outliner = fit_outliner(examples, budget.part(VIEWS_SHARE, 1), start=start)
        return Weights.of({"views": settings["views"]}, views=views, outliner=outliner)

    def score(self, case: Case, truth: Mapping[str, Truth], weights: Weights) -> float:
        found = [node.mask for node in find_nodes(case.volume, search_of(case), weights, MIN_CONFIDENCE["normal"])]
        return detection_score(found, separate(truth[NODE].mask), truth[NODE].mask if truth[NODE].complete else None)

    def appraise(self, case: Case, weights: Weights) -> Appraisal:
        """Doubt is the hesitation over the ten hardest candidates, however many a scan has."""
        search = search_of(case)
        chances = node_chances(search.hu, search.candidates(), weights)
        values = search.hu[search.region] if search.region.any() else np.zeros(1)
        description = [
            *np.percentile(values, [25, 50, 90]),
            np.log(values.size),
            np.log(case.volume.grid.spacing_mm[2]),
        ]
        return Appraisal(float(np.sort(4 * chances * (1 - chances))[-10:].sum() / 10), list(map(float, description)))


class LymphNode(Pipeline):
    name = NODE
    description = "Enlarged mediastinal lymph nodes, found and outlined"
    labels = (NODE,)
    needs = (*LUNGS, *ORGANS)
    needs_in_view = "mediastinum"
    froc_rates = (1, 2, 3, 6, 9)
    options = (Option("sensitivity", "normal", "Higher finds more nodes and more false ones", tuple(MIN_CONFIDENCE)),)
    learner = NodeLearner()

    def predict(self, case: Case, weights: Weights | None, options: Mapping[str, Any]) -> Outcome:
        return self.at_confidence(case, required(weights), MIN_CONFIDENCE[options["sensitivity"]])

    def at_confidence(self, case: Case, weights: Weights, min_confidence: float) -> Outcome:
        search = search_of(case)
        nodes = find_nodes(case.volume, search, weights, min_confidence)
        findings = [{**self.describe(NODE, node.mask, case), "confidence": round(node.confidence, 3)} for node in nodes]
        notes = [] if nodes else ["No node was found at this sensitivity. That does not rule one out."]
        if search.blood_hu < ENHANCED_HU:
            notes.append("The scan has little or no contrast, so nodes that touch vessels are often missed.")
        if (thickness := case.volume.grid.spacing_mm[2]) > THICK_SLICE_MM:
            notes.append(f"The slices are {thickness:.1f} mm apart; past {THICK_SLICE_MM} mm, nodes are unreliable.")
        return Outcome(label_map([node.mask for node in nodes], case.volume.hu.shape), findings, notes)

    def describe(self, structure: str, lesion: Mask, case: Case) -> dict[str, Any]:
        size = measure_lesion(lesion, case.volume)
        return {"label": NODE, **size, "enlarged": size["short_axis_mm"] >= ENLARGED_MM}

    def every_finding(self, case: Case, weights: Weights) -> list[dict[str, Any]]:
        return self.at_confidence(case, weights, 0.1).findings

    def validation(self, source: str) -> str:
        return (
            "Trained on synthetic nodes in real scans, and scored on only five real ones. Expect several false nodes."
        )


class LymphNodeBoxes(LymphNode):
    name = "lymph_node_boxes"
    description = "Enlarged mediastinal lymph nodes, as boxes"
    kind = "detection"
