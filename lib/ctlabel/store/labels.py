"""Label revisions: added, never overwritten. They belong to a scan's voxels, and a study has those of its scan."""

import json
import sqlite3
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from ctlabel.catalog.names import name_key
from ctlabel.catalog.structures import BOXED, BOXES, BY_NAME, GRADES
from ctlabel.errors import Damaged, NotFound, Refusal, TooLarge
from ctlabel.imaging.label_files import MAX_SEGMENTS
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.volume import Volume
from ctlabel.store.conflicts import Decision, settle
from ctlabel.store.definitions import Definitions
from ctlabel.store.entries import Entry
from ctlabel.store.grades import settle_grades
from ctlabel.store.index import Index
from ctlabel.store.mask_files import MaskFiles, file_name
from ctlabel.store.revisions import Revision
from ctlabel.store.rules import NOT_ANNOTATED, Interpretation

MAX_STRUCTURES = MAX_SEGMENTS - 100  # of one study; a viewer also sends the empty segments of every model


def is_current(as_of: str = "l.id") -> str:
    """Return the SQL condition that the revision `r` is current, or was when the revision `as_of` was the last."""
    return (
        "r.standing = 'label' AND NOT EXISTS (SELECT 1 FROM revisions l WHERE l.fingerprint = r.fingerprint"
        f" AND l.structure = r.structure AND l.id > r.id AND l.id <= {as_of} AND l.standing IN ('label', 'withdrawn'))"
    )


_ON_LISTED = "revisions r JOIN studies s ON s.fingerprint = r.fingerprint AND s.present"
_OF_STRUCTURES = "(?2 IS NULL OR r.structure IN (SELECT value FROM json_each(?2)))"


