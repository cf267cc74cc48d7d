"""The `coronary` model."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ctlabel.errors import Refusal, Unavailable
from ctlabel.imaging.centrelines import centreline_length_mm
from ctlabel.imaging.grid import grown
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.measuring import measure
from ctlabel.imaging.morphology import dilate, erode
from ctlabel.imaging.resampling import resample
from ctlabel.imaging.volume import Volume
from ctlabel.metrics.overlap import centreline_dice
from ctlabel.networks.tiles import back_to_scan
from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.options import Option
from ctlabel.pipelines.common.pipeline import Appraisal, Case, Example, Learner, Outcome, Pipeline, Truth
from ctlabel.pipelines.coronary.crf import CrfSettings
from ctlabel.pipelines.coronary.network import coronary_example, fit_vnet, vessel_chances
from ctlabel.pipelines.coronary.region import HeartRegion, check_thickness, heart_region
from ctlabel.pipelines.coronary.trees import rooted_trees
from ctlabel.pipelines.coronary.tuning import CHOICES, tuned_crf
from ctlabel.pipelines.coronary.vesselness import vessels_from

INSIDE_ROOT_MM = 2  # deeper in the aorta lie the valve's cusps, and no artery
ARTERY = "coronary_artery"
TUNING_STUDIES = 3
TRACE = "To add a branch, select coronary_artery and click at both of its ends with `prompt`."
BRIDGE_CHANCE = 0.7
EDGE_CHANCE = 0.42  # interpolation dims a branch that is one voxel wide


def segment_arteries(case: Case, weights: Weights | None, *, crf: str = "tuned") -> Outcome:
    """Outline the trees that start at the aorta. Without weights, vesselness finds them."""
    volume, region = case.volume, heart_region(case.volume, case.structures["heart"], case.structures.get("aorta"))
    chances, notes = _chances(region, weights, crf)
    labels, findings, spacing = np.zeros(volume.hu.shape, np.uint8), [], region.grid.spacing_kji
    chances *= region.on_heart & ~erode(region.root, INSIDE_ROOT_MM, spacing)
    trees = rooted_trees(chances, (region.hu + 100) / (region.blood_hu + 100), region.root, spacing)
    for tree in trees:
        box = grown(tree.box, 3, chances.shape)
        own = np.maximum(chances[box] * dilate(tree.within(box), 1.3, spacing), BRIDGE_CHANCE * tree.within(box))
        for slab, values in back_to_scan(own, region.grid.cropped(box), volume.grid):
            labels[slab] |= values > EDGE_CHANCE
    if whole := Mask.of(labels > 0):
        length = round(sum(centreline_length_mm(tree.voxels, spacing) for tree in trees))
        findings.append({"label": ARTERY, **measure(whole, volume), "centreline_mm": length, "trees": len(trees)})
    if len(trees) != 2:
        notes.append(
            f"{len(trees)} tree(s) could be traced from the aorta, where a heart has a left and a right one. {TRACE}"
        )
    return Outcome(labels, findings, notes)


def _chances(region: HeartRegion, weights: Weights | None, crf: str) -> tuple[np.ndarray, list[str]]:
    from ctlabel.pipelines.common.transform import to_array, to_meta_tensor
    from ctlabel.pipelines.coronary.transforms import DenseCRFd, Vesselnessd

    data = {"image": to_meta_tensor(region.hu, region.grid)}
    if weights is None:
        tubes = to_array(Vesselnessd(blood_hu=region.blood_hu)(data)["vesselness"]) * region.inside
        return vessels_from(tubes, region.hu, region.blood_hu, region.grid.spacing_kji).astype(np.float32), []
    chances = vessel_chances(region.hu, region.inside, region.blood_hu, weights)
    if crf == "no" or (crf == "tuned" and not weights.settings["crf"]):
        return chances, []
    try:
        step = DenseCRFd(settings=CrfSettings(**weights.settings["crf"]) if weights.settings["crf"] else CHOICES[0])
        refined = to_array(step({**data, "chances": to_meta_tensor(chances, region.grid)})["chances"])
        # The CRF hardens every chance, and the network's own place an edge more finely.
        return np.where((refined > 0.5) == (chances > 0.5), chances, refined), []
    except Unavailable as problem:
        return chances, [f"This is the V-Net's result without the CRF. {problem}"]


class CoronaryLearner(Learner):
    name = "coronary"
    shipped = Path(__file__).with_name("weights.safetensors")
    default_seconds = 600
    metric = "the mean of Dice and centreline Dice"
    accepted_margin = 0.05
    options = (
        Option("width", 8, "Channels at the first stage; the original V-Net has 16", limits=(2, 32)),
        Option("kernel", "3", "Side of the convolutions; the original V-Net has 5", ("3", "5")),
        Option("optimiser", "adam", "The paper uses SGD with a decaying rate", ("adam", "sgd")),
    )

    def prepare(self, case: Case, truth: Mapping[str, Truth], settings: Mapping[str, Any]) -> list[Example]:
        region = heart_region(case.volume, case.structures["heart"])
        cover = resample(truth[ARTERY].mask, case.volume.grid, region.grid)
        if not (cover > 0.5).any():
            raise Refusal("its label has no artery in the region of the heart.")
        return [coronary_example(region, cover, complete=truth[ARTERY].complete)]

    def fit(
        self, examples: Sequence[Example], start: Weights | None, settings: Mapping[str, Any], budget: Budget
    ) -> Weights:
        complete = list({id(example): example for example in examples if example["complete"][0]}.values())
        if not complete:
            raise Refusal("Every training study is only partly annotated; at least one complete one is needed.")
        chosen = {option.name: settings[option.name] for option in self.options}
        weights = Weights.of(chosen, vnet=fit_vnet(examples, start, settings, budget))
        crf = tuned_crf(complete[:TUNING_STUDIES], weights)
        return Weights(weights.tensors, {**chosen, "crf": asdict(crf) if crf else None})

    def score(self, case: Case, truth: Mapping[str, Truth], weights: Weights) -> float:
        label, found = truth[ARTERY], segment_arteries(case, weights).labels > 0
        return (
            (label.agreement(found) + centreline_dice(found, label.mask)) / 2
            if label.complete
            else label.agreement(found)
        )

    def appraise(self, case: Case, weights: Weights) -> Appraisal:
        """Doubt is the network's hesitation as a share of the vessels."""
        region = heart_region(case.volume, case.structures["heart"])
        chances = vessel_chances(region.hu, region.inside, region.blood_hu, weights)
        chances = chances[chances > 0.05]
        doubt = (2 * chances * (1 - chances)).sum() / (chances.sum() + 1)
        description = [
            region.blood_hu,
            np.log(chances.sum() + 1),
            np.log(region.inside.sum()),
            *case.volume.grid.spacing_mm[1:],
        ]
        return Appraisal(min(float(doubt), 1), list(map(float, description)))


