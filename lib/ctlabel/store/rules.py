"""What a submit means. Viewers send every segment, flattened, so the meaning comes from what they were served.

Everything here is pure: `interpret` reads a submit against its bases, and `settle` weighs one result against the
label that is current.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from ctlabel.imaging.grid import Box
from ctlabel.imaging.mask import EMPTY, Mask, box_around
from ctlabel.imaging.morphology import connected_to, fill_holes
from ctlabel.structures import in_drawing_order, is_lesion, may_lie_on

Kind = Literal["edited", "accepted", "absent", "partial"]
Origin = Literal["model", "clicks", "saved", "submit"]


@dataclass(frozen=True)
class Base:
    """Something the viewer was shown: a whole-scan model's result, a click's, the saved label, or its own submit.

    `complete` is true if it shows that the whole scan was searched for the structure.
    """

    mask: Mask
    origin: Origin
    name: str = ""
    revision: int | None = None
    complete: bool = True


@dataclass(frozen=True)
class Reading:
    """`kind` is None if nothing is to be recorded, and `reason` then says why."""

    kind: Kind | None
    mask: Mask = EMPTY
    base: str = ""
    changed: int = 0
    seen: frozenset[int] = frozenset()
    reason: str = ""
    outlined: bool = True
    boxes: str | None = None


@dataclass(frozen=True)
class Standing:
    """The current revision of a structure."""

    revision: int
    kind: Kind
    author: str
    digest: str


@dataclass(frozen=True)
class Verdict:
    record: bool
    in_force: bool = True
    conflict: bool = False


def interpret(
    submitted: Mapping[str, Mask],
    bases: Mapping[str, Sequence[Base]],
    model_results: Mapping[str, Sequence[Base]] | None = None,
    *,
    exact: bool = False,
) -> dict[str, Reading]:
    """`submitted` is in drawing order and `bases` oldest first. `model_results` is what models drew for anyone.

    An `exact` submit was never flattened and holds only the segments that it means: nothing is hidden or deleted.
    """
    shown = {name: served[-1].mask for name, served in bases.items() if served}
    deleted = [] if exact else in_drawing_order(shown.keys() - submitted.keys())
    readings = {}
    for name in (*submitted, *deleted):
        uncover = partial(_uncovered, name, *(({name: submitted[name]}, {}) if exact else (submitted, shown)))
        readings[name] = _read(name, uncover, bases.get(name, ()), (model_results or {}).get(name, ()))
    return readings


def settle(reading: Reading, author: str, current: Standing | None) -> Verdict:
    if reading.kind is None or current is None:
        return Verdict(record=reading.kind is not None)
    same, seen, own = reading.mask.digest == current.digest, current.revision in reading.seen, current.author == author
    if same and (own or seen) and current.kind in (reading.kind, "edited"):
        return Verdict(record=False)
    if reading.kind == "accepted":
        return Verdict(record=True, in_force=current.kind == "accepted")
    if reading.kind == "absent" and not same:
        # A finding is only withdrawn by its own author, looking at it.
        return Verdict(record=True, in_force=own and seen, conflict=not (own and seen))
    if reading.kind == "partial" and current.kind == "edited" and not seen:
        return Verdict(record=True, in_force=False, conflict=not same)
    return Verdict(record=True, conflict=not (same or own or seen or current.kind == "accepted"))


def _read(name: str, uncover: Callable[[Mask], Mask], bases: Sequence[Base], model_results: Sequence[Base]) -> Reading:
    base = bases[-1] if bases else None
    seen = frozenset(earlier.revision for earlier in bases if earlier.revision is not None)
    mask = uncover(base.mask if base else EMPTY)
    if base and base.origin in ("saved", "submit") and mask == base.mask:
        return Reading(None, reason="unchanged")
    start = next((earlier for earlier in reversed(bases) if earlier.origin != "clicks"), base)
    source, changed = (start.name, mask.differences(start.mask)) if start else ("", mask.count)
    if not mask:
        searched = any(b.origin == "model" or (b.origin == "saved" and b.mask) for b in bases)
        if is_lesion(name) and searched:
            return Reading("absent", EMPTY, source, changed, seen)
        return Reading(None, reason="empty, so not annotated")
    for result in (*reversed(bases), *model_results):
        if result.origin == "model" and uncover(result.mask) == result.mask:
            return Reading("accepted", result.mask, result.name, 0, seen)
    kind: Kind = "partial" if bases and not any(earlier.complete for earlier in bases) else "edited"
    return Reading(kind, mask, source, changed, seen)


def _uncovered(name: str, submitted: Mapping[str, Mask], shown: Mapping[str, Mask], base: Mask) -> Mask:
    """The segment with the voxels that other segments hid: as in `base`, or, without one, its enclosed holes."""
    visible = submitted.get(name, EMPTY)
    box = box_around([visible, base])
    if not (visible or base):
        return EMPTY
    own, before = visible.within(box), base.within(box)
    hidden, vacated = _covers(name, submitted, shown, box)
    if not base:
        return Mask.of(own | (fill_holes(own) & hidden), box) if (hidden & ~own).any() else visible
    if not visible and (before & ~hidden).any():
        return EMPTY
    # Where a nodule was deleted, the lung that it hid comes back, unless the lung around it was erased too.
    revealed = before & vacated & ~hidden & ~own
    if revealed.any():
        own = own | (revealed & connected_to(own | revealed, own))
    return Mask.of(own | (before & hidden), box)


def _covers(
    name: str, submitted: Mapping[str, Mask], shown: Mapping[str, Mask], box: Box
) -> tuple[np.ndarray, np.ndarray]:
    """Where other segments can hide this one now, and where one that lay on it when served has gone."""
    hidden, vacated, taken = (EMPTY.within(box) for _ in range(3))
    order = list(submitted) if name in submitted else in_drawing_order([name, *submitted])
    for other, mask in submitted.items():
        if other == name or not mask:
            continue
        voxels = mask.within(box)
        if may_lie_on(other, name):
            hidden |= voxels
        elif order.index(other) > order.index(name):
            # Painting one organ over another moves the voxel; only an overlap that was served is kept.
            hidden |= voxels & shown.get(other, EMPTY).within(box)
        if not may_lie_on(name, other):
            taken |= voxels
    for other, mask in shown.items():
        if may_lie_on(other, name):
            vacated |= mask.within(box)
    return hidden, vacated & ~taken
