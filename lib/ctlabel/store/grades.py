"""What a submit means for the liver's grade. A patient has one, and a model's own is never a label."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ctlabel.catalog.structures import GRADES
from ctlabel.imaging.mask import EMPTY
from ctlabel.store.bases import Base
from ctlabel.store.conflicts import Decision
from ctlabel.store.revisions import Revision
from ctlabel.store.rules import UNCHANGED, Interpretation


def interpret_grades(
    meanings: Mapping[str, Interpretation], bases: Mapping[str, Sequence[Base]], current: Mapping[str, Revision]
) -> dict[str, Interpretation]:
    """Say whose each drawn grade is. A predicted grade stays the model's however its regions are moved."""
    result = dict(meanings)
    shown = {grade: bases[grade][-1] for grade in GRADES if bases.get(grade) and bases[grade][-1].mask}
    for grade in GRADES:
        if grade not in meanings or meanings[grade].act != "label":
            continue
        is_models = grade in current and current[grade].source == "model"
        if grade in shown and (shown[grade].origin == "model" or is_models):
            result[grade] = replace(meanings[grade], source="model")
        elif shown and grade not in shown:  # changed from another grade, even if to one that a model once gave
            result[grade] = replace(meanings[grade], source="edit", changed=meanings[grade].mask.count)
    return result


def settle_grades(decisions: Mapping[str, Decision], current: Mapping[str, Revision]) -> dict[str, Decision]:
    """Let a new grade take the place of the old one, by the rules that hold between two outlines of one structure."""
    settled = dict(decisions)
    drawn = [grade for grade in GRADES if grade in decisions and decisions[grade].standing == "label"]
    rivals = [current[grade] for grade in GRADES if grade not in drawn and grade in current and current[grade].voxels]
    if not drawn:
        return settled
    new = max((decisions[grade].label for grade in drawn), key=lambda label: label.source != "model")
    unseen = [r for r in rivals if r.source != "model" and r.digest not in decisions[r.structure].label.loaded]
    if unseen and new.priority != "overrules":
        for grade in drawn:
            settled[grade] = Decision(decisions[grade].label, "set_aside", None if new.source == "model" else unseen[0])
        return settled
    for rival in rivals:
        old = decisions[rival.structure].label
        if not (old.reason == UNCHANGED and old.shown):  # else the annotator has painted two grades
            ended = replace(old, act="withdraw", mask=EMPTY, base=new.base, changed=rival.voxels, reason="")
            settled[rival.structure] = Decision(ended, "withdrawn")
    return settled


def set_by_people(current: Mapping[str, Revision]) -> list[Revision]:
    return [current[g] for g in GRADES if g in current and current[g].voxels and current[g].source != "model"]
