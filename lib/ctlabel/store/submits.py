"""Taking in a viewer's submit or a label file: interpret it, settle it and record it."""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ctlabel.catalog.structures import BOXED, BOXES, Structures
from ctlabel.errors import Refusal
from ctlabel.imaging.boxes import LesionBox, ellipsoids, to_markups
from ctlabel.imaging.mask import EMPTY, Mask, visible_parts
from ctlabel.imaging.volume import Volume
from ctlabel.store.bases import Base
from ctlabel.store.definitions import Definitions
from ctlabel.store.entries import Entry
from ctlabel.store.grades import interpret_grades
from ctlabel.store.labels import Labels
from ctlabel.store.openings import Opening, Openings
from ctlabel.store.overlaps import Form, Overlaps
from ctlabel.store.rules import LOST, NOT_ANNOTATED, UNCHANGED, UNNAMED, Interpretation, coverage_of, interpret


@dataclass(frozen=True)
class Submit:
    """A submit that has been interpreted, and is not stored yet."""

    client: str
    volume: Volume
    meanings: dict[str, Interpretation]
    opened: float | None


class Submits:
    def __init__(self, labels: Labels, openings: Openings, definitions: Definitions) -> None:
        self._labels, self._openings, self._definitions = labels, openings, definitions

    def of_segments(
        self,
        client: str,
        volume: Volume,
        segments: Mapping[str, Mask],
        form: Form = "flat",
        absent: Sequence[str] = (),
        author: str = "",
    ) -> Submit:
        """Interpret a viewer's segments against what it was shown. `absent` names lesions that were marked "none"."""
        segments = self._labels.as_first_spelt(segments)
        opening = self._opening(client, volume, segments)
        bases = {name: served for name, served in opening.bases.items() if name != BOXES}
        meanings = interpret(
            segments,
            bases,
            opening.model_results,
            form=form,
            doubt=opening.doubt,
            catalog=self._definitions.structures(),
        )
        for name in map(self._labels.known_as, absent):
            if segments[name] or not self._definitions.structures().is_lesion(name):
                raise Refusal(f'{name} cannot be marked "none": only a lesion can, and only if its segment is empty.')
            if meanings[name].act == "nothing" and meanings[name].reason != UNCHANGED:
                meanings[name] = replace(meanings[name], act="label", absence="emptied", reason="")
        if not any(segments.values()):
            _check_says_something(meanings, "Every segment is empty, so nothing was saved. Run a model or paint first.")
        meanings = interpret_grades(meanings, bases, self._labels.current_on_scan(volume.fingerprint, reader=author))
        return Submit(client, volume, meanings, opening.opened)

    def of_boxes(self, client: str, volume: Volume, boxes: Sequence[LesionBox]) -> Submit:
        """Interpret boxes. They are a label of their own, and leave the outlines of the same lesions alone."""
        drawn = {BOXES: ellipsoids(boxes, volume.grid, volume.name)}
        opening = self._opening(client, volume, drawn)
        bases = {BOXES: opening.bases.get(BOXES, [])}
        meanings = interpret(drawn, bases, opening.model_results, form="exact", doubt=opening.doubt)
        if not drawn[BOXES]:
            advice = "There is no box, so nothing was saved. To submit segments, choose another model."
            _check_says_something(meanings, advice)
        meaning = replace(meanings[BOXES], outlined=False, boxes=to_markups(boxes, BOXED))
        return Submit(client, volume, {BOXES: meaning}, opening.opened)

    def record(self, study: str, submit: Submit, author: str) -> list[Entry]:
        """Store a submit. It is on disk when this returns, and not stored at all if this raises an error."""
        volume, is_boxes = submit.volume, BOXES in submit.meanings
        labelled = [meaning for meaning in submit.meanings.values() if meaning.act == "label"]
        self._openings.keep_masks((meaning.shown for meaning in labelled if meaning.shown != meaning.mask), volume)

        def remember(connection: sqlite3.Connection, entries: Sequence[Entry]) -> None:
            bases = {entry.structure: base for entry in entries if (base := _base_after(entry))}
            self._openings.note_submit(connection, submit.client, study, volume, bases)

        entries = self._labels.record(
            study, volume, submit.meanings, author, opened=submit.opened, reader=author, also=remember
        )
        # Of the structures that the viewer did not send, only those are reported that it does not show as they are.
        return [
            entry
            for entry in entries
            if (entry.structure == BOXES) == is_boxes
            and (entry.revision or entry.meaning.is_sent or not entry.is_as_seen)
        ]

    def import_segments(
        self,
        study: str,
        volume: Volume,
        segments: Mapping[str, Mask],
        *,
        author: str,
        source: str,
        partial: bool = False,
        empty_is_absent: bool = False,
        outlined: bool = True,
        form: Form = "flat",
        supersede: bool = True,
        unknown: Mask = EMPTY,
    ) -> list[Entry]:
        """Store labels from a file. What is saved already serves as the base, so importing an export changes nothing.

        Without `supersede`, the file is older than anything here: it replaces no label, and brings none back. Where
        some voxels are `unknown`, a label covers the slices that have none, or else only what it outlines.
        """
        segments = self._labels.as_first_spelt(segments)
        current = self._labels.current_on_scan(volume.fingerprint)
        saved = {
            name: mask for name in segments if name in current and (mask := self._labels.intact_mask(current[name]))
        }
        shown = visible_parts(saved) if form == "flat" else saved
        bases = {name: [Base(mask, "saved", flattened=shown[name])] for name, mask in saved.items()}
        earlier = {(r.structure, r.digest) for r in ([] if supersede else self._labels.history(study))}
        meanings, catalog = {}, self._definitions.structures()
        for name, meaning in interpret(segments, bases, form=form, catalog=catalog).items():
            meaning = replace(meaning, source="import", base=f"import of {source}", outlined=outlined, began_from=None)
            meaning = replace(meaning, loaded=frozenset(), priority="normal" if supersede else "yields", reason="")
            if (name, meaning.mask.digest) in earlier or (meaning.mask and meaning.act == "nothing"):
                meaning = replace(meaning, act="nothing", reason=UNCHANGED)
            elif meaning.mask:
                adds_to_a_whole_label = partial and name in current and current[name].coverage == "whole"
                if supersede and not adds_to_a_whole_label:
                    meaning = replace(meaning, priority="overrules")
                coverage, slices = coverage_of(meaning.mask, None, is_organ=catalog.kind_of(name) == "organ")
                if unknown:
                    known = set(range(len(volume.hu))) - unknown.axial_slices()
                    is_known = meaning.mask.axial_slices() <= known
                    coverage, slices = ("slices", json.dumps(sorted(known))) if is_known else ("lesions", None)
                meaning = replace(meaning, coverage="lesions" if partial and not slices else coverage, slices=slices)
            elif empty_is_absent and catalog.is_lesion(name):
                meaning = replace(meaning, act="label", absence="import")
            else:
                meaning = Interpretation("nothing", reason=NOT_ANNOTATED)
            meanings[name] = meaning
        entries = self._labels.record(study, volume, meanings, author)
        return [entry for entry in entries if entry.revision or entry.structure in segments]

    def _opening(self, client: str, volume: Volume, segments: Mapping[str, Mask]) -> Opening:
        """Read the client's opening, unless the submit shows that it comes from a viewer that started afresh.

        After a session on a local scan, an upload and a submit may follow from the same viewer, or from one that
        loaded the scan again and ran nothing. Only the first has anything of what was served.
        """
        catalog = self._definitions.structures()
        opening = self._openings.get(client, volume, lambda: _stand_ins(segments, catalog))
        if opening.stage != "uploaded":
            return opening
        served = [(name, base.shown) for name, bases in opening.bases.items() for base in bases if base.shown]
        has_a_trace = any(2 * shown.overlap(segments.get(name, EMPTY)) > shown.count for name, shown in served)
        # Deleting what a search found, and submitting nothing else, leaves no trace either.
        only_deleted = not any(segments.values()) and all(catalog.is_lesion(name) for name, _ in served)
        if has_a_trace or only_deleted:
            return opening
        self._openings.end(client, volume)
        return replace(opening, bases={})


