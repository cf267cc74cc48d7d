"""Finding nodules in a whole scan: candidates, the screen, an outline for each survivor, and a second opinion on it."""

from collections.abc import Sequence

import numpy as np

from ctlabel.imaging.mask import Mask, union
from ctlabel.imaging.measuring import axial_diameters_mm
from ctlabel.imaging.volume import Volume
from ctlabel.networks.weights import Weights
from ctlabel.parallel import both
from ctlabel.pipelines.nodule.candidates import find_candidates
from ctlabel.pipelines.nodule.dense import dense_candidates
from ctlabel.pipelines.nodule.examples import equivalent_diameter
from ctlabel.pipelines.nodule.masses import Detection, find_masses
from ctlabel.pipelines.nodule.outliner import outline, step_for
from ctlabel.pipelines.nodule.region import Region, lung_region
from ctlabel.pipelines.nodule.screening import screen_chances
from ctlabel.pipelines.nodule.solid_tissue import solid_tissue

MIN_LONG_AXIS_MM = 3.0
FIRST_PASS_CHANCE = 0.05
SOLID_CONFIDENCE = 0.95  # no network scores solid tissue; it is reported at every sensitivity


def detect(
    volume: Volume, lungs: np.ndarray, weights: Weights, min_confidence: float, organs: Sequence[np.ndarray] = ()
) -> list[Detection]:
    """Find the nodules and masses, the most confident first.

    Solid tissue in the lungs, outside `organs`, is a mass. The mass network adds those that are hollow or hazy, or that
    the lungs' mask mostly leaves out.
    """
    detections, masses = both(
        lambda: _small_nodules(volume, lungs, weights, min_confidence),
        lambda: _masses(volume, lungs, weights, min_confidence, organs),
    )
    for mass in masses:
        touching = [one for one in detections if one.mask.overlap(mass.mask)]
        if 2 * sum(one.mask.overlap(mass.mask) for one in touching) < mass.mask.count:  # else it has a finer outline
            whole = Detection(union([mass.mask, *(one.mask for one in touching)]), mass.confidence)
            detections = [whole, *(one for one in detections if one not in touching)]
    return sorted(detections, key=lambda detection: -detection.confidence)


def _masses(
    volume: Volume, lungs: np.ndarray, weights: Weights, min_confidence: float, organs: Sequence[np.ndarray]
) -> list[Detection]:
    solid = solid_tissue(volume, lungs, organs)
    return [Detection(mask, SOLID_CONFIDENCE) for mask in solid] + [
        mass
        for mass in find_masses(volume, lungs, weights)
        if mass.confidence >= min_confidence and not any(map(mass.mask.overlap, solid))
    ]


def _small_nodules(volume: Volume, lungs: np.ndarray, weights: Weights, min_confidence: float) -> list[Detection]:
    region = lung_region(volume, lungs)
    min_chance = max(min_confidence / 2, 2 * min_confidence - 1)  # a second opinion would not lift a lower one enough
    rows, chances = likely_candidates(region, weights, min_chance)
    detections: list[Detection] = []
    tried: list[Mask] = []
    for row, chance in zip(rows, chances, strict=True):
        if chance < min_chance:
            break
        index = volume.grid.to_index(region.grid.to_lps(row[2::-1]))[::-1]
        click = np.clip(index.round().astype(int), 0, np.array(volume.hu.shape) - 1)
        if any(earlier.within(tuple(slice(c, c + 1) for c in click)).any() for earlier in tried):
            continue
        mask = outline(volume.hu, volume.grid.spacing_kji, weights, [click], first_step_mm=step_for(1.5 * row[3])).mask
        is_repeat = any(mask.overlap(earlier.mask) for earlier in detections)
        tried.append(mask)
        if is_repeat or axial_diameters_mm(mask.voxels, volume.grid.spacing_kji)[0] < MIN_LONG_AXIS_MM:
            continue
        confidence = _second_opinion(mask, volume, region, weights, float(chance))
        if confidence >= min_confidence:
            detections.append(Detection(mask, confidence))
    return detections


def likely_candidates(region: Region, weights: Weights, min_chance: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return rows of (z, y, x, diameter) in the region and the chance that each is a nodule, the likeliest first.

    Those under `min_chance` may be left out.
    """
    if weights.settings["detector"] == "published":
        rows, chances = dense_candidates(region, weights)
    else:
        rows = find_candidates(region.hu, region.lungs)
        chances = screen_chances(region.hu, rows, weights, first_bar=FIRST_PASS_CHANCE, bar=min_chance)
        rows, chances = rows[chances > 0], chances[chances > 0]
    order = np.argsort(-chances)
    return rows[order], chances[order]


def _second_opinion(mask: Mask, volume: Volume, region: Region, weights: Weights, chance: float) -> float:
    """The screen again, on the outline's own centre and size. An outline that ran along a vessel loses by it."""
    if weights.settings["detector"] == "published":
        return chance
    centre = mask.indices().mean(axis=0)
    row = [
        *region.grid.to_index(volume.grid.to_lps(centre[::-1]))[::-1],
        equivalent_diameter(1000 * mask.count * volume.grid.voxel_ml),
    ]
    return (chance + float(screen_chances(region.hu, np.array([row]), weights)[0])) / 2