class Coronary(Pipeline):
    name = "coronary"
    description = "The lumen of the coronary arteries, in a CT angiogram"
    labels = (ARTERY,)
    needs, may_lack = ("heart", "aorta"), ("aorta",)
    suppliers = {"heart": "heart"}  # noqa: RUF012
    tubular = True
    options = (
        Option("method", "network", "The V-Net, or Frangi vesselness", ("network", "vesselness")),
        Option("crf", "tuned", "Run the CRF if training found that it helps, always, or never", ("tuned", "yes", "no")),
    )
    learner = CoronaryLearner()

    def check(self, volume: Volume) -> None:
        check_thickness(volume)

    def is_classical(self, options: Mapping[str, Any]) -> bool:
        return options["method"] == "vesselness"

    def predict(self, case: Case, weights: Weights | None, options: Mapping[str, Any]) -> Outcome:
        outcome = segment_arteries(case, weights, crf=options["crf"])
        if not outcome.findings:
            raise Refusal(
                f"No coronary artery could be traced from the aorta in {case.volume.name}; it may not be an ECG-gated "
                f"angiogram. {TRACE}"
            )
        return outcome

    def validation(self, source: str) -> str:
        verb = "Tuned" if source == "classical" else "Trained"
        return f"{verb} on synthetic arteries only; it has not been scored on real CTA."