def _stand_ins(segments: Mapping[str, Mask], catalog: Structures) -> list[Mask]:
    """List the masks that a result could be, if it came back unedited."""
    overlaps = Overlaps(segments, {}, "flat", catalog)
    return [*segments.values(), *(overlaps.uncovered(name, None) for name in segments)]


def _check_says_something(meanings: Mapping[str, Interpretation], advice: str) -> None:
    if any(
        meaning.act != "nothing" or (meaning.is_sent and meaning.reason == UNCHANGED) for meaning in meanings.values()
    ):
        return
    reasons = [f"{name}: {meaning.reason}." for name, meaning in meanings.items() if meaning.reason in (UNNAMED, LOST)]
    raise Refusal(" ".join(["Nothing was saved.", *reasons]) if reasons else advice)


def _base_after(entry: Entry) -> Base | None:
    """Return what the viewer's segment counts as from now on; None if its base stays as it is."""
    meaning, revision = entry.meaning, entry.revision or entry.previous
    if entry.revision and entry.revision.standing == "withdrawn":
        return Base(EMPTY, "submit")
    if meaning.act != "label" or revision is None:
        return None
    if revision.digest != meaning.mask.digest:  # its lesions were added to others, and so will the next ones be
        return Base(meaning.mask, "clicks", meaning.base, coverage="lesions", flattened=meaning.shown)
    name = f"revision {revision.id}"
    return Base(meaning.mask, "submit", name, revision.id, revision.coverage, revision.slices, meaning.shown)
