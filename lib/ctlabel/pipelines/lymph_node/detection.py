"""From candidates to outlined nodes."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from ctlabel.imaging.grid import grown
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.morphology import closing, connected_to, dilate, opening
from ctlabel.imaging.resampling import resample
from ctlabel.imaging.volume import Volume
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.lymph_node.network import node_chances
from ctlabel.pipelines.lymph_node.region import HEART, inferior_cava
from ctlabel.pipelines.lymph_node.search import Search

REACH_MM = 36
FAT_HU = -85
TISSUE_HU = (-15, 150)  # a node's mean lies between: below is fat, above is contrast or bone
ALIKE_HU = 36
MIN_RADIUS_MM = 2.0
MAX_LUNG_SHARE, MAX_CAVA_SHARE = 0.5, 0.3
OVERHANG_MM = 7  # the heart's mask and the margin behind the sternum take in fat, and the nodes in it


@dataclass(frozen=True)
class Node:
    """`mask` is on the scan's own grid."""

    mask: Mask
    confidence: float


def find_nodes(volume: Volume, search: Search, weights: Weights, min_confidence: float) -> list[Node]:
    """Likeliest first. Nodes never touch, so that each stays one finding in a label map."""
    candidates = search.candidates()
    chances = node_chances(search.hu, candidates, weights)
    nodes, taken, drawn = [], np.zeros(search.hu.shape, bool), np.zeros(volume.hu.shape, bool)
    # Cutting the vein out of the region instead would leave slivers that look like discs.
    cava = inferior_cava(search.organs, np.ones(3))
    for number in np.argsort(-chances, kind="stable")[: np.count_nonzero(chances >= min_confidence)]:
        if taken[tuple(candidates[number])] or not (found := outline(search, candidates[number], taken)):
            continue
        confidence = float(chances[number]) * _unlike_a_vessel(found, search)
        if confidence < min_confidence or found.within(cava).sum() > MAX_CAVA_SHARE * found.count:
            continue
        box = grown(found.box, 3, taken.shape)
        taken[box] |= dilate(found.within(box), 2, 1.0)
        source = search.grid.cropped(box)
        around = volume.grid.box_around(source.corners_lps())
        inside = (
            resample(ndimage.gaussian_filter(np.float32(found.within(box)), 0.6), source, volume.grid.cropped(around))
            > 0.48
        )
        if mask := Mask.of(inside & ~dilate(drawn[around], 1.8, 1.0), around):
            drawn[mask.box] |= mask.voxels
            nodes.append(Node(mask, confidence))
    return sorted(nodes, key=lambda node: -node.confidence)


def _unlike_a_vessel(node: Mask, search: Search) -> float:
    """1 unless it is as dense as blood; then less, the further the same tissue goes on around it."""
    box = grown(node.box, 5, search.hu.shape)
    inside, hu = node.within(box), ndimage.gaussian_filter(search.hu[box], (0.4, 0.8, 0.8))
    density = np.median(hu[inside])
    if abs(density - search.blood_hu) > ALIKE_HU:
        return 1.0
    around = hu[dilate(inside, 3.5, 1.0) & ~dilate(inside, 1.5, 1.0)]
    return 0.8 * max(1 - 2 * float(np.mean(np.abs(around - density) < 25)), 0)


def outline(search: Search, centre: np.ndarray, taken: np.ndarray) -> Mask:
    """The tissue of the centre's density, cut at its necks from whatever it touches."""
    box = grown(tuple(slice(c, c + 1) for c in centre), REACH_MM, search.hu.shape)
    seed = centre - [part.start for part in box]
    hu = ndimage.gaussian_filter(search.hu[box], (0.4, 0.8, 0.8))
    away = np.sqrt(sum((axis - at) ** 2 for axis, at in zip(np.indices(hu.shape, sparse=True), seed, strict=True)))
    # Where the region's edge cuts a node, its candidate lies at its rim, half in fat or lung.
    solid = hu[(away < 4) & (hu > TISSUE_HU[0])]
    if solid.size < 0.25 * np.count_nonzero(away < 4) or (density := float(np.median(solid))) > TISSUE_HU[1]:
        return EMPTY
    widened = dilate(search.region[box], OVERHANG_MM, 1.0) & (search.organs[box] <= HEART)
    allowed = (widened | (search.lungs[box] > 0)) & ~taken[box]
    tissue = (hu > (density + FAT_HU) / 2) & ~dilate(hu > density + 85, 1, 1.0) & allowed
    alike = tissue & closing(np.abs(hu - density) < ALIKE_HU, 1.5, 1.0)
    depth = ndimage.distance_transform_edt(np.pad(alike, 1))[1:-1, 1:-1, 1:-1]
    peak = np.unravel_index(np.where(away < 4.5, depth, 0).argmax(), depth.shape)
    radius = float(depth[peak])
    if radius < MIN_RADIUS_MM:
        return EMPTY
    core = connected_to((depth >= 0.72 * radius) & (away < 2.2 * radius), _only(peak, depth.shape))
    others = ((depth >= 0.72 * radius) | (away > 3.2 * radius)) & ~dilate(core, radius, 1.0)
    own = watershed(-depth, core + 2 * (others & alike), mask=alike) == 1
    body = connected_to(opening(own & dilate(core, 1.5 * radius, 1.0), 0.5 * radius, 1.0), core)
    node = dilate(body, 1.5, 1.0) & tissue
    return Mask.of(node, box) if node.any() and np.mean(search.lungs[box][node] > 0) < MAX_LUNG_SHARE else EMPTY


def _only(index: tuple[np.intp, ...], shape: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros(shape, bool)
    mask[index] = True
    return mask
