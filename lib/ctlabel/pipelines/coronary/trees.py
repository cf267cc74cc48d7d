"""Telling coronary trees from fragments, and from vessels that do not come from the aorta."""

import numpy as np
from scipy.spatial import cKDTree

from ctlabel.imaging.centrelines import centreline_length_mm
from ctlabel.imaging.grid import grown
from ctlabel.imaging.mask import Mask, box_around, label_map, separate, union
from ctlabel.imaging.morphology import dilate
from ctlabel.pipelines.common.tracing import cheapest_path, line_of

GAP_MM = 5  # a stenosis or blur can break a vessel for this long
MIN_TREE_MM = 30
MIN_TREE_SHARE = 0.12  # of the largest tree's volume
MIN_PIECE_MM3, MAX_BRIDGE_MM = 10, 14
FAINT = 0.01  # the probability at which a bridge costs most
MAX_BRIDGE_COST = 16  # as so many mm of a path with nothing to go by


def trees_in(vessels: np.ndarray, spacing_mm: np.ndarray) -> list[Mask]:
    """Return the large groups of vessels, the largest first. Pieces that a short gap parts are one group."""
    groups = _groups(vessels, spacing_mm)
    large = [group for group in groups if group.count >= MIN_TREE_SHARE * groups[0].count]
    return [group for group in large if centreline_length_mm(group.voxels, spacing_mm) >= MIN_TREE_MM]


def without_fragments(vessels: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    return label_map(trees_in(vessels, spacing_mm), vessels.shape).view(bool)


def rooted_trees(
    probability: np.ndarray, brightness: np.ndarray, root: np.ndarray, spacing_mm: np.ndarray
) -> list[Mask]:
    """Return the trees that can be followed back to the aortic root, the largest first.

    Gaps are bridged along the likeliest course, nearest first. `brightness` runs from 0 for fat to 1 for blood.
    """
    waiting = [one for one in separate(probability > 0.5) if one.count * spacing_mm.prod() >= MIN_PIECE_MM3]
    reached, joined, newest = root.copy(), [], [Mask.of(root)]
    while newest and waiting:
        around = [Mask.filling(grown(one.box, MAX_BRIDGE_MM / spacing_mm, root.shape)) for one in newest if one]
        newest = []
        for piece in [one for one in waiting if any(one.overlap(near) for near in around)]:
            if (bridge := _bridge(piece, reached, probability, brightness, spacing_mm)) is not None:
                waiting.remove(piece)
                newest.append(piece | bridge)
                reached[newest[-1].box] |= newest[-1].voxels
        joined += newest
    trees = sorted(union(joined).pieces(), key=lambda tree: -tree.count)
    return [tree for tree in trees if centreline_length_mm(tree.voxels, spacing_mm) >= MIN_TREE_MM]


def _bridge(
    piece: Mask, reached: np.ndarray, probability: np.ndarray, brightness: np.ndarray, spacing_mm: np.ndarray
) -> Mask | None:
    """Return a thin vessel from the piece to what is reached; None if the way is too long or too dark."""
    box = grown(piece.box, MAX_BRIDGE_MM / spacing_mm, reached.shape)
    others = np.argwhere(reached[box]) + [part.start for part in box]
    if not len(others):
        return None
    own = piece.indices()
    distances, nearest = cKDTree(others * spacing_mm).query(own * spacing_mm, distance_upper_bound=MAX_BRIDGE_MM)
    if not np.isfinite(distances.min()):
        return None
    ends = [
        Mask.filling(tuple(slice(c, c + 1) for c in at))
        for at in (own[distances.argmin()], others[nearest[distances.argmin()]])
    ]
    box = grown(box_around(ends), 6 / spacing_mm, reached.shape)
    unlikely = np.log(probability[box].clip(FAINT, 0.5) * 2) / np.log(FAINT * 2)
    cost = 0.15 + unlikely + 3 * (0.6 - brightness[box]).clip(0)
    path, total = cheapest_path(cost, np.argwhere(piece.within(box)), np.argwhere(reached[box]), spacing_mm)
    if total > MAX_BRIDGE_COST:
        return None
    return Mask.of(dilate(line_of(path, cost.shape), 1.1, spacing_mm) & ~reached[box], box)


def _groups(vessels: np.ndarray, spacing_mm: np.ndarray) -> list[Mask]:
    near = separate(dilate(vessels, GAP_MM / 2, spacing_mm))
    return sorted((Mask.of(vessels[one.box] & one.voxels, one.box) for one in near), key=lambda group: -group.count)
