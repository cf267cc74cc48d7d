"""Label revisions: added, never overwritten."""

import json
import sqlite3
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ctlabel.errors import NotFound, Refusal
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.volume import Volume
from ctlabel.store.index import Index
from ctlabel.store.mask_files import MaskFiles, digest_in
from ctlabel.store.rules import Kind, Reading, Standing, settle
from ctlabel.structures import BOXED, BOXES, BY_NAME, name_key

_INSERT = (
    "INSERT INTO revisions (study, fingerprint, structure, kind, mask, voxels, changed, outlined, author, time, base,"
    " conflict, in_force, boxes) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING *"
)


@dataclass(frozen=True)
class Revision:
    id: int
    study: str
    fingerprint: str
    structure: str
    kind: Kind
    mask: str | None
    voxels: int
    changed: int
    outlined: bool
    author: str
    time: float
    base: str
    conflict: int | None
    in_force: bool
    boxes: str | None

    @property
    def is_correction(self) -> bool:
        """Whether a person changed something, and did not only agree with a model."""
        return self.kind != "accepted" and (self.changed > 0 or self.base.startswith("import"))


@dataclass(frozen=True)
class Entry:
    """What became of one segment of a submit: its revision, if any, and the one that was current before."""

    structure: str
    reading: Reading
    revision: Revision | None
    previous: Revision | None

    def __str__(self) -> str:
        new, old = self.revision, self.previous
        theirs = f"revision {old.id} by {old.author}" if old else ""
        if new is None:
            stands = f"; {theirs} stands" if old else ""
            return f"{self.structure}: {self.reading.reason or 'unchanged'}{stands}"
        text = f"{self.structure}: {new.kind}, revision {new.id}"
        if new.conflict:
            text += f"; conflict with {theirs}: both are kept"
        if not new.in_force:
            text += f"; {theirs} stays current"
        return text