class Labels:
    def __init__(self, index: Index, state: Path) -> None:
        self._index, self._definitions = index, Definitions(index)
        self.files = MaskFiles(state / "masks", state / "served")

    def record(
        self,
        study: str,
        volume: Volume,
        meanings: Mapping[str, Interpretation],
        author: str,
        *,
        opened: float | None = None,
        reader: str = "",
        also: Callable[[sqlite3.Connection, Sequence[Entry]], None] | None = None,
    ) -> list[Entry]:
        """Settle each meaning against the current label, and store the outcome.

        The masks are written and read back first. All else, including what `also` does, is one transaction. So a submit
        that raises an error, or is cut off by a kill, is not stored at all. The entries cover every current label too.
        If `reader` is reading the scan blind, the outcome is their own reading, and the label is left alone.
        """
        files = {
            meaning.mask: self.files.write(meaning.mask, volume.grid, volume.fingerprint)
            for meaning in meanings.values()
            if meaning.act == "label"
        }
        catalog = self._definitions.structures()
        with self._index.transaction() as connection:
            current, entries = current_on(connection, volume.fingerprint, reader), []
            is_second_reading = is_blind(connection, volume.fingerprint, reader)
            unseen = Interpretation("nothing", reason=NOT_ANNOTATED)
            meanings = {**meanings, **{name: unseen for name in current if name not in meanings}}
            decisions = {
                n: settle(n, m, author, current.get(n), self.intact_mask, catalog) for n, m in meanings.items()
            }
            for name, decision in settle_grades(decisions, current).items():
                new = None
                if decision.standing:
                    if decision.label.mask not in files:
                        self.files.write(decision.label.mask, volume.grid, volume.fingerprint)
                    if is_second_reading:
                        decision = Decision(decision.label, "second_reading")
                    new = append(connection, _revision(decision, name, study, volume.fingerprint, author, opened))
                entries.append(Entry(name, meanings[name], new, current.get(name)))
            count = sum(entry.current is not None for entry in entries)
            if count > max(MAX_STRUCTURES, len(current)):
                raise TooLarge(f"{study} would have {count} structures; the limit is {MAX_STRUCTURES}.")
            if also:
                also(connection, entries)
        return entries

    def withdraw(self, labels: Iterable[Revision], author: str) -> list[Revision]:
        """Take the structures of these revisions back to "not annotated", each by a new revision."""
        with self._index.transaction() as connection:
            return [append(connection, withdrawal(label, author)) for label in labels]

    def restore(self, revision: int, author: str) -> Revision:
        """Make an earlier revision current again, as a new one."""
        with self._index.transaction() as connection:
            row = connection.execute("SELECT * FROM revisions WHERE id = ?", (revision,)).fetchone()
            if row is None:
                raise NotFound(f"There is no revision {revision}; `ctlabel history STUDY` lists them.")
            old = Revision(**row)
            query = "SELECT id FROM studies WHERE fingerprint = ? ORDER BY present DESC, id != ?"
            holder = connection.execute(query, (old.fingerprint, old.study)).fetchone()
            if holder is None:
                raise Refusal(f"Revision {revision} was drawn on another image than {old.study} now holds.")
            self.mask(old)
            if old.structure in GRADES and old.voxels:
                for other in current_on(connection, old.fingerprint).values():
                    if other.structure in GRADES and other.structure != old.structure and other.voxels:
                        append(connection, withdrawal(other, author))
            again = replace(old, study=holder[0], author=author, opened=None, base=f"restored revision {old.id}")
            return append(connection, replace(again, conflict=None, standing=old.standing if old.in_force else "label"))

    def get(self, revision: int) -> Revision | None:
        return next(
            (Revision(**row) for row in self._index.rows("SELECT * FROM revisions WHERE id = ?", revision)), None
        )

    def mask(self, revision: Revision) -> Mask:
        return self.files.read(revision.mask)

    def intact_mask(self, revision: Revision) -> Mask | None:
        """Read the mask, or return None if its file is damaged."""
        try:
            return self.mask(revision)
        except Damaged:
            return None

    def current(self, study: str, *, boxes: bool = False, reader: str = "") -> dict[str, Revision]:
        """Return a study's current revisions by structure. Boxes are no segment, and are left out unless asked for."""
        rows = self._index.rows("SELECT fingerprint FROM studies WHERE id = ?", study)
        current = self.current_on_scan(rows[0][0], boxes=boxes, reader=reader) if rows else {}
        return {name: replace(revision, study=study) for name, revision in current.items()}

    def current_on_scan(self, fingerprint: str, *, boxes: bool = False, reader: str = "") -> dict[str, Revision]:
        with self._index.connection() as connection:
            current = current_on(connection, fingerprint, reader)
        return {name: revision for name, revision in current.items() if boxes or name != BOXES}

    def all_current(
        self, structures: Iterable[str] | None = None, *, as_of: int | None = None, copies: bool = False
    ) -> dict[str, dict[str, Revision]]:
        """Return the current revisions of the listed studies, by study and structure. A lesion's boxes come with it.

        `as_of` leaves out later revisions. A scan with several names counts once, unless `copies` is set.
        """
        rows = self._index.rows(
            f"SELECT r.*, s.id FROM {_ON_LISTED} WHERE {is_current('coalesce(?1, l.id)')}"
            f" AND r.id <= coalesce(?1, r.id) AND {_OF_STRUCTURES} ORDER BY r.id",
            as_of,
            _with_boxes(structures),
        )
        chosen = {} if copies else self._study_of_each_scan()
        by_study: dict[str, dict[str, Revision]] = {}
        for number, fingerprint, _, structure, *rest, study in rows:
            if chosen.get(fingerprint, study) == study:
                by_study.setdefault(study, {})[structure] = Revision(number, fingerprint, study, structure, *rest)
        return by_study

    def stranded(self) -> list[Revision]:
        """Return the current revisions of scans that no listed study holds."""
        rows = self._index.rows(
            f"SELECT r.* FROM revisions r WHERE {is_current()}"
            " AND NOT EXISTS (SELECT 1 FROM studies WHERE fingerprint = r.fingerprint AND present)"
            " AND NOT EXISTS (SELECT 1 FROM scans WHERE fingerprint = r.fingerprint AND continued_as IS NOT NULL)"
            " ORDER BY r.id"
        )
        return [Revision(**row) for row in rows]

    def studies_with(self, structures: Sequence[str] | None, only: str | None = None) -> set[str]:
        """Find the studies that need no more work on `structures`; for None, on at least one structure.

        Some lesions are enough only for None. Some slices are, unless they are those of a series that has since grown.
        """
        rows = self._index.rows(
            f"SELECT DISTINCT s.id FROM {_ON_LISTED} WHERE {is_current()} AND {'s.id = ?1' if only else '?1 IS NULL'}"
            f" AND {_OF_STRUCTURES} AND (r.coverage = 'whole' OR (?2 IS NULL AND r.coverage = 'lesions')"
            " OR (r.coverage = 'slices'"
            " AND r.fingerprint NOT IN (SELECT continued_as FROM scans WHERE continued_as NOTNULL)))",
            only,
            _with_boxes(structures),
        )
        return {row[0] for row in rows}

    def labelled_count(self) -> int:
        return self._index.rows(
            "SELECT COUNT(*) FROM studies s WHERE present AND EXISTS"
            f" (SELECT 1 FROM revisions r WHERE r.fingerprint = s.fingerprint AND {is_current()})"
        )[0][0]

    def history(self, study: str | None = None) -> list[Revision]:
        """Return every revision, under the name that its scan has now.

        For one study, they are those of its scan, and those made under its name on a scan that is no longer listed.
        """
        if study is None:
            names = self._study_of_each_scan()
            revisions = [Revision(**row) for row in self._index.rows("SELECT * FROM revisions ORDER BY id")]
            return [replace(r, study=names.get(r.fingerprint, r.study)) for r in revisions]
        rows = self._index.rows(
            "SELECT * FROM revisions r WHERE fingerprint = (SELECT fingerprint FROM studies WHERE id = ?1)"
            " OR (study = ?1 AND NOT EXISTS (SELECT 1 FROM studies WHERE fingerprint = r.fingerprint AND present))"
            " ORDER BY id",
            study,
        )
        return [replace(Revision(**row), study=study) for row in rows]

    def last_revision(self) -> int:
        return self._index.rows("SELECT coalesce(MAX(id), 0) FROM revisions")[0][0]

    def structures(self) -> list[str]:
        """List every name that has had a label, the earliest first."""
        query = "SELECT structure FROM revisions WHERE structure != ? GROUP BY structure ORDER BY MIN(id)"
        return [row[0] for row in self._index.rows(query, BOXES)]

    def scan_counts(self) -> dict[str, int]:
        """Count the scans that have a current label of each structure."""
        query = (
            f"SELECT structure, COUNT(*) FROM revisions r WHERE {is_current()} AND structure != ? GROUP BY structure"
        )
        return dict(map(tuple, self._index.rows(query, BOXES)))

    def known_as(self, name: str) -> str:
        """Return the name under which this site keeps a structure."""
        return next(iter(self.as_first_spelt({name: EMPTY})))

    def as_first_spelt(self, segments: Mapping[str, Mask]) -> dict[str, Mask]:
        """Give each segment the name that its structure already has here. Only aliases of one structure merge."""
        if BOXES in segments:
            raise Refusal(f"The name {BOXES} is kept for boxes; call the segment {BOXED}.")
        if segments.keys() <= BY_NAME.keys():
            return dict(segments)
        catalog, known = self._definitions.structures(), self.structures()
        spellings, result = {name_key(name): name for name in reversed(known)}, dict[str, Mask]()
        for name, mask in segments.items():
            if (defined := catalog.standard_name(name)) in catalog.by_name:
                result[defined] = result[defined] | mask if defined in result else mask
                continue
            first = name if name in known else spellings.get(name_key(name), name)
            result[name if first in segments or first in result else first] = mask
        return result

    def _study_of_each_scan(self) -> dict[str, str]:
        """Choose one name for each listed scan: of several copies, the one that was labelled last."""
        query = (
            "SELECT fingerprint, id FROM studies s WHERE present AND fingerprint IS NOT NULL ORDER BY"
            " (SELECT MAX(id) FROM revisions WHERE study = s.id AND fingerprint = s.fingerprint), id DESC"
        )
        return dict(map(tuple, self._index.rows(query)))


