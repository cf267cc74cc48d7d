"""The organ network and the heart's shape model against model-labelled masks, on patients that they have not seen."""

import numpy as np

from ctlabel.engine.engine import Engine
from ctlabel.imaging.reading import read_volume
from ctlabel.metrics.overlap import dice
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.heart.fitting import as_weights, from_weights
from ctlabel.pipelines.heart.landmarks import mask_of
from ctlabel.pipelines.heart.pipeline import HeartLearner, find_heart
from ctlabel.pipelines.heart.profiles import Pyramid
from ctlabel.pipelines.liver.pipeline import LiverLearner
from ctlabel.pipelines.mediastinum.pipeline import MediastinumLearner
from public_data.scans import CHEST_PATIENTS, DATA, upright_labels
from recipes.cta_data import FIRST_TEST_SEED, cta
from recipes.heart import built_from
from recipes.lung import HELD_OUT
from recipes.organ_masks import labelled_scan
from recipes.organs import only, without_held_out

DISPLACED_MM = 20


def clinicians() -> None:
    """Score the shipped weights against radiotherapy outlines, over the whole scan."""
    for scan in sorted((DATA / "scoring-only").glob("LUNG1-*/ct.nii.gz")):
        volume = read_volume(scan)
        for model, name in (("mediastinum", "esophagus"), ("mediastinum", "heart"), ("heart", "heart")):
            if (outline := scan.with_name(f"{name}.nii.gz")).exists():
                found = Engine().run(model, volume).masks()[name].full(volume.hu.shape)
                print(f"{scan.parent.name}, {model}: {name} {dice(found, upright_labels(outline, volume) > 0):.3f}")


def network() -> None:
    weights = without_held_out()
    for patient in HELD_OUT:
        volume, masks = labelled_scan(patient)
        for learner in (MediastinumLearner(), LiverLearner()):
            found = learner.segment(volume, only(weights, learner.learns))
            print(patient, {n: round(dice(mask.full(volume.hu.shape), masks[n]), 3) for n, mask in found.items()})


def shape_model() -> None:
    for patient in CHEST_PATIENTS:
        volume, masks = labelled_scan(patient)
        found, _ = find_heart(volume, as_weights(built_from([other for other in CHEST_PATIENTS if other != patient])))
        in_liver = np.count_nonzero(found & masks["liver"]) * volume.grid.voxel_ml
        print(f"{patient}, left out: Dice {dice(found, masks['heart']):.3f}, {in_liver:.0f} mL in the liver")
    model, rng, scores = from_weights(Weights.load(HeartLearner.shipped)), np.random.default_rng(0), []
    for seed in range(FIRST_TEST_SEED, FIRST_TEST_SEED + 12):
        case, away = cta(seed, (1.4, 1.4, 1.4)), rng.standard_normal(3)
        pyramid, truth = Pyramid.of(case.volume), case.truth["heart"]
        start = case.volume.grid.to_lps(np.argwhere(truth).mean(axis=0)[::-1]) + DISPLACED_MM * away / np.linalg.norm(
            away
        )
        ends = (model.shapes.mean + start, model.surface(pyramid, model.from_centre(pyramid, start)))
        scores.append([dice(mask_of(points, case.volume.grid), truth) for points in ends])
    print(f"Synthetic, {DISPLACED_MM} mm off, before and after: mean {np.mean(scores, 0)}, lowest {np.min(scores, 0)}")


if __name__ == "__main__":
    clinicians()
    network()
    shape_model()
