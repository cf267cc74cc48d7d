"""Turning all the prompts so far into a segment: first the boxes, then the strokes that it does not yet agree with."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
from cachetools import LRUCache

from ctlabel.imaging.grid import Box
from ctlabel.imaging.mask import EMPTY, Mask, union
from ctlabel.imaging.volume import Volume
from ctlabel.pipelines.common.prompts import Prompts
from ctlabel.pipelines.common.tracing import vessel_between
from ctlabel.pipelines.prompt.boxes import apply_boxes, area_of, plane_of
from ctlabel.pipelines.prompt.carrying import carry
from ctlabel.pipelines.prompt.chains import are_one_object, piece_at
from ctlabel.pipelines.prompt.cuts import cut_at
from ctlabel.pipelines.prompt.outliners import Outliner
from ctlabel.pipelines.prompt.pushing import gap_mm, nearer_to, pushed
from ctlabel.pipelines.prompt.stack import Stack
from ctlabel.pipelines.prompt.strokes import main_slice, stack_for, thing_at

Specialist = Callable[[Mask], Mask]  # outlines the lesion at a point
OWN_LESION_MM = 2.5  # a point further than this from the segment is on another lesion
STEPS_KEPT_BYTES = 200_000_000
_steps: LRUCache[tuple[object, ...], Mask] = LRUCache(
    STEPS_KEPT_BYTES, lambda mask: min(mask.voxels.nbytes + 1000, STEPS_KEPT_BYTES)
)
_steps_lock = threading.Lock()


def follow(
    volume: Volume,
    prompts: Prompts,
    outliner: Outliner,
    specialist: Specialist | None = None,
    *,
    is_vessel: bool = False,
) -> Mask:
    """Return the segment that agrees with every prompt, and with `prompts.previous` wherever none bears on it.

    For a thin vessel, each point is joined to the one before it, if a vessel runs between them.
    """
    return _Following(volume, prompts, outliner, specialist).segment(is_vessel)


def _areas_of(volume: Volume, boxes: Sequence[Box]) -> list[Mask]:
    """Return the voxels that each box in one slice decides. A box in 3D decides none."""
    return [area_of(volume, box) for box in boxes if plane_of(box) is not None]


class _Following:
    def __init__(self, volume: Volume, prompts: Prompts, outliner: Outliner, specialist: Specialist | None) -> None:
        self._volume, self._prompts, self._outliner, self._specialist = volume, prompts, outliner, specialist
        self._areas = _areas_of(volume, prompts.boxes)
        settled = [*prompts.settled, *_areas_of(volume, prompts.settled_boxes)]
        # A new prompt in a place that an earlier one decided is the annotator's later word.
        new = [*prompts.inside, *prompts.outside, *map(Mask.filling, prompts.boxes)]
        self._settled = [area for area in settled if not any(area.overlap(one) for one in new)]
        self._inside, self._outside = union(prompts.inside), union(prompts.outside)
        self._things: list[tuple[int, Mask]] = []  # the outlines that strokes have added, each with its stack's axis

    def segment(self, is_vessel: bool) -> Mask:
        prompts, previous = self._prompts, self._prompts.previous
        mask = previous
        if prompts.boxes:
            boxed = partial(apply_boxes, self._volume, previous, prompts.boxes, self._outliner)
            mask = self._once(boxed, "boxes", previous, repr(prompts.boxes))
        points = [stroke for stroke in prompts.inside if is_vessel and stroke.count == 1]
        for first, second in pairwise(points):
            traced = self._once(partial(vessel_between, self._volume, first, second), "trace", first, second)
            mask |= self._guarded(traced, second, self._outside)
        for stroke in prompts.inside:
            if stroke in points:  # one that nothing joins yet is only marked, as a flood would fill a chamber
                mask |= stroke
            elif missing := stroke - mask:
                mask |= self._guarded(self._change(stroke, missing, mask, adding=True), stroke, self._outside)
        for stroke in prompts.outside:
            change = self._cut(stroke, mask)
            if not change and (covered := stroke & mask):
                change = self._change(stroke, covered, mask, adding=False)
            mask -= self._guarded(change, stroke, self._inside)
        if prompts.limit:
            mask = mask.cropped(prompts.limit) | (previous - Mask.filling(prompts.limit))
        for area in self._settled:
            mask = (mask - area) | (previous & area)
        return (mask | self._inside) - self._outside

    def _change(self, stroke: Mask, wrong: Mask, mask: Mask, *, adding: bool) -> Mask:
        """Return what a stroke adds or removes. `wrong` is the part of it that the segment disagrees with."""
        volume, stack = self._volume, stack_for(self._volume, stroke)
        mark, gap = main_slice(stack.turn(wrong)), gap_mm(volume, wrong, mask, adding=adding)
        if adding and self._specialist and stroke.count == 1 and gap > OWN_LESION_MM:
            return self._specialist(stroke)
        plane = stack.turn_box(stack.whole_slice(mark.box[0].start))
        held, opposed = (stack.turn(one.cropped(plane)) for one in (mask, self._outside if adding else self._inside))
        # A stroke past the end of the segment starts a new cross-section, however near that end it is.
        at_an_edge = bool(np.isfinite(gap) and held)
        for against in (EMPTY, opposed):  # an opposite stroke matters only if it lies on the same thing
            find = partial(thing_at, stack, mark, held, against, self._outliner, adding=adding, at_an_edge=at_an_edge)
            thing = self._once(find, "thing", stack.axis, mark, held, against, adding, at_an_edge)
            if not thing.overlap(opposed):
                break
        if not thing:
            return self._once(partial(pushed, volume, wrong, mask, gap, adding=adding), "push", wrong, mask, adding)
        solid = self._carried(stack, [thing])
        if adding and not at_an_edge:  # strokes on one tube, many slices apart, are joined
            earlier = (one for axis, one in reversed(self._things) if axis == stack.axis)
            if other := next((one for one in earlier if are_one_object(stack, one, thing, EMPTY)), None):
                solid |= self._carried(stack, sorted((other, thing), key=lambda key: key.box[0].start))
            self._things.append((stack.axis, thing))
        return piece_at(solid - mask if adding else solid & mask, stack.turn(thing))

    def _carried(self, stack: Stack, keys: list[Mask]) -> Mask:
        return self._once(lambda: stack.turn(carry(stack, keys, EMPTY)), "carry", stack.axis, *keys)

    def _cut(self, stroke: Mask, mask: Mask) -> Mask:
        prompts, stack = self._prompts, stack_for(self._volume, stroke)
        if not (mask.overlap(stroke) or prompts.previous.overlap(stroke)):
            return EMPTY
        boxed = (mask.cropped(box) for box in prompts.boxes)
        wanted = union([self._inside, *boxed, *(mask & area for area in self._settled)])
        masks = (stroke, mask, prompts.previous, wanted)

        def cut() -> Mask:
            mark, *others = map(stack.turn, masks)
            return stack.turn(cut_at(stack, main_slice(mark), *others))

        return self._once(cut, "cut", *masks)

    def _guarded(self, change: Mask, stroke: Mask, opposed: Mask) -> Mask:
        """Keep a stroke's change off what other prompts have said."""
        for area in self._areas:
            if not area.overlap(stroke):
                change -= area
        return self._once(partial(nearer_to, self._volume, change, stroke, opposed), "near", change, stroke, opposed)

    def _once(self, work: Callable[[], Mask], *inputs: object) -> Mask:
        """Do a step, unless it has been done: each call holds all prompts so far, so most of its steps recur."""
        key = (self._volume.image_key, self._outliner.name, *(x.digest if isinstance(x, Mask) else x for x in inputs))
        with _steps_lock:
            known = _steps.get(key)
        if known is None:
            known = work()
            with _steps_lock:
                _steps[key] = known
        return known