def is_blind(connection: sqlite3.Connection, fingerprint: str, reader: str) -> bool:
    query = "SELECT 1 FROM second_readings WHERE fingerprint = ? AND reader = ? AND blind"
    return bool(reader and connection.execute(query, (fingerprint, reader)).fetchone())


def reading_on(connection: sqlite3.Connection, fingerprint: str, reader: str) -> dict[str, Revision]:
    """Return what a second reader last submitted of each structure, unless they took it back."""
    query = "SELECT * FROM revisions WHERE fingerprint = ? AND author = ? AND standing = 'second_reading' ORDER BY id"
    last = {row["structure"]: Revision(**row) for row in connection.execute(query, (fingerprint, reader))}
    return {name: revision for name, revision in last.items() if revision.mask or revision.absence}


def current_on(connection: sqlite3.Connection, fingerprint: str, reader: str = "") -> dict[str, Revision]:
    """Return a scan's current revisions. For a `reader` who is reading it blind, they are that reader's own."""
    if is_blind(connection, fingerprint, reader):
        return reading_on(connection, fingerprint, reader)
    query = f"SELECT * FROM revisions r WHERE fingerprint = ? AND {is_current()} ORDER BY id"
    return {row["structure"]: Revision(**row) for row in connection.execute(query, (fingerprint,))}


def append(connection: sqlite3.Connection, revision: Revision) -> Revision:
    """Add a revision with the next id and the present time, and return it as stored."""
    values = asdict(revision) | {"id": None, "time": time.time()}
    query = f"INSERT INTO revisions ({', '.join(values)}) VALUES (:{', :'.join(values)}) RETURNING *"
    return Revision(**connection.execute(query, values).fetchone())


def _revision(
    decision: Decision, structure: str, study: str, fingerprint: str, author: str, opened: float | None
) -> Revision:
    label = decision.label
    return Revision(
        id=0,
        fingerprint=fingerprint,
        study=study,
        structure=structure,
        source=label.source,
        coverage=label.coverage,
        slices=label.slices,
        standing=decision.standing or "set_aside",
        absence=label.absence,
        mask=file_name(label.mask, fingerprint),
        voxels=label.mask.count,
        changed=label.changed,
        outlined=label.outlined,
        author=author,
        time=0,
        opened=opened,
        base=label.base,
        conflict=decision.conflict.id if decision.conflict else None,
        boxes=label.boxes,
    )


def withdrawal(label: Revision, author: str) -> Revision:
    emptied = Interpretation("withdraw", base=f"revision {label.id}", changed=label.voxels)
    return _revision(Decision(emptied, "withdrawn"), label.structure, label.study, label.fingerprint, author, None)


def _with_boxes(structures: Iterable[str] | None) -> str | None:
    names = [*(structures or ())]
    return None if structures is None else json.dumps(names + [BOXES] * (BOXED in names))
