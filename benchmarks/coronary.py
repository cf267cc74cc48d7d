"""Vesselness, the V-Net and the V-Net with its CRF on unseen synthetic angiograms; and the CRF's speed."""

import time
from dataclasses import asdict

import numpy as np
from scipy import ndimage

from ctlabel.engine.engine import Engine
from ctlabel.engine.registry import PIPELINES
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.morphology import dilate
from ctlabel.imaging.reading import read_volume
from ctlabel.metrics.overlap import centreline_dice, dice, hd95_mm
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.pipeline import Case
from ctlabel.pipelines.coronary import crf, crf_worker
from ctlabel.pipelines.coronary.network import vessel_chances
from ctlabel.pipelines.coronary.pipeline import CoronaryLearner, segment_arteries
from ctlabel.pipelines.coronary.region import heart_region
from ctlabel.pipelines.coronary.tuning import CHOICES
from public_data.scans import DATA
from recipes.cta_data import FIRST_TEST_SEED, cta
from recipes.folders import WORK

CASES = 8
SPACING_MM = (0.6, 0.6, 0.65)


def accuracy(weights: Weights) -> None:
    scores: dict[str, list[list[float]]] = {"Vesselness": [], "V-Net": [], "V-Net with CRF": []}
    for seed in range(FIRST_TEST_SEED, FIRST_TEST_SEED + CASES):
        scan = cta(seed, SPACING_MM)
        case, truth = (
            Case(scan.volume, Engine().structures(PIPELINES["coronary"], scan.volume, None)),
            scan.truth["coronary_artery"],
        )
        for name, rows in scores.items():
            found = (
                segment_arteries(
                    case, None if name == "Vesselness" else weights, crf="yes" if "CRF" in name else "no"
                ).labels
                > 0
            )
            rows.append(
                [dice(found, truth), centreline_dice(found, truth), hd95_mm(found, truth, scan.volume.grid.spacing_kji)]
            )
            print(seed, name, np.round(rows[-1], 3), flush=True)
    print("CRF settings:", weights.settings["crf"], "\n| | Dice | Centreline Dice | HD95, mm |")
    for name, rows in scores.items():
        print("| {} | {:.3f} | {:.3f} | {:.1f} |".format(name, *np.nanmean(rows, axis=0)))


def real_scan() -> None:
    """No outline of its arteries exists, so this tells only where the result lies, by the organ network's masks."""
    volume = read_volume(DATA / "contrast-chest" / "ct.nii.gz")
    result, organs = Engine().run("coronary", volume), Engine().run("mediastinum", volume).masks()
    result.preview(WORK / "coronary-real.png")
    arteries, spacing = result.masks()["coronary_artery"], volume.grid.spacing_kji
    heart, aorta = (organs[name].full(volume.hu.shape) for name in ("heart", "aorta"))
    on_heart = arteries.overlap(Mask.of(dilate(heart, 8, spacing))) / arteries.count
    on_bone = arteries.overlap(Mask.of((volume.hu > 200) & ~dilate(heart | aorta, 12, spacing))) / arteries.count
    print(f"Real scan: {on_heart:.1%} lies within 8 mm of the heart, and {on_bone:.1%} on bone")
    to_aorta = ndimage.distance_transform_edt(~aorta, spacing)
    for tree in arteries.pieces():
        gap = to_aorta[tree.box][tree.voxels].min()
        print(f"  a tree of {tree.count * volume.grid.voxel_ml:.2f} mL begins {gap:.1f} mm from the aorta's mask")


def crf_speed(weights: Weights) -> None:
    scan, settings = cta(FIRST_TEST_SEED), crf.CrfSettings(**weights.settings["crf"])
    region = heart_region(scan.volume, scan.truth["heart"])
    chances, spacing = vessel_chances(region.hu, region.inside, region.blood_hu, weights), region.grid.spacing_kji
    started = time.perf_counter()
    near = crf.refine(region.hu, chances, spacing, settings) > 0.5
    between, whole = time.perf_counter(), np.zeros_like(near)
    features = settings.features(np.argwhere(region.inside) * spacing, region.hu[region.inside])
    kernels = [
        (features["appearance"], settings.appearance_weight),
        (features["smoothness"], settings.smoothness_weight),
    ]
    whole[region.inside] = crf_worker.refined(chances[region.inside], kernels) > 0.5
    print(
        f"CRF near the vessels {between - started:.2f} s, over the heart region {time.perf_counter() - between:.1f} s"
    )
    print(f"Unlike in {np.sum(near != whole)} of {whole.sum()} voxels; it changed {np.sum(whole != (chances > 0.5))}")


if __name__ == "__main__":
    shipped = Weights.load(CoronaryLearner.shipped)
    print("Tuning chose the CRF:", shipped.settings["crf"])
    with_crf = Weights(shipped.tensors, {**shipped.settings, "crf": shipped.settings["crf"] or asdict(CHOICES[0])})
    real_scan()
    crf_speed(with_crf)
    accuracy(with_crf)
