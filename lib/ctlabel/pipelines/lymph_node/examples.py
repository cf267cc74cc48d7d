"""What the two networks train on: views of nodes and of other candidates, and scans with nodes laid in."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from ctlabel.imaging.mask import separate
from ctlabel.imaging.morphology import dilate, opening
from ctlabel.pipelines.common.pipeline import Example
from ctlabel.pipelines.lymph_node.network import cut_views
from ctlabel.pipelines.lymph_node.outliner import outliner_example
from ctlabel.pipelines.lymph_node.search import Search
from ctlabel.synthetic.nodes import Mediastinum

STORED_SIDE = 40  # room to turn and shift
TISSUE_HU = (-15, 150)


def node_example(
    search: Search, nodes: np.ndarray, unknown: np.ndarray, rng: np.random.Generator, *, turns: int = 3
) -> Example:
    """Make views of each node, whether or not the filter found it, and of the candidates that are known to be none."""
    candidates = search.candidates()
    centres = np.reshape([node.indices().mean(axis=0) for node in separate(nodes)], (-1, 3))
    positives = np.concatenate([centres, candidates[nodes[tuple(candidates.T)]]])
    negatives = candidates[~(dilate(nodes, 2, 1.0) | unknown)[tuple(candidates.T)]]
    return {
        "positives": _views(search, positives, 2 * turns, rng),
        "negatives": _views(search, negatives, turns, rng),
        "searched": np.array([not unknown.all()]),
    }


def inserted_example(search: Search, real: np.ndarray, unknown: np.ndarray, rng: np.random.Generator) -> Example:
    """Lay synthetic nodes beside the `real` ones, and as negatives, vessels and fat. It serves both networks."""
    scene = Mediastinum(search.hu.copy(), search.region & ~dilate(real, 8, 1.0), search.lungs > 0, search.organs.copy())
    nodes, decoys = scene.populate(rng)
    changed = replace(search, hu=scene.hu, region=scene.region, organs=scene.organs)
    candidates = changed.candidates()
    centres = np.reshape([node.indices().mean(axis=0) for node in separate(nodes)], (-1, 3))
    positives = np.concatenate([centres + rng.normal(0, 1.2, centres.shape), candidates[nodes[tuple(candidates.T)]]])
    near = dilate(nodes, 10, 1.0) & ~dilate(nodes | real, 3, 1.0) & ~unknown
    on_decoys = np.argwhere(decoys & ~nodes)
    negatives = [candidates[(near | decoys & ~nodes)[tuple(candidates.T)]], rng.permutation(on_decoys)[:12]]
    # An inserted node may have pushed a real one aside.
    return {
        **outliner_example(changed, nodes, (unknown | dilate(real, 4, 1.0)) & ~decoys),
        "positives": _views(changed, positives, 3, rng),
        "negatives": _views(changed, np.concatenate(negatives), 1, rng),
        "searched": np.array([False]),
        "inserted": np.array([True]),
    }


def tissue_example(search: Search, unknown: np.ndarray, count: int, rng: np.random.Generator) -> Example:
    """Negatives anywhere in the soft tissue of a scan without nodes, as candidates move with the organs' masks."""
    soft = opening((search.hu > TISSUE_HU[0]) & (search.hu < TISSUE_HU[1]), 3, 1.0)
    points = rng.permutation(np.argwhere(soft & search.region & ~unknown))[:count]
    return {
        "positives": _views(search, points[:0], 1, rng),
        "negatives": _views(search, points, 2, rng),
        "searched": np.array([True]),
    }


def _views(search: Search, centres: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The first view of each is upright, as the model will see it."""
    repeated = np.tile(centres, (count, 1))
    turns = Rotation.from_rotvec(rng.normal(0, (1.0, 0.15, 0.15), (len(repeated) + 1, 3))).as_matrix()[1:]
    turns[: len(centres)] = np.eye(3)
    return cut_views(search.hu, repeated, STORED_SIDE, turns).round().astype(np.int16)
