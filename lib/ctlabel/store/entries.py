"""Telling an annotator what became of each structure of a submit, and whether what they see is current."""

from dataclasses import dataclass

from ctlabel.imaging.mask import EMPTY
from ctlabel.store.revisions import Revision
from ctlabel.store.rules import NOT_ANNOTATED, UNCHANGED, Interpretation


@dataclass(frozen=True)
class Entry:
    """`revision` is the one that the submit added, if any, and `previous` the one that was current before it."""

    structure: str
    meaning: Interpretation
    revision: Revision | None
    previous: Revision | None

    @property
    def current(self) -> Revision | None:
        if self.revision and self.revision.standing == "second_reading":
            return self.revision
        if self.revision and self.revision.in_force:
            return self.revision if self.revision.standing == "label" else None
        return self.previous

    @property
    def is_as_seen(self) -> bool:
        """Whether the viewer shows the label that is now current."""
        return self.meaning.mask.digest == (self.current.digest if self.current else EMPTY.digest)

    @property
    def replaces_a_correction(self) -> bool:
        """Whether a person's work gave way to something that did not grow out of it."""
        new, old = self.revision, self.previous
        if not (new and old and new.in_force and old.source != "model" and new.digest != old.digest):
            return False
        return not (new.voxels and old.voxels and new.base == f"revision {old.id}")

    def __str__(self) -> str:
        new, old = self.revision, self.previous
        parts = [f"{new.kind}, revision {new.id}" if new else self.meaning.reason or UNCHANGED]
        if new and self.meaning.reason:
            parts.append(self.meaning.reason)
        if new and new.conflict:
            author = f" by {old.author}" if old and old.id == new.conflict else ""
            parts.append(f"conflict with revision {new.conflict}{author}: both are kept")
        if old and self.replaces_a_correction:
            parts.append(f"this replaces the work of {old.author}, which {_restoring(old)} brings back")
        elif new and old and new.in_force and (old.author != new.author or not self.is_as_seen):
            parts.append(f"it follows revision {old.id} by {old.author}")
        if not self.is_as_seen:
            parts.append(self._way_forward())
        return f"{self.structure}: {'; '.join(parts)}"

    def _way_forward(self) -> str:
        new, current = self.revision, self.current
        if new and new.in_force:
            return "NOT AS YOU SEE IT: yours were added to the lesions that were there. Run `saved` to see them all"
        if new:
            stands = f"revision {current.id} by {current.author}" if current else "the other label"
            return (
                f"NOT CURRENT: {stands} stays current, as you had not loaded it. Run `saved`, correct that and submit, "
                f"or make yours current with {_restoring(new)}"
            )
        if current is None:
            return "NOT CURRENT: it has no label now. Change it and submit, or restore it with `ctlabel history`"
        stands = f"revision {current.id} by {current.author} stands"
        if self.meaning.reason == NOT_ANNOTATED:
            return f"{stands}, which you have not loaded. Run `saved` to see it"
        return f"NOT CURRENT: {stands}. Run `saved` to load it, then correct that and submit"


def _restoring(revision: Revision) -> str:
    return f"`ctlabel history --restore {revision.id}`"
