"""Whole-scan detection, cross-validated by scan: on real nodules, and on left-out crops in left-out lungs."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ctlabel.engine.engine import Engine
from ctlabel.engine.evaluation import balls
from ctlabel.engine.registry import PIPELINES
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.morphology import dilate, erode
from ctlabel.imaging.resampling import resample
from ctlabel.imaging.volume import Volume
from ctlabel.metrics import froc
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.pipeline import Case
from ctlabel.pipelines.nodule.learner import MIN_CONFIDENCE, NoduleLearner
from ctlabel.reports.evaluation import write_froc_plot
from public_data.nodules import Crop, crops, scan_nodules
from public_data.scans import CHEST_PATIENTS, REPOSITORY, chest_scan
from recipes.nodule import trained_screen

FOLDS = (CHEST_PATIENTS[0::3], CHEST_PATIENTS[1::3], CHEST_PATIENTS[2::3])
FOLD_STEPS = 3000
WALL_SHARE = 1 / 3
DETECTOR = PIPELINES["lung_nodule"]


def blend(
    volume: Volume, lungs: np.ndarray, taken: np.ndarray, chosen: Sequence[Crop], rng: np.random.Generator
) -> tuple[Volume, np.ndarray]:
    """Each crop's own voxels, at the scan's resolution. Training blends another way: as added density, at 1 mm."""
    hu, spacing, rows = volume.hu.copy(), volume.grid.spacing_kji, []
    coarse = spacing * (1, 2, 2)
    free, inside = (hu[:, ::2, ::2] < -700) & ~dilate(taken[:, ::2, ::2], 30, coarse), lungs[:, ::2, ::2]
    for crop in chosen:
        source, mask = crop.load()
        radius = crop.diameter_mm / 2
        deep, shallow = erode(inside, 0.8 * radius + 1.5, coarse), erode(inside, 0.4 * radius + 0.5, coarse)
        sites = np.argwhere(free & (shallow & ~deep if rng.random() < WALL_SHARE and (shallow & ~deep).any() else deep))
        site, reach = rng.choice(sites) * (1, 2, 2), np.ceil((radius + 6) / spacing).astype(int)
        box = tuple(slice(max(c - r, 0), min(c + r + 1, n)) for c, r, n in zip(site, reach, hu.shape, strict=True))
        centre = volume.grid.to_lps(site[::-1])
        origin = centre - (source.grid.to_lps(np.argwhere(mask).mean(axis=0)[::-1]) - source.grid.origin_lps_mm)
        padding, own = 3, source.grid.spacing_kji
        moved = Grid(
            tuple(n + 2 * padding for n in source.grid.size_ijk),
            source.grid.spacing_mm,
            tuple(origin - padding * own[::-1]),
        )
        cover = np.clip(1.3 - ndimage.distance_transform_edt(~np.pad(mask, padding), own) / 1.8, 0, 1)
        values = -1000 + cover * (np.pad(source.hu, padding, constant_values=-1000) + 1000)
        laid = resample(values, moved, volume.grid.cropped(box), outside=-1000)
        hu[box] = np.where(laid > -990, np.maximum(hu[box], laid), hu[box])
        rows.append([*centre, crop.diameter_mm])
        near = np.ceil((radius + 22) / coarse).astype(int)
        free[tuple(slice(max(c - r, 0), c + r) for c, r in zip(site // (1, 2, 2), near, strict=True))] = False
    return Volume(hu, volume.grid, volume.name), np.array(rows)


def marks_on(volume: Volume, weights: Weights) -> np.ndarray:
    findings = DETECTOR.every_finding(Case(volume, Engine().structures(DETECTOR, volume, None)), weights) or []
    return np.reshape([[*finding["centre_lps_mm"], finding["confidence"]] for finding in findings], (-1, 4))


def score_scan(patient: str, weights: Weights) -> tuple[froc.ScanMarks, froc.ScanMarks, list[Crop]]:
    volume, number = chest_scan(patient), CHEST_PATIENTS.index(patient)
    nodules, agreed = scan_nodules(patient, volume)
    every = {
        value: max(balls([nodules == value], volume), key=lambda row: row[3]) for value in range(1, nodules.max() + 1)
    }
    counted, ignored = (
        np.reshape([row for v, row in every.items() if (v in agreed) == kind], (-1, 4)) for kind in (True, False)
    )
    real = froc.match(patient, marks_on(volume, weights), counted, ignored)
    chosen = [crop for crop in crops("test") if crop.patient not in CHEST_PATIENTS][number :: len(CHEST_PATIENTS)]
    lungs = Engine().run("lung", volume).upright_labels > 0
    blended, laid = blend(volume, lungs, nodules > 0, chosen, np.random.default_rng(number))
    return real, froc.match(patient, marks_on(blended, weights), laid, np.concatenate([counted, ignored])), chosen


def report(name: str, scans: Sequence[froc.ScanMarks]) -> None:
    lesions, false = (
        np.concatenate([getattr(scan, part) for scan in scans]) for part in ("lesions", "false_positives")
    )
    print(f"{name}: {len(lesions)} nodules, {len(scans)} scans")
    print("  at", dict(zip(froc.RATES, froc.sensitivities(scans).round(3), strict=True)), "false positives a scan")
    for option, bar in MIN_CONFIDENCE.items():
        print(
            f"  sensitivity={option}: {np.sum(lesions >= bar)} found,"
            f" {np.sum(false >= bar) / len(scans):.1f} false a scan"
        )


def fold_weights(fold: Sequence[str]) -> Weights:
    """The shipped outliner, which has seen none of these nodules, with a screen that has seen none of these scans."""
    shipped = Weights.load(NoduleLearner.shipped)
    screen = trained_screen([p for p in CHEST_PATIENTS if p not in fold], f"without-{fold[0]}", FOLD_STEPS)
    return Weights({**shipped.tensors, **Weights.of({}, screen=screen).tensors}, shipped.settings)


def main() -> None:
    real, blended, laid = [], [], []
    for fold in FOLDS:
        weights = fold_weights(fold)
        for patient in fold:
            own, inserted, chosen = score_scan(patient, weights)
            print(patient, "nodules", own.lesions, "false", np.sort(own.false_positives)[::-1], flush=True)
            real, blended, laid = [*real, own], [*blended, inserted], laid + chosen
    report("Real nodules", real)
    report("Blended crops", blended)
    found = np.concatenate([scan.lesions for scan in blended]) >= MIN_CONFIDENCE["normal"]
    groups = {"under 10 mm": [c.diameter_mm < 10 for c in laid], "ground-glass": [c.ground_glass for c in laid]}
    for name, members in groups.items():
        print(f"  {name}: {found[members].sum()} of {sum(members)} found")
    write_froc_plot({"Real": real, "Blended": blended}, REPOSITORY / "docs" / "images" / "nodule-froc.png")


if __name__ == "__main__":
    main()
