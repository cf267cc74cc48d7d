"""Training, running and scoring a model that is the shared segmentation network."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from ctlabel.imaging.mask import Mask
from ctlabel.imaging.volume import Volume
from ctlabel.networks.examples import examples_of
from ctlabel.networks.fitting import fit_segmentation
from ctlabel.networks.inference import Prediction, on_scan_grid, predict
from ctlabel.networks.plan import Plan
from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.organ_variations import vary_organs
from ctlabel.pipelines.common.pipeline import Appraisal, Case, Example, Learner, Truth, required

TUNING_PATCH = (32, 64, 64)  # smaller than the shipped networks' own, for more steps in a site's few minutes


class SegmentationLearner(Learner):
    default_seconds = 240
    accepted_margin = 0.05
    learns_from_slices = reads_its_parent = True

    @abstractmethod
    def tidy(self, prediction: Prediction, plan: Plan, name: str) -> None:
        """Clear stray pieces from the probabilities, in place. It may refuse a scan that lacks the structures."""

    def plan_with_clean_up(self, weights: Weights) -> Plan:
        """Return the weights' plan, with the limits on small pieces that this model applies."""
        return Plan.of(weights.settings)

    def segment(self, volume: Volume, weights: Weights) -> dict[str, Mask]:
        plan, prediction = self.plan_with_clean_up(weights), predict(volume, weights)
        self.tidy(prediction, plan, volume.name)
        masks = on_scan_grid(prediction, plan, volume)
        for name, max_hu in plan.max_hu.items():
            masks[name] = Mask.of(masks[name].voxels & (volume.hu[masks[name].box] <= max_hu), masks[name].box)
        return masks

    def score(self, case: Case, truth: Mapping[str, Truth], weights: Weights) -> float:
        masks, shape = self.segment(case.volume, weights), case.volume.hu.shape
        return float(np.mean([truth[name].agreement(masks[name].full(shape)) for name in self.learns if name in truth]))

    def appraise(self, case: Case, weights: Weights) -> Appraisal:
        """The uncertainty is the network's hesitation as a share of each structure."""
        prediction = predict(case.volume, weights)
        probabilities = prediction.probabilities.reshape(len(self.learns), -1).copy()
        self.tidy(prediction, self.plan_with_clean_up(weights), case.volume.name)
        probabilities[probabilities < 0.05] = 0
        sizes = probabilities.sum(axis=1) + 1
        uncertainty = np.minimum((2 * probabilities * (1 - probabilities)).sum(axis=1) / sizes, 1).mean()
        mean_hu = probabilities @ prediction.hu.ravel() / sizes
        description = [*np.log(sizes), *mean_hu, np.log(case.volume.grid.spacing_mm[2])]
        return Appraisal(float(uncertainty), list(map(float, description)))


class OrganLearner(SegmentationLearner):
    """A shipped organ network. A site's conventions may overlap, as a planning heart takes in the aortic root."""

    def planned(
        self, settings: Mapping[str, Any], parent: Weights, sample: Iterable[tuple[Case, Mapping[str, Truth]]]
    ) -> dict[str, Any]:
        """An organ that nobody corrected is left to the network that draws it now, so that it is not forgotten."""
        corrected = {name for _, truth in sample for name, label in truth.items() if label.corrected}
        before = Plan.of(parent.settings).kept
        spare = next(part for number in count() if (part := f"kept{number}") not in before.values())
        kept = {name: before.get(name, spare) for name in self.learns if name not in corrected}
        return {**settings, **Plan(self.learns, patch=TUNING_PATCH, overlaps=True, kept=kept).as_settings()}

    def prepare(self, case: Case, truth: Mapping[str, Truth], settings: Mapping[str, Any]) -> list[Example]:
        plan = Plan.of(settings)
        return examples_of(case.volume, {n: t for n, t in truth.items() if n not in plan.kept}, plan, case.parent)

    def fit(
        self, examples: Sequence[Example], start: Weights | None, settings: Mapping[str, Any], budget: Budget
    ) -> Weights:
        plan, parent = Plan.of(settings), required(start)
        examples = [example for example in examples if len(example["sites"])]  # the others have only kept organs
        weights = fit_segmentation(examples, plan, budget, start=parent, vary=partial(vary_organs, self.learns))
        tensors = dict(weights.tensors)
        for part in set(plan.kept.values()):
            earlier = parent.part(part) or parent.part(plan.outliner.part)
            tensors |= {f"{part}.{name}": tensor for name, tensor in earlier.items()}
        return Weights(tensors, weights.settings)
