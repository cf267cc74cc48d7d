"""A simulated annotator, who prompts where the segment is most wrong.

With no segment yet, it boxes the outline's largest axial slice. After that it takes the slice with the most wrong
pixels that has had no prompt. It boxes the outline there, each side off by up to 2 pixels, or if the outline is not in
that slice, it places a background point at the deepest wrong pixel.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ctlabel.imaging.grid import Box
from ctlabel.imaging.mask import Mask
from ctlabel.pipelines.common.prompts import Prompts

JITTER = 2


@dataclass(frozen=True)
class Round:
    prompts: Prompts
    segment: Mask
    dice: float


def rounds(
    truth: Mask, previous: Mask, shape: tuple[int, ...], answer: Callable[[Prompts], Mask], seed: int
) -> Iterator[Round]:
    """Yield the segment after each prompt, without end."""
    rng, prompts, segment, prompted = np.random.default_rng(seed), Prompts(previous=previous), previous, set()
    while True:
        wrong = (truth - segment) | (segment - truth)
        counts = {wrong.box[0].start + k: count for k, count in enumerate(wrong.voxels.sum(axis=(1, 2)))}
        if free := [k for k in counts if counts[k] and k not in prompted]:
            k = max(free, key=counts.__getitem__)
            prompted.add(k)
            plane = (slice(k, k + 1), slice(0, shape[1]), slice(0, shape[2]))
            if outline := truth.cropped(plane):
                prompts = replace(prompts, boxes=(*prompts.boxes, _box_around(outline, shape, rng)))
            else:
                prompts = replace(prompts, outside=(*prompts.outside, deepest(wrong.cropped(plane))))
            segment = answer(prompts)
        yield Round(prompts, segment, dice_of(segment, truth))


def dice_of(segment: Mask, truth: Mask) -> float:
    return 2 * segment.overlap(truth) / (segment.count + truth.count)


def deepest(region: Mask) -> Mask:
    """Return the pixel of a region in one slice that is furthest from its edge."""
    depth = ndimage.distance_transform_edt(np.pad(region.voxels[0], 1))[1:-1, 1:-1]
    return Mask.of((np.arange(depth.size) == depth.argmax()).reshape(region.voxels.shape), region.box)


def _box_around(outline: Mask, shape: tuple[int, ...], rng: np.random.Generator) -> Box:
    sides = []
    for part, size in zip(outline.box[1:], shape[1:], strict=True):
        low, high = np.sort(
            np.clip(rng.integers(-JITTER, JITTER + 1, 2) + np.array([part.start, part.stop - 1]), 0, size - 1)
        )
        sides.append(slice(int(low), int(high) + 1))
    return (outline.box[0], *sides)
