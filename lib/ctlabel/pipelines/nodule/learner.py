"""Training and scoring the networks that `lung_nodule` and `lung_nodule_click` share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ctlabel.errors import Refusal
from ctlabel.imaging.mask import Mask, separate
from ctlabel.metrics.detection import detection_score
from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights, warm_start
from ctlabel.pipelines.common.options import Option
from ctlabel.pipelines.common.pipeline import LESION_PATIENT_MARGIN, Appraisal, Case, Example, Learner, Truth
from ctlabel.pipelines.nodule import outliner, screening
from ctlabel.pipelines.nodule.clicks import outline_clicked
from ctlabel.pipelines.nodule.dense import dense_network, fit_dense
from ctlabel.pipelines.nodule.detection import detect, likely_candidates
from ctlabel.pipelines.nodule.examples import lung_example, nodule_examples
from ctlabel.pipelines.nodule.mass_fitting import fit_masses, mass_example
from ctlabel.pipelines.nodule.masses import STAGE
from ctlabel.pipelines.nodule.networks import ARCHITECTURES, Screen, unet
from ctlabel.pipelines.nodule.outliner_fitting import fit_outliner
from ctlabel.pipelines.nodule.region import lung_region

NODULE, UNSURE = "lung_nodule", "lung_nodule_unsure"
MIN_CONFIDENCE = {"normal": 0.85, "low": 0.95, "high": 0.5}
LUNGS, NEIGHBOURS = ("right_lung", "left_lung"), ("heart", "aorta", "trachea")
MASS_SHARE = 0.25  # of the budget
FRESH_RATE, TUNING_RATE = 3e-3, 3e-4


def both_lungs(case: Case) -> np.ndarray:
    return case.structures["right_lung"] | case.structures["left_lung"]


def blood_pool(case: Case) -> list[np.ndarray]:
    return [case.structures[name] for name in ("heart", "aorta") if name in case.structures]


class NoduleLearner(Learner):
    name = "lung_nodule"
    shipped = Path(__file__).with_name("weights.safetensors")
    also_reads, later_parts = (UNSURE,), (STAGE.part,)
    default_seconds = 300
    accepted_margin, patient_margin = 0.05, LESION_PATIENT_MARGIN
    metric = "the mean of the detection score and the Dice from one click"
    learns_from_crops = True
    options = (
        Option("architecture", "plain", "The outlining network", ARCHITECTURES),
        Option("width", 8, "Channels at the first level; the paper's is 32", limits=(2, 32)),
        Option(
            "detector", "candidates", "Screen blobs, or slide the U-Net over the lungs", ("candidates", "published")
        ),
    )

    def prepare(self, case: Case, truth: Mapping[str, Truth], settings: Mapping[str, Any]) -> list[Example]:
        label, lungs = truth[NODULE], both_lungs(case)
        examples = nodule_examples(case.volume, label.mask, outlined=label.outlined)
        if lungs.any():
            unsure = truth[UNSURE].mask if UNSURE in truth else None
            examples.append(lung_example(case.volume, lungs | label.mask, label.mask, unsure, complete=label.complete))
            organs = {name: case.structures[name] for name in NEIGHBOURS if name in case.structures}
            examples.append(mass_example(case.volume, label, lungs, organs, unsure))
        if not examples:
            raise Refusal("it has neither a nodule nor lungs in view.")
        return examples

    def fit(
        self, examples: Sequence[Example], start: Weights | None, settings: Mapping[str, Any], budget: Budget
    ) -> Weights:
        nodules, lungs = ([example for example in examples if key in example] for key in ("crop", "marks"))
        outlined = [nodule for nodule in nodules if nodule["outlined"][0]]
        searched = any(len(lung["negatives"]) for lung in lungs)
        if not nodules:
            raise Refusal("No training patient has a nodule; at least one is needed beside the scans without.")
        torch.manual_seed(budget.seed)
        chosen = {option.name: settings[option.name] for option in self.options}
        parts: dict[str, Any] = {"outliner": unet(chosen["architecture"], outliner.CHANNELS, chosen["width"])}
        if chosen["detector"] == "published":
            parts["dense"] = dense_network(chosen["width"])
        else:
            parts["screen"] = Screen(screening.CHANNELS)
        rates = {
            name: TUNING_RATE if warm_start(network, name, start) else FRESH_RATE for name, network in parts.items()
        }
        for name in parts:
            if rates[name] == FRESH_RATE and not (outlined if name == "outliner" else searched):
                needed = "outlined nodules" if name == "outliner" else "scans that were searched whole"
                raise Refusal(f"These settings start a new {name} network, which needs {needed}; there are none.")
        # It learns only from scans that were searched whole, as the others show nothing that is no mass.
        chests = [example for example in examples if STAGE.part in example and example["has_background"][0]]
        masses = STAGE.network()
        warm_start(masses, STAGE.part, start)
        if chests:
            masses, budget = fit_masses(chests, budget.part(0, MASS_SHARE), start=start), budget.part(MASS_SHARE, 1)
        split = 0.5 if outlined and searched else float(bool(outlined))
        if outlined:
            fit_outliner(parts["outliner"], outlined, lungs, budget.part(0, split), rates["outliner"])
        if searched and "dense" in parts:
            fit_dense(parts["dense"], nodules, lungs, budget.part(split, 1))
        elif searched:
            screening.fit_screen(parts["screen"], nodules, lungs, budget.part(split, 1), rates["screen"])
        return Weights.of(chosen, **parts, masses=masses)

    def score(self, case: Case, truth: Mapping[str, Truth], weights: Weights) -> float:
        """The mean of two scores, where each applies: finding the nodules, and outlining each from a click."""
        label, volume = truth[NODULE], case.volume
        nodules, scores = separate(label.mask), []
        if label.outlined and nodules:
            scores.append(float(np.mean([_click_dice(case, nodule, weights) for nodule in nodules])))
        if both_lungs(case).any():
            found = [
                one.mask
                for one in detect(volume, both_lungs(case), weights, MIN_CONFIDENCE["normal"], blood_pool(case))
            ]
            excused = label.mask | truth[UNSURE].mask if UNSURE in truth else label.mask
            scores.append(detection_score(found, nodules, excused if label.complete else None))
        if not scores:
            raise Refusal("it has neither an outlined nodule nor lungs in view.")
        return float(np.mean(scores))

    def appraise(self, case: Case, weights: Weights) -> Appraisal:
        """Doubt is the hesitation over the five hardest candidates, however many a scan has."""
        region = lung_region(case.volume, both_lungs(case))
        _, chances = likely_candidates(region, weights)
        doubt = np.sort(4 * chances * (1 - chances))[-5:].sum() / 5
        values = region.hu[::2, ::2, ::2][region.lungs[::2, ::2, ::2]]
        description = [
            *np.percentile(values, [5, 50, 90]),
            np.log(values.size),
            *np.log(case.volume.grid.spacing_mm[1:]),
        ]
        return Appraisal(float(doubt), [float(value) for value in description])


def _click_dice(case: Case, nodule: Mask, weights: Weights) -> float:
    voxels = nodule.indices()
    click = voxels[np.linalg.norm(voxels - voxels.mean(axis=0), axis=1).argmin()]
    found = outline_clicked(case.volume, weights, [click])
    return 2 * found.overlap(nodule) / (found.count + nodule.count)
