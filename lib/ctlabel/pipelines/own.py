"""A site's own model of any structures that it has labelled. Its network is planned from those labels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ctlabel.catalog.structures import Structures
from ctlabel.imaging.measuring import measure, measure_lesion
from ctlabel.networks.examples import examples_of
from ctlabel.networks.fitting import fit_segmentation
from ctlabel.networks.inference import Prediction, drop_small_pieces
from ctlabel.networks.plan import Plan, plan_for
from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.options import Option
from ctlabel.pipelines.common.pipeline import LESION_PATIENT_MARGIN, Case, Example, Outcome, Pipeline, Truth, required
from ctlabel.pipelines.common.segmentation import SegmentationLearner


class OwnLearner(SegmentationLearner):
    """`features` are the shipped weights that a first version starts from."""

    shipped = None
    options = (Option("features", "shipped", "What the first version starts from", ("shipped", "none")),)

    def __init__(self, name: str, structures: Sequence[str], lesions: Sequence[str], features: Path) -> None:
        self.name, self.learns, self._lesions, self._features = name, tuple(structures), lesions, features
        if lesions:
            self.patient_margin = LESION_PATIENT_MARGIN

    def planned(
        self, settings: Mapping[str, Any], parent: Weights, sample: Iterable[tuple[Case, Mapping[str, Truth]]]
    ) -> dict[str, Any]:
        if parent.tensors:
            return {**settings, **Plan.of(parent.settings).as_settings()}
        plan = plan_for(self.learns, ((case.volume, truth) for case, truth in sample))
        return {**settings, **plan.as_settings()}

    def prepare(self, case: Case, truth: Mapping[str, Truth], settings: Mapping[str, Any]) -> list[Example]:
        return examples_of(case.volume, truth, Plan.of(settings), case.parent)

    def fit(
        self, examples: Sequence[Example], start: Weights | None, settings: Mapping[str, Any], budget: Budget
    ) -> Weights:
        start = start if start and start.tensors else None
        features = Weights.load(self._features) if start is None and settings["features"] == "shipped" else None
        return fit_segmentation(examples, Plan.of(settings), budget, start=start, features=features)

    def plan_with_clean_up(self, weights: Weights) -> Plan:
        """The next patient may have a small lesion beside a large one, although none so far had."""
        plan = Plan.of(weights.settings)
        none = [0] * len(plan.structures)
        shares = [
            share * (name not in self._lesions)
            for name, share in zip(plan.structures, plan.min_piece_share or none, strict=True)
        ]
        return replace(plan, min_piece_ml=plan.min_piece_ml or none, min_piece_share=shares)

    def tidy(self, prediction: Prediction, plan: Plan, name: str) -> None:
        limits = zip(prediction.probabilities, plan.min_piece_ml, plan.min_piece_share, strict=True)
        for probability, min_ml, min_share in limits:
            drop_small_pieces(probability, prediction.grid, min_ml, min_share)


class OwnModel(Pipeline):
    def __init__(self, name: str, structures: Sequence[str], catalog: Structures, features: Path) -> None:
        self.name, self.labels = name, tuple(structures)
        self.description = f"This site's own model of {', '.join(structures)}"
        self.lesions = tuple(filter(catalog.is_lesion, structures))
        self.learner = self._learner = OwnLearner(name, structures, self.lesions, features)

    def predict(self, case: Case, weights: Weights | None, options: Mapping[str, Any]) -> Outcome:
        masks, findings = self._learner.segment(case.volume, required(weights)), []
        for name, mask in masks.items():
            if name in self.lesions:
                findings += [{"label": name, **measure_lesion(lesion, case.volume)} for lesion in mask.pieces()]
            elif mask:
                findings.append({"label": name, **measure(mask, case.volume)})
        notes = [f"No {name} was found. That does not rule it out." for name, mask in masks.items() if not mask]
        return Outcome.of(masks, case.volume, findings, notes)

    def validation(self, source: str) -> str:
        return f"It is learnt from this site's labels alone, by `ctlabel train {self.name}`."

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OwnModel) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[object, ...]:
        return (self.name, self.labels, self.lesions)