class Labels:
    def __init__(self, index: Index, state: Path) -> None:
        self._index = index
        self._files = MaskFiles(state / "masks")

    def record(
        self, study: str, volume: Volume, readings: Mapping[str, Reading], author: str, *, supersede: bool = True
    ) -> list[Entry]:
        """Files first, then one transaction: a kill at any point leaves the submit whole or absent."""
        files = {name: self._files.write(r.mask, volume.grid, volume.fingerprint) for name, r in readings.items()}
        entries = []
        with self._index.transaction() as connection:
            current = _current(connection, study, volume.fingerprint)
            for name, reading in readings.items():
                old, new = current.get(name), None
                verdict = settle(
                    reading, author, Standing(old.id, old.kind, old.author, digest_in(old.mask)) if old else None
                )
                if old and not supersede:
                    verdict = replace(verdict, in_force=False, conflict=True)
                if verdict.record:
                    content = (reading.kind, files[name], reading.mask.count, reading.changed, reading.outlined)
                    standing = (old.id if old and verdict.conflict else None, verdict.in_force, reading.boxes)
                    values = (study, volume.fingerprint, name, *content, author, time.time(), reading.base, *standing)
                    new = Revision(**connection.execute(_INSERT, values).fetchone())
                entries.append(Entry(name, reading, new, old))
        return entries

    def restore(self, revision: int, author: str) -> Revision:
        """Make an earlier revision current again, as a new one."""
        with self._index.transaction() as connection:
            row = connection.execute("SELECT * FROM revisions WHERE id = ?", (revision,)).fetchone()
            if row is None:
                raise NotFound(f"There is no revision {revision}; `ctlabel history STUDY` lists them.")
            old = Revision(**row)
            if not connection.execute("SELECT 1 FROM studies WHERE id = ? AND fingerprint = ?", row[1:3]).fetchone():
                raise Refusal(f"Revision {revision} was drawn on another image than {old.study} now holds.")
            self.mask(old)
            content = (old.study, old.fingerprint, old.structure, old.kind, old.mask, old.voxels, old.changed)
            values = (*content, old.outlined, author, time.time(), f"restored revision {old.id}", None, True, old.boxes)
            return Revision(**connection.execute(_INSERT, values).fetchone())

    def mask(self, revision: Revision) -> Mask:
        return self._files.read(revision.mask)

    def current(self, study: str, *, boxes: bool = False) -> dict[str, Revision]:
        """Boxes are no segment, and are left out unless asked for."""
        rows = self._index.rows(
            "SELECT r.* FROM revisions r JOIN studies s ON s.id = r.study AND s.fingerprint = r.fingerprint"
            " WHERE r.study = ? AND r.in_force ORDER BY r.id",
            study,
        )
        return {row["structure"]: Revision(**row) for row in rows if boxes or row["structure"] != BOXES}

    def all_current(
        self, structures: Iterable[str] | None = None, *, as_of: int | None = None
    ) -> dict[str, dict[str, Revision]]:
        """By study and structure, for the studies that are listed. `as_of` leaves out later revisions.

        A lesion's boxes come with it.
        """
        rows = self._index.rows(
            "SELECT r.* FROM revisions r JOIN studies s ON s.id = r.study AND s.fingerprint = r.fingerprint"
            " WHERE r.in_force AND s.present AND r.id <= coalesce(?1, r.id)"
            " AND (?2 IS NULL OR r.structure IN (SELECT value FROM json_each(?2))) ORDER BY r.id",
            as_of,
            _with_boxes(structures),
        )
        by_study: dict[str, dict[str, Revision]] = {}
        for row in rows:
            by_study.setdefault(row["study"], {})[row["structure"]] = Revision(**row)
        return by_study

    def studies_with(self, structures: Sequence[str] | None, only: str | None = None) -> set[str]:
        """Those whose current label of any of `structures` is not partial; for None, those with any label."""
        rows = self._index.rows(
            "SELECT r.study, r.kind, MAX(r.id) FROM revisions r"
            " JOIN studies s ON s.id = r.study AND s.fingerprint = r.fingerprint"
            " WHERE r.in_force AND s.present AND (?1 IS NULL OR r.study = ?1)"
            " AND (?2 IS NULL OR r.structure IN (SELECT value FROM json_each(?2))) GROUP BY r.study, r.structure",
            only,
            _with_boxes(structures),
        )
        return {study for study, kind, _ in rows if structures is None or kind != "partial"}

    def labelled_count(self) -> int:
        return self._index.rows(
            "SELECT COUNT(*) FROM studies s WHERE present AND EXISTS"
            " (SELECT 1 FROM revisions r WHERE r.study = s.id AND r.fingerprint = s.fingerprint AND r.in_force)"
        )[0][0]

    def history(self, study: str | None = None) -> list[Revision]:
        """Of one study, or of all."""
        where, values = ("", ()) if study is None else ("WHERE study = ?", (study,))
        return [Revision(**row) for row in self._index.rows(f"SELECT * FROM revisions {where} ORDER BY id", *values)]

    def last_revision(self) -> int:
        return self._index.rows("SELECT coalesce(MAX(id), 0) FROM revisions")[0][0]

    def structures(self) -> list[str]:
        query = "SELECT DISTINCT structure FROM revisions WHERE in_force AND structure != ?"
        return [row[0] for row in self._index.rows(query, BOXES)]

    def as_first_spelt(self, segments: Mapping[str, Mask]) -> dict[str, Mask]:
        """Names outside the structure table match regardless of case and spaces too."""
        if BOXES in segments:
            raise Refusal(f"The name {BOXES} is kept for boxes; call the segment {BOXED}.")
        if segments.keys() <= BY_NAME.keys():
            return dict(segments)
        spellings = {name_key(name): name for name in self.structures()}
        return {spellings.get(name_key(name), name): mask for name, mask in segments.items()}


def _with_boxes(structures: Iterable[str] | None) -> str | None:
    names = [*(structures or ())]
    return None if structures is None else json.dumps(names + [BOXES] * (BOXED in names))


def _current(connection: sqlite3.Connection, study: str, fingerprint: str) -> dict[str, Revision]:
    query = "SELECT * FROM revisions WHERE study = ? AND fingerprint = ? AND in_force ORDER BY id"
    return {row["structure"]: Revision(**row) for row in connection.execute(query, (study, fingerprint))}
