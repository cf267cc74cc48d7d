"""Weighing what a segment asks for against the label that is current. Everything here is pure.

Whoever loaded the current label may do anything to it. Whoever did not can add lesions to it, or replace a model's
outline that was only accepted. Anything else is kept beside it, and set aside.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ctlabel.catalog.structures import BOXES, BUILT_IN, Structures
from ctlabel.imaging.mask import Mask, union
from ctlabel.store.revisions import Revision, Standing
from ctlabel.store.rules import Interpretation

# Reads a revision's mask, and gives None if its file is damaged.
MaskReader = Callable[[Revision], Mask | None]


@dataclass(frozen=True)
class Decision:
    """What to record. `standing` is None for nothing, and `conflict` is the revision that it disagrees with."""

    label: Interpretation
    standing: Standing | None
    conflict: Revision | None = None


def settle(
    name: str,
    new: Interpretation,
    author: str,
    current: Revision | None,
    read: MaskReader,
    catalog: Structures = BUILT_IN,
) -> Decision:
    if new.act == "nothing" or current is None:
        return Decision(new, "label" if new.act == "label" else None)
    is_loaded, is_persons = current.digest in new.loaded, current.source != "model"
    if new.act == "withdraw":
        return Decision(new, "withdrawn" if is_loaded else None)
    if new.mask.digest == current.digest:
        return Decision(new, "label" if _says_more(new, author, current) else None)
    if new.priority == "yields":
        return Decision(new, "set_aside", current)
    if new.priority == "overrules":
        return Decision(new, "label", current if is_persons and current.author != author else None)
    if is_loaded or (not current.voxels and not catalog.is_lesion(name)):
        return Decision(new, "label")
    if new.mask and new.source == "model" and is_persons:
        return Decision(new, "set_aside")  # Slicer runs a model on every study that it opens; this is no opinion
    if not new.mask:
        return Decision(new, "set_aside", current)
    theirs = read(current)
    if theirs is None:  # nobody can load it, so it must not block new work
        return Decision(new, "label")
    if catalog.is_lesion(name):
        return _settle_lesions(name, new, current, theirs)
    return Decision(new, "set_aside", current) if is_persons else Decision(new, "label")


def _says_more(new: Interpretation, author: str, current: Revision) -> bool:
    """Tell whether the same voxels are worth a revision: for their wider coverage, or as another person's word."""
    if new.coverage != current.coverage:
        return new.coverage == "whole"
    return author != current.author and (new.source != "model" or current.source == "model")


def _settle_lesions(name: str, new: Interpretation, current: Revision, theirs: Mask) -> Decision:
    """No lesion is dropped by someone who has not seen it, and no person's outline of one is redrawn."""
    lesions, is_persons = theirs.pieces(), current.source != "model"
    untouched = [lesion for lesion in lesions if not lesion.overlap(new.mask)]
    is_redrawn = is_persons and not set(lesions) - set(untouched) <= set(new.mask.pieces())
    if new.began_from is None and name != BOXES and not is_redrawn:
        mask = union([new.mask, *untouched])
        wider = current if current.coverage != "lesions" and new.coverage == "lesions" else new
        added = replace(
            new,
            mask=mask,
            coverage=wider.coverage,
            slices=wider.slices,
            base=f"revision {current.id}",
            changed=mask.differences(theirs),
            outlined=new.outlined and (bool(current.outlined) or not untouched),
        )
        return Decision(added, "label" if mask != theirs else None, current if is_persons and not theirs else None)
    if is_persons or untouched:
        return Decision(new, "set_aside", current)
    return Decision(new, "label")
