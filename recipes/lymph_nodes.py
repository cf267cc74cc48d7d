"""Rebuilds the shipped lymph node weights: python -m recipes.lymph_nodes

The nodes are synthetic, and the other candidates are those of real scans. Nobody has marked these scans' own nodes, so
any that they have count as negatives. Two patients are left out for `benchmarks.lymph_nodes`.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ctlabel.engine.engine import Engine
from ctlabel.engine.registry import PIPELINES
from ctlabel.networks.contrast import without_contrast
from ctlabel.networks.stored_examples import stored_examples
from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.pipeline import Case, Example
from ctlabel.pipelines.lymph_node.examples import inserted_example, node_example, tissue_example
from ctlabel.pipelines.lymph_node.fitting import fit_views
from ctlabel.pipelines.lymph_node.search import Search, search_of
from ctlabel.synthetic.chest import synthetic_chest
from recipes.lung import TRAINING
from recipes.organ_masks import labelled_scan
from recipes.public_data import PIPELINE_FOLDER, WORK, chest_scan

COPIES, TISSUE_POINTS, STEPS = 40, 400, 20000
# 0007 has a mass behind the upper trachea and nodes at the right hilum, which must not be taught as negatives.
DISEASED_MM = {"LIDC-IDRI-0007": (((185, 110, 283), (240, 175, 360)), ((130, 105, 195), (185, 150, 255)))}


def search_in(name: str) -> Search:
    if name.startswith("synthetic"):
        chest = synthetic_chest(900)
        return search_of(Case(chest.volume, chest.truth))
    volume, masks = labelled_scan(name)
    lungs = Engine().run("lung", volume).upright_labels
    return _without_disease(name, Case(volume, {**masks, "right_lung": lungs == 1, "left_lung": lungs == 2}))


def served_search_in(name: str) -> Search:
    """As the server sees the scan: at its own resolution, with the networks' masks."""
    volume = chest_scan(name)
    return _without_disease(name, Case(volume, Engine().structures(PIPELINES["lymph_node"], volume, None)))


def _without_disease(name: str, case: Case) -> Search:
    search = search_of(case)
    for corners in DISEASED_MM.get(name, ()):
        search.region[search.grid.box_around(np.add(corners, labelled_scan(name)[0].grid.origin_lps_mm))] = False
    return search


def copies_of(name: str, count: int) -> Iterator[Example]:
    rng, search = np.random.default_rng(int(name[-3:])), search_in(name)
    nothing = np.zeros(search.hu.shape, bool)
    versions = [search, replace(search, hu=without_contrast(search.hu, rng))]
    versions.append(replace(search, hu=(versions[0].hu + 2 * versions[1].hu) / 3))
    for version in versions:
        yield node_example(version, nothing, complete=True, rng=rng, turns=5)
    if name in TRAINING:
        served = served_search_in(name)
        yield node_example(served, np.zeros(served.hu.shape, bool), complete=True, rng=rng, turns=5)
        yield tissue_example(served, TISSUE_POINTS, rng)
    for number in range(count):
        yield inserted_example(versions[(0, 1, 0, 2)[number % 4]], nothing, rng)


def trained(views: str) -> Weights:
    examples: list[Example] = []
    for name, count in {**dict.fromkeys(TRAINING, COPIES), "synthetic-900": 4}.items():
        examples += stored_examples(WORK / "node-examples" / name, lambda: copies_of(name, count))  # noqa: B023
    return fit_views(examples, None, views, Budget(steps=STEPS, checkpoints=WORK / "node-checkpoints" / views))


if __name__ == "__main__":
    trained("three").save(PIPELINE_FOLDER / "lymph_node" / "weights.safetensors")
