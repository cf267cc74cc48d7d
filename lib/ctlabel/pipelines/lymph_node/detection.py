"""From candidates to outlined nodes. Both networks have a say in each."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ctlabel.imaging.grid import grown
from ctlabel.imaging.mask import Mask, separate
from ctlabel.imaging.morphology import connected_to, dilate
from ctlabel.imaging.resampling import resample
from ctlabel.imaging.volume import Volume
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.lymph_node.network import node_chances
from ctlabel.pipelines.lymph_node.outliner import node_probabilities
from ctlabel.pipelines.lymph_node.search import Search

REACH_MM = 45
OVERHANG_MM = 7  # the organs' masks take in fat, and the nodes in it
FAINTEST = 0.005  # the outliner's probability under which there is nothing to outline
LEAST_SAY = 0.2  # the outliner's probability counts as at least this, so that it cannot overrule three sure views
UNSEEN_RADIUS_MM, LIKE_HU = 8, 50
IN_ORGAN_SHARE = 0.8  # the oesophagus's mask can take in half of a node beside it
MIN_NODE_ML = 0.15
VIEWS_SHARE = 0.85  # of the confidence; the rest is the outliner's


@dataclass(frozen=True)
class Node:
    """`mask` is on the scan's own grid."""

    mask: Mask
    confidence: float


def find_nodes(volume: Volume, search: Search, weights: Weights, min_confidence: float) -> list[Node]:
    """Return the nodes, the likeliest first. They never touch, so that each stays one finding in a label map.

    What lies nearly all inside an organ is no node.
    """
    probability = node_probabilities(search, weights) * dilate(search.region, OVERHANG_MM, 1.0)
    centres, confidences = scored_candidates(search, probability, weights)
    nodes, taken, drawn = [], np.zeros(search.hu.shape, bool), np.zeros(volume.hu.shape, bool)
    for number in np.argsort(-confidences, kind="stable")[: np.count_nonzero(confidences >= min_confidence)]:
        if taken[tuple(centres[number])]:
            continue
        found = _outline(search.hu, probability, centres[number], taken)
        if found.count < 1000 * MIN_NODE_ML or (search.organs[found.box][found.voxels] > 0).mean() >= IN_ORGAN_SHARE:
            continue
        box = grown(found.box, 3, taken.shape)
        taken[box] |= dilate(found.within(box), 3, 1.0)
        source = search.grid.cropped(box)
        around = volume.grid.box_around(source.corners_lps())
        inside = resample(found.within(box).view(np.uint8), source, volume.grid.cropped(around), above=0.48)
        if mask := Mask.of(inside & ~dilate(drawn[around], 1.8, 1.0), around):
            mask = max(mask.pieces(), key=lambda piece: piece.count)
            drawn[mask.box] |= mask.voxels
            nodes.append(Node(mask, float(confidences[number])))
    return nodes


def scored_candidates(search: Search, probability: np.ndarray, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
    """Return rows of [z, y, x] with their confidence: the filter's candidates, and the outliner's own.

    The filter misses a node that is not a disc of soft tissue, such as a matted or a strongly enhancing one.
    """
    centres = np.concatenate([search.candidates(), np.reshape([*map(_middle, separate(probability > 0.2))], (-1, 3))])
    centres = centres[probability[tuple(centres.astype(int).T)] > FAINTEST].astype(int)
    outlined = np.array(
        [probability[grown(tuple(slice(c, c + 1) for c in at), 2, probability.shape)].mean() for at in centres]
    )
    return centres, np.maximum(outlined, LEAST_SAY) ** (1 - VIEWS_SHARE) * node_chances(
        search.hu, centres, weights
    ) ** VIEWS_SHARE


def _middle(piece: Mask) -> np.ndarray:
    """Return the voxel that lies deepest in a piece."""
    depth = ndimage.distance_transform_edt(np.pad(piece.voxels, 1))[1:-1, 1:-1, 1:-1]
    return piece.indices()[depth[piece.voxels].argmax()]


def _outline(hu: np.ndarray, probability: np.ndarray, centre: np.ndarray, taken: np.ndarray) -> Mask:
    """The bar drops for a faint node. One that only the three views see is the like tissue around its centre."""
    point, peak = Mask.filling(tuple(slice(c, c + 1) for c in centre)), probability[tuple(centre)]
    box = grown(point.box, REACH_MM if peak > LEAST_SAY / 2 else UNSEEN_RADIUS_MM, probability.shape)
    seed = point.within(box)
    if peak > LEAST_SAY / 2:
        likely = probability[box] > 0.45 * peak
    else:
        smooth = ndimage.gaussian_filter(hu[box], 1)
        likely = (np.abs(smooth - smooth[seed]) < LIKE_HU) & dilate(seed, UNSEEN_RADIUS_MM, 1.0)
    return Mask.of(connected_to(likely & ~taken[box], seed), box)
