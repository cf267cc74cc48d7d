"""What boxes do to a segment."""

from collections.abc import Sequence

import numpy as np

from ctlabel.imaging.grid import Box
from ctlabel.imaging.mask import EMPTY, Mask, union
from ctlabel.imaging.volume import Volume
from ctlabel.pipelines.prompt.carrying import carry
from ctlabel.pipelines.prompt.chains import in_chains, piece_at, strand_of
from ctlabel.pipelines.prompt.key_slices import outline_in_box
from ctlabel.pipelines.prompt.outliners import Outliner
from ctlabel.pipelines.prompt.stack import Stack

LUNG_HU = -650  # a structure with a lower median is taken to be air
SLACK = 0.4  # how far a key's box is widened towards the 3D box, as its middle planes may miss the widest part
SOLID_KEYS = (0.15, 0.38, 0.62, 0.85)  # where a 3D box gets its key slices, as shares of its height


def plane_of(box: Box) -> int | None:
    """Return the axis across which a box is one voxel thick, or None for a box in 3D."""
    return next((axis for axis, part in enumerate(box) if part.stop - part.start == 1), None)


def apply_boxes(volume: Volume, mask: Mask, boxes: Sequence[Box], outliner: Outliner) -> Mask:
    """Redraw the segment in each box, and around it. Boxes in 3D come first, as a box in a slice says more."""
    for box in boxes:
        if plane_of(box) is None:
            mask = _with_solid(volume, mask, box, outliner)
    decided: list[tuple[Mask, Mask]] = []
    for axis in dict.fromkeys(plane for plane in map(plane_of, boxes) if plane is not None):
        stack = Stack.of(volume, axis)
        own = [box for box in boxes if plane_of(box) == axis]
        mask = stack.turn(_with_slices(stack, stack.turn(mask), [stack.turn_box(box) for box in own], outliner))
        # Boxes in an earlier plane keep their outline, and gain at most the line where one of these crosses it.
        crossing = [Mask.filling(box) for box in own]
        for area, outline in decided:
            for other in crossing:
                area -= other
            mask = (mask - area) | outline
        decided += [(area, mask & area) for area in (area_of(volume, box) for box in own)]
    return mask


def area_of(volume: Volume, box: Box) -> Mask:
    """Return the voxels that a box in one slice decides: itself, and a margin around it in that slice."""
    stack = Stack.of(volume, plane_of(box) or 0)
    turned = stack.turn_box(box)
    window = stack.window(turned, 1.5 * stack.extent_mm(turned)[1:].max() + 10)
    return stack.turn(Mask.filling(window).cropped(stack.whole_slice(turned[0].start)))


def _with_slices(stack: Stack, present: Mask, boxes: Sequence[Box], outliner: Outliner) -> Mask:
    keys: list[Mask] = []
    for box in boxes:
        section = piece_at(present.cropped(stack.whole_slice(box[0].start)), Mask.filling(box))
        known = keys[0] if keys else section
        is_aerated = bool(known) and bool(np.median(stack.hu[known.box][known.voxels]) < LUNG_HU)
        keys.append(outline_in_box(stack, box, section, outliner, is_aerated=is_aerated))
    chains = in_chains(stack, keys, present)
    strands = [strand_of(stack, present, chain) for chain in chains]
    redrawn = [carry(stack, chain, strand) for chain, strand in zip(chains, strands, strict=True)]
    return union([present - union(strands), *redrawn])


def _with_solid(volume: Volume, present: Mask, box: Box, outliner: Outliner) -> Mask:
    """Outline the box's two upright middle planes, which tell how wide the structure is at each height."""
    stack, spans = Stack.of(volume, 0), []
    for axis in (2, 1):
        middle = (box[axis].start + box[axis].stop) // 2
        across = Stack.of(volume, axis)
        plane = across.turn_box((*box[:axis], slice(middle, middle + 1), *box[axis + 1 :]))
        spans.append(across.turn(outline_in_box(across, plane, EMPTY, outliner, is_tight=False)))
    keys = []
    for share in SOLID_KEYS:
        height = box[0].start + int(share * (box[0].stop - box[0].start))
        rows, columns = (span.cropped(stack.whole_slice(height)) for span in spans)
        seen = (rows.box[1] if rows else box[1], columns.box[2] if columns else box[2])
        sides = [
            slice(round(s.start + SLACK * (b.start - s.start)), round(s.stop + SLACK * (b.stop - s.stop)))
            for s, b in zip(seen, box[1:], strict=True)
        ]
        keys.append(outline_in_box(stack, (slice(height, height + 1), *sides), EMPTY, outliner, is_tight=False))
    keys = list({key.box[0].start: key for key in keys}.values())
    solid = carry(stack, keys, EMPTY, box[0]).cropped(box)
    return (present - piece_at(present, solid)) | solid
