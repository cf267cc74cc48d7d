"""What a submit means for the liver's grade. A patient has one, and a model's own is never a label."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ctlabel.imaging.mask import EMPTY
from ctlabel.store.labels import Revision
from ctlabel.store.rules import Base, Reading
from ctlabel.structures import GRADES


def settle_grades(
    readings: Mapping[str, Reading], bases: Mapping[str, Sequence[Base]], current: Mapping[str, Revision]
) -> dict[str, Reading]:
    """A predicted grade stays `accepted` however its regions are moved, and a new grade takes the place of the old."""
    settled = dict(readings)
    drawn = [grade for grade in GRADES if grade in readings and readings[grade].kind and readings[grade].mask]
    shown = {grade: bases[grade][-1] for grade in GRADES if bases.get(grade) and bases[grade][-1].mask}
    for grade in drawn:
        is_models = grade in current and current[grade].kind == "accepted"
        if grade in shown and (shown[grade].origin == "model" or is_models):
            settled[grade] = replace(readings[grade], kind="accepted")
        elif shown and grade not in shown:  # changed from another grade, even if to one that a model once gave
            settled[grade] = replace(readings[grade], kind="edited", changed=readings[grade].mask.count)
    if drawn:
        new = max((settled[grade] for grade in drawn), key=lambda reading: reading.kind != "accepted")
        for grade in set(GRADES) - set(drawn):
            kept = grade in readings and readings[grade].reason == "unchanged" and grade in shown
            if grade in current and current[grade].voxels and not kept:
                seen = frozenset(base.revision for base in bases.get(grade, ()) if base.revision)
                settled[grade] = Reading(new.kind, EMPTY, new.base, current[grade].voxels, seen)
    return settled


def set_by_people(current: Mapping[str, Revision]) -> list[Revision]:
    return [current[g] for g in GRADES if g in current and current[g].voxels and current[g].kind != "accepted"]
