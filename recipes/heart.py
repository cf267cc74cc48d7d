"""Rebuilds the shipped heart shape model from model-labelled and synthetic hearts: python -m recipes.heart"""

from collections.abc import Sequence

import numpy as np

from ctlabel.imaging.volume import Volume
from ctlabel.networks.contrast import without_contrast
from ctlabel.networks.stored_examples import stored_examples
from ctlabel.pipelines.common.pipeline import Example
from ctlabel.pipelines.heart.fitting import as_weights, fit_model, heart_example
from ctlabel.pipelines.heart.search import ActiveShapeModel
from ctlabel.synthetic.chest import synthetic_chest
from public_data.scans import CHEST_PATIENTS
from recipes.cta_data import cta
from recipes.folders import PIPELINE_FOLDER, WORK
from recipes.organ_masks import labelled_scan

REAL_WEIGHT = 3


def real_hearts(patient: str) -> list[Example]:
    volume, masks = labelled_scan(patient)
    plain = Volume(without_contrast(volume.hu, np.random.default_rng(0)).astype(np.int16), volume.grid)
    return [heart_example(scan, masks["heart"]) for scan in (volume, plain)]


def synthetic_hearts() -> list[Example]:
    cases = [*(cta(seed, (1.4, 1.4, 1.4)) for seed in range(16)), *(synthetic_chest(seed) for seed in range(900, 905))]
    return [heart_example(case.volume, case.truth["heart"]) for case in cases]


def built_from(patients: Sequence[str]) -> ActiveShapeModel:
    examples = stored_examples(WORK / "heart-examples" / "synthetic", synthetic_hearts)
    for patient in patients:
        examples += stored_examples(WORK / "heart-examples" / patient, lambda: real_hearts(patient)) * REAL_WEIGHT  # noqa: B023
    return fit_model(examples, None)


if __name__ == "__main__":
    as_weights(built_from(CHEST_PATIENTS)).save(PIPELINE_FOLDER / "heart" / "weights.safetensors")
