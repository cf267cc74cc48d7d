"""A background stroke in the middle of a cross-section, which says that the structure is not in that slice at all."""

import numpy as np
from scipy import ndimage

from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.pipelines.prompt.chains import piece_at
from ctlabel.pipelines.prompt.shapes import signed_distance
from ctlabel.pipelines.prompt.stack import Stack

CENTRAL, CENTRAL_PAST_A_PROMPT = 0.8, 0.3  # the stroke's depth, as a share of the cross-section's greatest
MAX_END_SHARE = 0.3
MAX_LESION_ML = 30


def cut_at(stack: Stack, stroke: Mask, segment: Mask, previous: Mask, wanted: Mask) -> Mask:
    """Return what the stroke cuts off: an end of the structure, or a whole small piece. It is empty for neither.

    `wanted` is where other prompts say that the structure is. `previous` is the segment before any prompt, in which the
    stroke may have been placed.
    """
    number = stroke.box[0].start
    plane = stack.whole_slice(number)
    sections = [piece_at(mask.cropped(plane), stroke) for mask in (segment, previous)]
    centrality = max(_centrality(section, stroke) for section in sections)
    if centrality < CENTRAL_PAST_A_PROMPT:
        return EMPTY
    piece = piece_at(segment, sections[0] or sections[1])
    below = piece.cropped((slice(0, number), *plane[1:]))
    above = piece.cropped((slice(number + 1, len(stack.hu)), *plane[1:]))
    if not piece or (piece - below - above).overlap(wanted):
        return EMPTY
    kept = [side for side in (below, above) if side.overlap(wanted)]
    if not kept and centrality >= CENTRAL:
        smaller, larger = sorted((below, above), key=lambda side: side.count)
        is_small = piece.count * np.prod(stack.spacing) / 1000 <= MAX_LESION_ML
        extent_mm = stack.extent_mm(piece.box)
        is_a_ball = extent_mm[0] < 2 * extent_mm[1:].max() and smaller.count > 0.15 * piece.count
        is_whole = is_small and (is_a_ball or 2 * piece.count < segment.count)
        if is_whole or (smaller.count > MAX_END_SHARE * piece.count and 2 * piece.count < segment.count):
            return piece
        kept = [larger] if smaller.count <= MAX_END_SHARE * piece.count else []
    if len(kept) != 1:
        return EMPTY
    end = piece - kept[0]
    if centrality < CENTRAL and end.count > MAX_END_SHARE * piece.count:
        return EMPTY
    return piece_at(end, sections[0] or sections[1])


def _centrality(section: Mask, stroke: Mask) -> float:
    """Return how near the stroke is to the middle. It is 0 if the section has another lobe, which may be right."""
    if not section:
        return 0
    depth = signed_distance(section.voxels[0]) + 0.5
    has_lobes = ndimage.label(depth > 0.45 * depth.max())[1] > 1
    return 0 if has_lobes and depth.max() > 4 else float(depth[stroke.within(section.box)[0]].max() / depth.max())
