"""What each segment of a submit means, given what its viewer was shown.

Viewers send every segment, with no word of what was reviewed, so the meaning comes from the bases. Everything here is
pure. `conflicts.py` then weighs each meaning against the label that is current.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ctlabel.catalog.structures import BUILT_IN, Structures, in_drawing_order
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.store.bases import PROMPTED, Base, Doubt, Origin
from ctlabel.store.overlaps import Form, Overlaps
from ctlabel.store.revisions import Absence, Coverage, Source

MIN_SPARSE_SLICES = 3
UNCHANGED, NOT_ANNOTATED = "unchanged", "empty, so not annotated"
UNNAMED = (
    "empty, but the server cannot tell that you are the one who was shown it, as others may use the same client id; "
    "put your name in Client ID, run the model or `saved` again, and submit"
)
NOT_SENT = "not in the submit, so left alone; to remove it, submit its segment empty"
LOST = "what you were served has been lost on the server; run the model or `saved` again, and submit"


@dataclass(frozen=True)
class Interpretation:
    """What one segment asks for. `mask` is the structure as its viewer has it, and `shown` the part that is not hidden.

    `loaded` has the digests of the labels that the viewer is known to have shown. `began_from` is the origin of the
    base that the work started from, and is None for work that started from nothing. `priority` is for imports.
    """

    act: Literal["label", "withdraw", "nothing"]
    mask: Mask = EMPTY
    shown: Mask = EMPTY
    source: Source = "edit"
    coverage: Coverage = "whole"
    slices: str | None = None
    absence: Absence | None = None
    base: str = ""
    changed: int = 0
    loaded: frozenset[str] = frozenset()
    began_from: Origin | None = None
    priority: Literal["normal", "overrules", "yields"] = "normal"
    is_sent: bool = False
    reason: str = ""
    outlined: bool = True
    boxes: str | None = None


def interpret(
    submitted: Mapping[str, Mask],
    bases: Mapping[str, Sequence[Base]],
    model_results: Mapping[str, Sequence[Base]] | None = None,
    *,
    form: Form = "flat",
    doubt: Doubt | None = None,
    catalog: Structures = BUILT_IN,
) -> dict[str, Interpretation]:
    """Interpret every structure that was submitted or served.

    `submitted` is in drawing order and `bases` oldest first. `model_results` is what models drew for anyone.
    """
    omitted = in_drawing_order(bases.keys() - submitted.keys())
    own = {name: _own_bases(served, submitted.get(name, EMPTY), doubt) for name, served in bases.items()}
    overlaps = Overlaps(submitted, {name: served[-1] for name, served in own.items() if served}, form, catalog)
    # A viewer sends back nearly all the segments that it was given. A program may send just the one that it means.
    sends_everything = form != "exact" and len(omitted) <= len(submitted)
    meanings = {}
    for name in (*submitted, *omitted):
        history, last = own.get(name, []), next(reversed(own.get(name, [])), None)
        if name in submitted or (sends_everything and last and last.origin != "submit"):
            results = (model_results or {}).get(name, ())
            meaning = _interpret_one(name, overlaps, history, results, catalog)
            if meaning.act != "nothing" and not meaning.mask and not _may_empty(bases[name], doubt):
                meaning = Interpretation("nothing", reason=UNNAMED)
        elif form == "exact":
            meaning = Interpretation("nothing", last.mask if last else EMPTY, reason=UNCHANGED)
        else:
            meaning = Interpretation("nothing", reason=NOT_SENT if last and last.mask else NOT_ANNOTATED)
        shown, loaded = submitted.get(name, EMPTY), _loaded(history, doubt)
        meanings[name] = replace(meaning, shown=shown, loaded=loaded, is_sent=name in submitted)
    return meanings


def _interpret_one(
    name: str, overlaps: Overlaps, history: Sequence[Base], model_results: Sequence[Base], catalog: Structures
) -> Interpretation:
    base = history[-1] if history else None
    start = next((earlier for earlier in reversed(history) if earlier.origin != "clicks"), None)
    start = None if start and start.is_blank else start
    mask = overlaps.uncovered(name, base)
    if start and start.is_stored and not start.lost and mask == start.mask:
        return Interpretation("nothing", mask, reason=UNCHANGED)
    if not mask:
        return _interpret_empty(history, start, is_lesion=catalog.is_lesion(name))
    note = ""
    if base and (cover := overlaps.obscured_by(name, base)):
        note = f"{cover} hides part of it in a flattened file, so erasing there cannot be seen; submit as .seg.nrrd"
        if not overlaps.visible(name):
            return Interpretation("nothing", mask, reason=note)
    for result in (*reversed(history), *model_results):
        if result.origin == "model" and result.mask and overlaps.is_unedited(name, result):
            return Interpretation(
                "label", result.mask, source="model", base=result.name, began_from="model", reason=note
            )
    clicked = base if base and base.origin == "clicks" else None
    reference = start or clicked
    coverage, slices = coverage_of(mask, reference, is_organ=catalog.kind_of(name) == "organ")
    # An outline from prompts is all a person's doing. One from a trained click model is that model's, until edited.
    before = reference.mask if reference and not reference.name.startswith(PROMPTED) else EMPTY
    return Interpretation(
        "label",
        mask,
        coverage=coverage,
        slices=slices,
        base=reference.name if reference else "",
        changed=mask.differences(before),
        began_from=start.origin if start else None,
        reason=note,
    )


def _interpret_empty(history: Sequence[Base], start: Base | None, *, is_lesion: bool) -> Interpretation:
    """An empty lesion is absent after a search, or if it was emptied. An emptied organ is withdrawn."""
    if start is None:
        return Interpretation("nothing", reason=NOT_ANNOTATED)
    if start.lost:
        return Interpretation("nothing", reason=LOST)
    emptied = Interpretation("withdraw", base=start.name, changed=start.mask.count, began_from=start.origin)
    if is_lesion:
        absence: Absence = "search" if start.origin == "model" else "emptied"
        return replace(emptied, act="label", absence=absence, source="edit" if start.mask else "model")
    had_a_label = any(base.is_stored and base.mask for base in history)
    return emptied if had_a_label else Interpretation("nothing", reason=NOT_ANNOTATED)


def coverage_of(mask: Mask, reference: Base | None, *, is_organ: bool) -> tuple[Coverage, str | None]:
    """Work keeps the coverage of what it started from, until it fills in the slices that were not covered.

    An organ that is drawn from nothing on a few separate slices covers those only.
    """
    drawn = mask.axial_slices()
    if reference is None:
        is_sparse = is_organ and len(drawn) >= MIN_SPARSE_SLICES and not any(k + 1 in drawn for k in drawn)
        return ("slices", json.dumps(sorted(drawn))) if is_sparse else ("whole", None)
    if reference.slices is None or drawn <= (covered := set(json.loads(reference.slices))):
        return reference.coverage, reference.slices
    has_gaps = not set(range(min(drawn), max(drawn))) <= drawn | covered
    return ("slices", json.dumps(sorted(drawn | covered))) if has_gaps and is_organ else ("whole", None)


def _own_bases(served: Sequence[Base], segment: Mask, doubt: Doubt | None) -> list[Base]:
    """Return the bases up to the one that this viewer has. If there may be several viewers, it is the most alike."""
    if doubt is None or not served:
        return list(served)
    # An empty segment is like nothing, and `_may_empty` decides about it.
    distances = [segment.differences(base.shown) if segment else 0 for base in served]
    nearest = max(number for number, distance in enumerate(distances) if distance == min(distances))
    if doubt == "shared" and segment and min(distances) >= segment.count:
        return []
    return [base for base in served[: nearest + 1] if base.earlier == served[nearest].earlier]


def _loaded(history: Sequence[Base], doubt: Doubt | None) -> frozenset[str]:
    """Return the digests of the masks that the annotator is known to have seen in this opening."""
    seen = [base for base in history if not (base.is_blank or base.lost or base.earlier)]
    if doubt:
        start = next((base for base in reversed(history) if base.origin != "clicks"), None)
        if doubt == "shared":
            seen = [base for base in seen if base is start and base.origin != "submit"]
        else:
            seen = [base for base in seen if base is start or base.origin != "submit"]
    return frozenset(base.mask.digest for base in seen)


def _may_empty(served: Sequence[Base], doubt: Doubt | None) -> bool:
    """An empty segment says something only if each viewer that may have sent it was showing the structure."""
    if doubt is None:
        return True
    earlier, now = ([base for base in served if base.earlier == kind] for kind in (True, False))
    return doubt == "reopened" and bool(earlier and now and earlier[-1].mask) and earlier[-1].mask == now[-1].mask
