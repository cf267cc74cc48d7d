"""Clinicians' nodal targets, synthetic nodes in two real scans left out of training, and the Hessian's speed."""

import csv
import sys
from collections.abc import Callable, Iterator

import cv2
import numpy as np
from scipy import ndimage
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks.timing import seconds_of
from ctlabel.engine.engine import Engine
from ctlabel.engine.evaluation import balls
from ctlabel.engine.registry import PIPELINES
from ctlabel.imaging.grid import grown
from ctlabel.imaging.mask import Mask, flatten, separate
from ctlabel.imaging.measuring import measure_lesion
from ctlabel.imaging.morphology import dilate, erode, largest_component
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.volume import Volume
from ctlabel.metrics import froc
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.pipeline import Case
from ctlabel.pipelines.lymph_node import candidates
from ctlabel.pipelines.lymph_node.network import node_chances
from ctlabel.pipelines.lymph_node.pipeline import MIN_CONFIDENCE, LymphNode
from ctlabel.pipelines.lymph_node.search import ORGANS, search_of
from ctlabel.pipelines.mediastinum.pipeline import MediastinumLearner
from ctlabel.synthetic.nodes import short_axis_mm
from public_data.scans import CHEST_PATIENTS, DATA, chest_scan, upright_labels
from recipes.lung import HELD_OUT
from recipes.lymph_nodes import trained
from recipes.organ_masks import labelled_scan
from recipes.organs import only, without_held_out
from tests.support.nodes import literal_response

COPIES, SHAM_COPIES, NODES_A_COPY = 10, 2, 5


def with_lumps(patient: str, lungs: np.ndarray, rng: np.random.Generator, *, sham: bool) -> tuple[Volume, np.ndarray]:
    """Not training's generator: clusters of balls in 2.5 mm slices, with the scan's own noise, that push nothing aside.

    They lie in fat above the middle of the heart and within 35 mm of the trachea or aorta. A `sham` lump is fat.
    """
    volume, organs = labelled_scan(patient)
    hu, spacing, lumps = volume.hu.astype(np.float32), volume.grid.spacing_kji, np.zeros(volume.hu.shape, bool)
    smooth, solid = ndimage.gaussian_filter(hu, (0, 1.2, 1.2)), np.any(list(organs.values()), axis=0)
    noise = (hu - smooth)[erode(organs["aorta"], 4, spacing)]
    fat, room = (smooth > -140) & (smooth < -20), ~solid & (smooth < 90) & ((smooth > -400) | dilate(lungs, 2, spacing))
    between = np.logical_or.accumulate(lungs, axis=2) & np.logical_or.accumulate(lungs[..., ::-1], axis=2)[..., ::-1]
    sites = np.argwhere(
        fat & between & ~dilate(lungs, 2, spacing) & dilate(organs["trachea"] | organs["aorta"], 35, spacing)
    )
    back = np.nonzero(organs["esophagus"])[1].mean() + 15
    sites = sites[(sites[:, 0] > np.nonzero(organs["heart"])[0].mean()) & (sites[:, 1] < back)]
    for site in rng.choice(sites, 400):
        radius = max(short_axis_mm(rng), 10) / 2
        box = grown(tuple(slice(c, c + 1) for c in site), (2 * radius + 8) / spacing, hu.shape)
        axes = [(axis - c) * mm for axis, c, mm in zip(np.ogrid[box], site, spacing, strict=True)]
        offsets = [np.zeros(3), *rng.normal(0, (0.45 * radius, 0.22 * radius, 0.22 * radius), (3, 3))]
        ball = np.any(
            [
                sum((a - o) ** 2 for a, o in zip(axes, at, strict=True)) < (radius * (0.8 if at.any() else 1)) ** 2
                for at in offsets
            ],
            axis=0,
        )
        lump = largest_component(ball & room[box])
        if (
            lump.sum() < 0.75 * ball.sum()
            or fat[box][lump].mean() < 0.4
            or lungs[box][lump].mean() > 0.3
            or lumps[box].any()
        ):
            continue
        if measure_lesion(Mask.of(lump, box), volume)["short_axis_mm"] >= 10:
            value = np.median(smooth[box][fat[box]]) if sham else rng.uniform(30, 90)
            grain = noise[rng.integers(len(noise) - lump.size % 1000) + np.arange(lump.size) % 1000 - 1000].reshape(
                lump.shape
            )
            hu[box] += ndimage.gaussian_filter(np.float32(lump), (0.4, 0.7, 0.7)) * (value + grain - hu[box])
            lumps[box] |= lump
            if len(separate(lumps)) == NODES_A_COPY:
                break
    return Volume(hu.round().astype(np.int16), volume.grid, patient), lumps


def case_of(volume: Volume, organ_weights: Weights) -> Case:
    lungs = Engine().run("lung", volume).upright_labels
    organs, _ = flatten(MediastinumLearner().segment(volume, organ_weights), volume.hu.shape)
    return Case(
        volume, {"right_lung": lungs == 1, "left_lung": lungs == 2, **{n: organs == v for v, n in enumerate(ORGANS, 1)}}
    )


