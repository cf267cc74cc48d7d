"""Telling which key slices, and which parts of the present segment, are one and the same object."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ctlabel.imaging.grid import Box, grown
from ctlabel.imaging.mask import EMPTY, Mask, box_around, union
from ctlabel.imaging.morphology import connected_to
from ctlabel.pipelines.prompt.appearance import evidence_of
from ctlabel.pipelines.prompt.interpolation import reach_mm
from ctlabel.pipelines.prompt.shapes import signed_distance
from ctlabel.pipelines.prompt.stack import Stack

ASTRAY_MM = 12  # how far beside a box the present segment may run, and still be what the box corrects
MAX_SLOPE = 0.8
MAX_FOREIGN_SHARE = 0.35
_IN_PLANE = np.pad(np.ones((1, 3, 3)), ((1, 1), (0, 0), (0, 0)))


def in_chains(stack: Stack, keys: Sequence[Mask], present: Mask) -> list[list[Mask]]:
    """Group outlines into objects, each with at most one outline a slice, in order."""
    chains: list[list[Mask]] = []
    for key in sorted(keys, key=lambda key: [part.start for part in key.box]):
        if same := next((chain for chain in chains if chain[-1].overlap(key)), None):
            same[-1] |= key
            continue
        open_chains = [chain for chain in chains if are_one_object(stack, chain[-1], key, present)]
        if open_chains:
            min(open_chains, key=lambda chain: offset_mm(stack, chain[-1], key)).append(key)
        else:
            chains.append([key])
    return chains


def are_one_object(stack: Stack, first: Mask, second: Mask, present: Mask) -> bool:
    """Tell whether two outlines are near each other, or are joined by the segment or by tissue like their own."""
    apart = abs(first.box[0].start - second.box[0].start)
    apart_mm, radii_mm = apart * stack.spacing[0], stack.radius_mm(first) + stack.radius_mm(second)
    if not apart or offset_mm(stack, first, second) > radii_mm + MAX_SLOPE * apart_mm:
        return False
    if apart_mm <= radii_mm:
        return True
    around = grown(box_around([first, second]), np.array([0, ASTRAY_MM, ASTRAY_MM]) / stack.spacing, stack.hu.shape)
    if len(present.cropped(around).axial_slices()) > 0.7 * apart:
        return True
    line = np.linspace(_deepest(first), _deepest(second), apart + 1).round().astype(int)
    samples = [_samples(stack, key) for key in (first, second)]
    on_line = ndimage.uniform_filter1d(stack.hu[*line.T].astype(np.float32), 3)
    hu = np.concatenate([on_line, *(values for values, _ in samples)])
    side = np.concatenate([np.zeros(len(line)), *(signs for _, signs in samples)])
    return bool(np.mean(evidence_of(hu, side > 0, side < 0)[: len(line)] < -0.3) < MAX_FOREIGN_SHARE)


def strand_of(stack: Stack, present: Mask, chain: Sequence[Mask]) -> Mask:
    """Return the part of the segment that these outlines correct, as far as they reach.

    It leaves out other lesions, and other limbs of the same structure, such as the ascending aorta beside a box on the
    descending one.
    """
    reach = np.array([reach_mm(max(map(stack.radius_mm, chain))), 0, 0]) / stack.spacing
    nearby = present.cropped((grown(box_around(chain), reach, stack.hu.shape)[0], *present.box[1:]))
    if not nearby:
        return EMPTY
    heights = [key.box[0].start for key in chain]
    tight, loose = (_corridor(chain, nearby.box, margin / stack.spacing[1:]) for margin in (0, ASTRAY_MM))
    between = np.isin(np.arange(nearby.box[0].start, nearby.box[0].stop), range(heights[0], heights[-1] + 1))
    size_mm = max(stack.extent_mm(key.box).max() for key in chain)
    own = []
    for piece in nearby.pieces():
        part = tuple(slice(p.start - n.start, p.stop - n.start) for p, n in zip(piece.box, nearby.box, strict=True))
        is_long = stack.extent_mm(piece.box)[0] > 1.5 * size_mm
        if (piece.voxels & (loose if is_long else tight)[part])[between[part[0]]].any():
            own.append(piece)
    parts, _ = ndimage.label(union(own).within(nearby.box), _IN_PLANE)
    is_kept = np.zeros(parts.max() + 1, bool)
    is_kept[parts[loose]] = True
    is_kept[0] = False
    return Mask.of(is_kept[parts], nearby.box)


def piece_at(mask: Mask, seeds: Mask) -> Mask:
    """Return the connected pieces of a mask that hold any of the seeds."""
    return Mask.of(connected_to(mask.voxels, seeds.within(mask.box)), mask.box) if mask.overlap(seeds) else EMPTY


def _corridor(chain: Sequence[Mask], box: Box, margin: np.ndarray) -> np.ndarray:
    """Mark within `box` the keys' boxes, with a margin, and straight on between and beyond them."""
    slices, heights = np.arange(box[0].start, box[0].stop), [key.box[0].start for key in chain]
    spans = []
    for axis in (1, 2):
        low = np.interp(slices, heights, [key.box[axis].start for key in chain]) - margin[axis - 1]
        high = np.interp(slices, heights, [key.box[axis].stop for key in chain]) + margin[axis - 1]
        places = np.arange(box[axis].start, box[axis].stop)
        spans.append((places >= low[:, None]) & (places < high[:, None]))
    return spans[0][:, :, None] & spans[1][:, None]


def _deepest(key: Mask) -> np.ndarray:
    place = np.unravel_index(signed_distance(key.voxels[0]).argmax(), key.voxels.shape)
    return np.add(place, [part.start for part in key.box])


def _samples(stack: Stack, key: Mask) -> tuple[np.ndarray, np.ndarray]:
    """Return the values in and around an outline, and the side that each is on."""
    window = stack.window(key.box, 1.6 * stack.extent_mm(key.box)[1:].max() + 6)
    return ndimage.gaussian_filter(stack.pixels(window), 0.7).ravel(), np.where(key.within(window), 1, -1).ravel()


def offset_mm(stack: Stack, first: Mask, second: Mask) -> float:
    apart = [(a.start + a.stop - b.start - b.stop) / 2 for a, b in zip(first.box[1:], second.box[1:], strict=True)]
    return float(np.linalg.norm(apart * stack.spacing[1:]))
