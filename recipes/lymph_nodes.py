"""Rebuilds the shipped lymph node weights: python -m recipes.lymph_nodes

The nodes are synthetic, and everything around them is real. Nobody has marked these scans' own nodes, so tissue that
could be one counts neither way. Two patients are left out for `benchmarks.lymph_nodes`.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage

from ctlabel.imaging.morphology import dilate, opening
from ctlabel.imaging.resampling import resample_labels
from ctlabel.networks.contrast import without_contrast
from ctlabel.networks.stored_examples import stored_examples
from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.pipeline import Case, Example
from ctlabel.pipelines.lung.pipeline import segment_lungs
from ctlabel.pipelines.lymph_node.examples import inserted_example, node_example, tissue_example
from ctlabel.pipelines.lymph_node.fitting import fit_views
from ctlabel.pipelines.lymph_node.outliner import fit_outliner, outliner_example
from ctlabel.pipelines.lymph_node.region import ESOPHAGUS
from ctlabel.pipelines.lymph_node.search import Search, search_of
from ctlabel.synthetic.chest import synthetic_chest
from ctlabel.synthetic.nodes import near_airway
from recipes.folders import PIPELINE_FOLDER, WORK
from recipes.lung import TRAINING
from recipes.organ_masks import diseased_part, labelled_scan
from recipes.organs import without_held_out

COPIES, TISSUE_POINTS, VIEW_STEPS, OUTLINER_STEPS = 32, 400, 10000, 6000
NODE_HU = (-5, 100)


def search_in(name: str) -> tuple[Search, np.ndarray]:
    """Return the scan's mediastinum, and the part of it that may hold real nodes."""
    if name.startswith("synthetic"):
        chest = synthetic_chest(900)
        search = search_of(Case(chest.volume, chest.truth))
        return search, np.zeros(search.hu.shape, bool)
    volume, masks = labelled_scan(name)
    lungs, _ = segment_lungs(volume, None)
    search = search_of(Case(volume, {**masks, "right_lung": lungs == 1, "left_lung": lungs == 2}))
    return search, _like_nodes(search) | resample_labels(diseased_part(name), volume.grid, search.grid)


def _like_nodes(search: Search) -> np.ndarray:
    """Return lumps of unenhanced tissue near the airway, in front of the oesophagus and below the neck."""
    smooth = ndimage.gaussian_filter(search.hu, 0.8)
    ceiling = min(NODE_HU[1], search.blood_hu - 15)
    lumps = opening((smooth > NODE_HU[0]) & (smooth < ceiling) & search.region, 2.5, 1.0)
    lumps &= near_airway(search.organs, 1.0) & ~np.logical_or.accumulate(
        dilate(search.organs == ESOPHAGUS, 2, 1.0), axis=1
    )
    lumps[np.flatnonzero(search.lungs.any(axis=(1, 2)))[-1] - 45 :] = False
    return dilate(lumps, 2, 1.0)


def copies_of(name: str, count: int) -> Iterator[Example]:
    rng, (search, unknown) = np.random.default_rng(int(name[-3:])), search_in(name)
    nothing = np.zeros(search.hu.shape, bool)
    versions = [search, replace(search, hu=without_contrast(search.hu, rng))]
    versions.append(replace(search, hu=(versions[0].hu + 2 * versions[1].hu) / 3))
    for version in versions:
        yield {**node_example(version, nothing, unknown, rng, turns=5), **outliner_example(version, nothing, unknown)}
        yield tissue_example(version, unknown, TISSUE_POINTS, rng)
    for number in range(count):
        yield inserted_example(versions[(0, 1, 0, 2)[number % 4]], nothing, unknown, rng)


def examples() -> list[Example]:
    made: list[Example] = []
    for name, count in {**dict.fromkeys(TRAINING, COPIES), "synthetic-900": 4}.items():
        made += stored_examples(WORK / "node-examples" / name, lambda: copies_of(name, count))  # noqa: B023
    return made


def trained(views: str) -> Weights:
    torch.manual_seed(0)
    budget = Budget(steps=OUTLINER_STEPS, checkpoints=WORK / "node-checkpoints")
    outliner = fit_outliner([one for one in examples() if "target" in one], budget, features=without_held_out())
    classifier = fit_views(
        examples(), None, views, Budget(steps=VIEW_STEPS, checkpoints=WORK / "node-checkpoints" / views)
    )
    return Weights.of({"views": views}, views=classifier, outliner=outliner)


if __name__ == "__main__":
    trained("three").save(PIPELINE_FOLDER / "lymph_node" / "weights.safetensors")
