"""The `liver_grade` model."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from scipy.special import softmax

from ctlabel.catalog.structures import GRADES
from ctlabel.errors import Refusal
from ctlabel.imaging.mask import Mask, separate
from ctlabel.imaging.measuring import measure
from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.options import Option
from ctlabel.pipelines.common.pipeline import Appraisal, Case, Example, Learner, Outcome, Pipeline, Truth, required
from ctlabel.pipelines.liver.pipeline import REGION
from ctlabel.pipelines.liver.regions import SCALES, cut_regions

MIN_PATIENTS_A_GRADE = 10
WORDS = {2: ("low", "medium or high"), 3: ("low", "medium", "high")}
ACQUISITION_SLACK = 1.15


def textures(example: Example, settings: Mapping[str, Any]) -> np.ndarray:
    """[region, feature]"""
    from ctlabel.pipelines.liver.msdnp import msdnp

    pixel_mm = float(example["acquisition_mm"][0])
    return np.stack(
        [msdnp(one, pixel_mm, scales=settings["scales"], blocks=settings["blocks"]) for one in example["regions"]]
    )


def samples_of(histograms: Sequence[np.ndarray], samples: str) -> tuple[np.ndarray, np.ndarray]:
    """The SVM's samples and the patient of each. Between roots of histograms, distance is Hellinger's."""
    rows = [own.mean(axis=0, keepdims=True) if samples == "patients" else own for own in histograms]
    return np.sqrt(np.concatenate(rows)), np.repeat(np.arange(len(rows)), [len(own) for own in rows])


class GradeLearner(Learner):
    """Each example is one patient, with their `grade`. It is judged on the whole cohort, not scan by scan."""

    name = "liver_grade"
    shipped = None
    serves_only_if_promoted = holds_patient_data = True
    default_seconds = 600
    options = (
        Option("grades", "2", "Low against medium or high, or all three", ("2", "3")),
        Option("scales", SCALES, "Gabor scales", limits=(1, SCALES)),
        Option("blocks", 1, "Histograms along a region's side; the paper has 11", limits=(1, 12)),
        Option("components", 0, "Keep this many principal components; 0 for no PCA", limits=(0, 1000)),
        Option(
            "samples",
            "patients",
            "Pool a patient's regions, or train on each as the paper does",
            ("patients", "regions"),
        ),
    )

    def prepare(self, case: Case, truth: Mapping[str, Truth], settings: Mapping[str, Any]) -> list[Example]:
        spacing = case.volume.grid.spacing_kji
        regions = cut_regions(case.volume.hu, case.structures[REGION], spacing)
        if not len(regions):
            raise Refusal(f"{case.volume.name} has no liver region; run liver, paint {REGION} and submit.")
        return [{"regions": regions, "acquisition_mm": np.array([spacing[1:].mean(), spacing[0]])}]

    def fit(
        self, examples: Sequence[Example], start: Weights | None, settings: Mapping[str, Any], budget: Budget
    ) -> Weights:
        """`settings["look"]` counts the times that this site has asked, this one included."""
        from ctlabel.pipelines.liver import svm
        from ctlabel.pipelines.liver.chance import against_chance

        grades = np.array([int(example["grade"][0]) for example in examples])
        features, owners = samples_of([textures(example, settings) for example in examples], settings["samples"])
        validation = svm.CrossValidation(features, owners, grades, settings["components"])
        scores = validation.held_out_scores(grades)
        test = against_chance(validation, grades, svm.mean_auc(grades, scores), settings["look"], budget)
        kernel, acquisitions = (
            svm.Kernel.of(features, settings["components"]),
            np.stack([e["acquisition_mm"] for e in examples]),
        )
        arrays = {
            **asdict(kernel),
            "machine": svm.tuned_machine(kernel(features), owners, grades),
            "calibration": svm.calibration(scores, grades),
            "acquisition_mm": np.stack([acquisitions.min(axis=0), acquisitions.max(axis=0)]),
        }
        chosen = {option.name: settings[option.name] for option in self.options}
        tensors = {name: torch.from_numpy(np.ascontiguousarray(array)) for name, array in arrays.items()}
        return Weights(tensors, {**chosen, "test": asdict(test)})

    def appraise(self, case: Case, weights: Weights) -> Appraisal:
        (example,) = self.prepare(case, {}, {})
        chances = probabilities(example, weights) if weights.tensors else np.full(2, 0.5)
        description = [
            example["regions"].mean(),
            example["regions"].std(axis=(1, 2)).mean(),
            *example["acquisition_mm"],
        ]
        return Appraisal(float((1 - chances.max()) / (1 - 1 / len(chances))), list(map(float, description)))


def probabilities(example: Example, weights: Weights) -> np.ndarray:
    from ctlabel.pipelines.liver import svm

    arrays = {name: tensor.numpy() for name, tensor in weights.tensors.items()}
    features, _ = samples_of([textures(example, weights.settings)], weights.settings["samples"])
    gram = svm.Kernel(arrays["axes"], arrays["samples"], arrays["width"])(features)
    return softmax(svm.decisions(svm.decisions(gram, arrays["machine"]).mean(axis=0), arrays["calibration"]))


class LiverGrade(Pipeline):
    name = "liver_grade"
    description = "Paints the liver's regions with the patient's MELD grade, estimated from their texture"
    labels = GRADES
    needs = (REGION,)
    learner = GradeLearner()

    def predict(self, case: Case, weights: Weights | None, options: Mapping[str, Any]) -> Outcome:
        (example,), regions, weights = self.learner.prepare(case, {}, {}), case.structures[REGION], required(weights)
        chances = probabilities(example, weights)
        grade, words = int(chances.argmax()), WORDS[len(chances)]
        finding = {
            "label": GRADES[grade],
            **measure(Mask.of(regions), case.volume),
            "grade": f"{words[grade]} risk",
            "probabilities": {word: round(float(chance), 3) for word, chance in zip(words, chances, strict=True)},
            "regions": len(example["regions"]),
        }
        # The middle of all regions lies in none, and a viewer jumps there.
        first = measure(separate(regions)[0], case.volume)
        finding |= {key: first[key] for key in ("centre_lps_mm", "centre_ijk")}
        notes = ["The probabilities hold where the grades are equally common."]
        if len(chances) == 2 and grade:
            notes.append(f"This model does not tell medium from high risk, and paints both as {GRADES[1]}.")
        low, high = weights.tensors["acquisition_mm"].numpy()
        if np.any(
            (example["acquisition_mm"] * ACQUISITION_SLACK < low)
            | (example["acquisition_mm"] > high * ACQUISITION_SLACK)
        ):
            notes.append(
                "Its pixel size or slice thickness is unlike that of any training scan; do not rely on this grade."
            )
        return Outcome(regions * np.uint8(grade + 1), [finding], notes)

    def validation(self, source: str) -> str:
        return (
            "No weights ship, as texture has not been shown to grade real patients. It needs a model of this site's "
            f"that beats chance: import lab values for {MIN_PATIENTS_A_GRADE} or more patients a grade with "
            "`ctlabel labs`, then train it."
        )
