"""The `lung` model: thresholding, corrected by the U-Net."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ctlabel.errors import Refusal
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.measuring import is_cut, measure
from ctlabel.imaging.resampling import resample
from ctlabel.imaging.volume import Volume
from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.options import Option
from ctlabel.pipelines.common.pipeline import Appraisal, Case, Example, Learner, Outcome, Pipeline, Truth
from ctlabel.pipelines.lung.classical import threshold, to_scan_grid
from ctlabel.pipelines.lung.examples import diseased_example, labelled_example
from ctlabel.pipelines.lung.features import FEATURE_SETS
from ctlabel.pipelines.lung.fitting import fit_unet
from ctlabel.pipelines.lung.pleura import free_air
from ctlabel.pipelines.lung.refinement import merge, run_unet
from ctlabel.pipelines.lung.slices import Design

LABELS = ("right_lung", "left_lung")


def segment_lungs(volume: Volume, weights: Weights | None) -> tuple[np.ndarray, float]:
    """Return the label map, and the mL of free air that were left out of it."""
    thresholded = threshold(volume)
    lungs = thresholded.lungs.copy() if weights is None else merge(thresholded, run_unet(thresholded, weights))
    air = free_air(thresholded)
    lungs[air.box][air.voxels] = 0
    return to_scan_grid(lungs, thresholded.grid, volume), air.count * thresholded.grid.voxel_ml


class LungLearner(Learner):
    name = "lung"
    shipped = Path(__file__).with_name("weights.safetensors")
    options = (
        Option("features", Design.features, "The network's input", FEATURE_SETS),
        Option("depth", Design.depth, "Pooling steps of the U-Net", limits=(1, 4)),
        Option("width", Design.width, "Channels at the first level", limits=(4, 64)),
        Option("pixels", str(Design.pixels), "Side of a slice", ("128", "256")),
        Option("hints", Design.hints, "Let the network see and correct thresholding's result", ("yes", "no")),
        Option("gan", "no", "Add slices drawn by a DCGAN", ("no", "yes")),
    )

    def prepare(self, case: Case, truth: Mapping[str, Truth], settings: Mapping[str, Any]) -> list[Example]:
        volume, thresholded = case.volume, threshold(case.volume)
        lungs, known = np.zeros_like(thresholded.lungs), np.ones(thresholded.lungs.shape, bool)
        for side, name in enumerate(LABELS, 1):
            if name in truth:
                lungs[resample(truth[name].mask.view(np.uint8), volume.grid, thresholded.grid, above=0.5)] = side
        for side, name in enumerate(LABELS, 1):
            if name not in truth or not truth[name].complete:
                known &= _other_half(lungs, side) | (lungs > 0)
        pixels = int(settings["pixels"])
        example = labelled_example(thresholded, lungs, known, pixels)
        if not np.any(example["target"]):
            raise Refusal("its lung label lies outside the chest.")
        # Without a diseased copy, a few healthy corrections would make the network forget masses.
        rng = np.random.default_rng(int(volume.fingerprint[:8], 16))
        return [example, diseased_example(thresholded, lungs, known, pixels, rng)]

    def fit(
        self, examples: Sequence[Example], start: Weights | None, settings: Mapping[str, Any], budget: Budget
    ) -> Weights:
        return fit_unet(examples, start, settings, budget)

    def score(self, case: Case, truth: Mapping[str, Truth], weights: Weights) -> float:
        labels, _ = segment_lungs(case.volume, weights)
        return float(np.mean([truth[n].agreement(labels == side) for side, n in enumerate(LABELS, 1) if n in truth]))

    def appraise(self, case: Case, weights: Weights) -> Appraisal:
        """Doubt is the mean, over the lungs, of the network's hesitation and its disagreement with thresholding."""
        thresholded = threshold(case.volume)
        refined = run_unet(thresholded, weights)
        lung, change = refined.shares.sum(axis=0), np.abs(refined.change).sum(axis=0)
        doubt = np.where(change > 0.15, 4 * lung * (1 - lung) + change, 0).sum() / (2 * max(lung.sum(), 1))
        values = thresholded.hu[thresholded.lungs > 0]
        litres = [np.count_nonzero(thresholded.lungs == side) * thresholded.grid.voxel_ml / 1000 for side in (1, 2)]
        body = np.percentile(refined.stack.hu[refined.stack.hu > -200], [25, 95])
        description = [*litres, *np.percentile(values, [15, 50, 90]), *body, *np.log(case.volume.grid.spacing_mm[1:])]
        return Appraisal(min(float(doubt), 1), [float(value) for value in description])


class Lung(Pipeline):
    name = "lung"
    description = "Right and left lung, with nodules and tumours inside and the airways outside"
    labels = LABELS
    options = (Option("method", "network", "Thresholding alone, or corrected by the U-Net", ("network", "classical")),)
    learner = LungLearner()

    def is_classical(self, options: Mapping[str, Any]) -> bool:
        return options["method"] == "classical"

    def predict(self, case: Case, weights: Weights | None, options: Mapping[str, Any]) -> Outcome:
        (labels, air_ml), findings = segment_lungs(case.volume, weights), []
        notes = [f"{air_ml:.0f} mL of free air, a pneumothorax or a large bulla, was left out of the lungs."] * bool(
            air_ml
        )
        if not labels.any():
            raise Refusal(f"{case.volume.name}: the network found no lung; try the option method=classical.")
        for side, name in enumerate(LABELS, 1):
            mask, spoken = Mask.of(labels == side), name.replace("_", " ")
            if not mask:
                notes.append(f"No aerated {spoken} was found: it is out of view, collapsed or removed.")
                continue
            findings.append({"label": name, **measure(mask, case.volume)})
            if is_cut(mask, case.volume.grid):
                notes.append(f"The scan does not cover the whole {spoken}; its volume is of the part in view.")
        return Outcome(labels, findings, notes)

    def validation(self, source: str) -> str:
        if source == "classical":
            return "Thresholding; not scored on real lung outlines. It leaves out large tumours and consolidation."
        return (
            "Trained on model-labelled masks with inserted disease; not scored on real lung outlines or real tumours."
        )


def _other_half(lungs: np.ndarray, missing_side: int) -> np.ndarray:
    """The labelled lung's side of the chest, up to its median column: the rest may hold the lung that nobody drew."""
    columns = np.flatnonzero((lungs == 3 - missing_side).any(axis=(0, 1)))
    if not columns.size:
        return np.zeros(lungs.shape[2], bool)
    across = np.arange(lungs.shape[2])
    return across > np.median(columns) if missing_side == 1 else across < np.median(columns)