def inserted() -> None:
    networks = {"three views": Weights.load(LymphNode.learner.shipped)}
    networks |= {"axial view": trained("axial")} if "--axial" in sys.argv else {}  # it takes a training
    organ_weights, rng = only(without_held_out(), ORGANS), np.random.default_rng(7)
    scans, shams, chances = ({name: [] for name in networks} for _ in range(3))
    reached, is_node, overlaps = [], [], []
    for patient in HELD_OUT:
        lungs = Engine().run("lung", labelled_scan(patient)[0]).upright_labels > 0
        for copy in range(COPIES + SHAM_COPIES):
            volume, lumps = with_lumps(patient, lungs, rng, sham=copy >= COPIES)
            case, truth = case_of(volume, organ_weights), balls([lumps], volume)
            for name, weights in networks.items():
                outcome = LymphNode().at_confidence(case, weights, 0.1)
                marks = np.reshape([[*one["centre_lps_mm"], one["confidence"]] for one in outcome.findings], (-1, 4))
                (scans if copy < COPIES else shams)[name].append(froc.match(patient, marks, truth, np.zeros((0, 4))))
                if copy < COPIES and name == "three views":
                    found = separate(outcome.labels)
                    overlaps += [
                        max((2 * f.overlap(n) / (f.count + n.count) for f in found), default=0) for n in separate(lumps)
                    ]
            if copy < COPIES:
                search = search_of(case)
                points = search.candidates()
                near = (
                    np.linalg.norm(search.grid.to_lps(points[:, ::-1])[:, None] - truth[:, :3], axis=2)
                    < truth[:, 3] / 2
                )
                reached, is_node = [*reached, *near.any(axis=0)], [*is_node, *near.any(axis=1)]
                for name, weights in networks.items():
                    chances[name] += list(node_chances(search.hu, points, weights))
    print(f"Candidates reach {sum(reached)} of {len(reached)} nodes, with {len(is_node) / COPIES / 2:.0f} a scan")
    print(f"Median Dice of the outlines of found nodes: {np.median([d for d in overlaps if d]):.2f}")
    for name in networks:
        at = froc.sensitivities(scans[name], (3, 6, 9)).round(3)
        print(f"{name}: sensitivity {at} at 3, 6 and 9 false a scan; AUC {roc_auc_score(is_node, chances[name]):.3f}")
        for option, bar in MIN_CONFIDENCE.items():
            hits, false, sham = (
                np.concatenate([getattr(s, part) for s in of[name]]) >= bar
                for of, part in ((scans, "lesions"), (scans, "false_positives"), (shams, "lesions"))
            )
            print(
                f"  {option}: {hits.sum()} found, {false.sum() / len(scans[name]):.1f} false a scan; "
                f"{sham.sum()} of {len(sham)} lumps of fat"
            )


def real_targets() -> None:
    """A target counts as found if the findings cover a tenth of it."""
    folder = DATA / "scoring-only"
    rows = list(csv.DictReader((folder / "nodes.csv").read_text(encoding="utf-8").splitlines()))
    for scan in sorted(folder.glob("LUNG1-*/ct.nii.gz")):
        volume = read_volume(scan)
        result, covered = Engine().run("lymph_node", volume), []
        for row in (row for row in rows if row["case"] == scan.parent.name):
            centre = volume.grid.to_index(np.array([float(row[f"{axis}_mm"]) for axis in "xyz"]))[::-1]
            pieces = separate(upright_labels(scan.with_name("lymph_node.nii.gz"), volume) > 0)
            target = pieces[np.argmin([np.linalg.norm(piece.indices().mean(axis=0) - centre) for piece in pieces])]
            covered.append(f"{row['site']} {target.overlap(result.masks()['lymph_node']) / target.count:.2f}")
        print(f"{scan.parent.name}: {len(result.findings)} findings; covered: {'; '.join(covered)}", flush=True)


def hessian_speed() -> None:
    volume = chest_scan(CHEST_PATIENTS[0])
    planes = candidates.windowed(search_of(Case(volume, Engine().structures(PIPELINES["lymph_node"], volume, None))).hu)
    cv2.setNumThreads(1)
    threadpool_limits(1)

    def responses(filter_: Callable[[np.ndarray, float], np.ndarray]) -> Iterator[np.ndarray]:
        return (filter_(plane, sigma)[2:-2, 2:-2] for plane in planes for sigma in candidates.SCALES_MM)

    filters = (candidates.disc_response, literal_response)
    own, peer = (min(seconds_of(lambda f=f: sum(map(len, responses(f)))) for _ in range(3)) for f in filters)
    ours, theirs = (np.array(list(responses(f))) for f in filters)
    print(
        f"Hessian: {own:.2f} s, scikit-image {peer:.2f} s; "
        f"largest difference {np.abs(ours - theirs).max():.1e} of {theirs.max():.2f}"
    )


if __name__ == "__main__":
    real_targets()
    inserted()
    print(
        "Findings in untouched scans:",
        {p: len(Engine().run("lymph_node", chest_scan(p)).findings) for p in CHEST_PATIENTS},
    )
    hessian_speed()
