"""What each client has been shown of a scan since it opened it, and which scan it means by a name."""

import contextlib
import sqlite3
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from ctlabel.errors import Damaged
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.volume import Volume
from ctlabel.store import leases
from ctlabel.store.bases import Base, Doubt
from ctlabel.store.index import Index
from ctlabel.store.mask_files import MaskFiles, digest_in, file_name

# Bases outlast the lease, so that work left overnight is still read against what was served.
BASE_SECONDS = 30 * 24 * 3600
STILL_OPEN_SECONDS = 12 * 3600  # for so long, a client without a name may have an earlier opening on another screen
MODEL_RESULTS_COMPARED = 6
# How many bases of the same origin stay when a new one comes. Each click's answer replaces the last, and each submit
# reads all that stay.
_KEPT_BEFORE = {"clicks": 0, "submit": 2, "saved": 2}

# Slicer's plugin 0.8.5 runs models on a local scan in a session ("trying"), and uploads the scan again just before it
# submits ("uploaded"). Later plugins upload it once, before the first model, which simply opens it.
Stage = Literal["open", "trying", "uploaded", "submitted"]


@dataclass(frozen=True)
class Opening:
    """`bases` has each structure's, oldest first. `model_results` is what models drew on the scan for anyone."""

    opened: float | None = None
    stage: Stage = "open"
    doubt: Doubt | None = None
    bases: dict[str, list[Base]] = field(default_factory=dict)
    model_results: dict[str, list[Base]] = field(default_factory=dict)


@dataclass(frozen=True)
class Name:
    """A row of the table `names`."""

    fingerprint: str
    study: str
    upload: str | None
    opened: bool
    ambiguous_until: float = 0


class Openings:
    def __init__(self, index: Index, state: Path) -> None:
        self._index = index
        self._files, self._labels = MaskFiles(state / "served", state / "masks"), MaskFiles(state / "masks")

    def open(self, client: str, study: str, volume: Volume, *, named: bool = True, stage: Stage = "open") -> None:
        """Start an opening. The viewer has an empty segmentation, so what it was shown before no longer applies."""
        with self._index.transaction() as connection:
            until = 0 if named else _ambiguous_until(connection, client, study, volume.fingerprint)
            _open(connection, client, volume.fingerprint, named, stage)
            _name(connection, client, study, Name(volume.fingerprint, study, None, True, until))
            leases.renew(connection, client, study)

    def upload(self, client: str, names: Iterable[str], scan: Name, *, named: bool) -> None:
        """Note that a client uploaded a scan, which it will go on calling by any of `names`."""
        with self._index.transaction() as connection:
            if _stage(connection, client, scan.fingerprint) == "trying":
                _set_stage(connection, client, scan.fingerprint, "uploaded")
            else:
                _open(connection, client, scan.fingerprint, named, "open")
            for name in names:
                _name(connection, client, name, scan)
            if scan.upload is None:
                leases.renew(connection, client, scan.study)

    def meant_by(self, client: str, name: str) -> Name | None:
        query = "SELECT fingerprint, study, upload, opened, ambiguous_until FROM names WHERE client = ? AND name = ?"
        return next((Name(*row) for row in self._index.rows(query, client, name)), None)

    def became_study(self, upload: str, study: str) -> None:
        self._index.change("UPDATE names SET study = ?, upload = NULL WHERE upload = ?", study, upload)

    def before_run(self, client: str, volume: Volume, *, named: bool, may_be_opening: bool) -> None:
        """Notice that a request for a model shows a new viewer, although no study was asked for.

        `may_be_opening` is for the model that Slicer runs whenever it opens a study.
        """
        scan = (client, volume.fingerprint)
        with self._index.connection() as connection:
            stage = _stage(connection, *scan)
            query = "SELECT origin FROM bases WHERE client = ? AND fingerprint = ? AND NOT earlier"
            origins = {row[0] for row in connection.execute(query, scan)}
        if stage == "uploaded":  # the plugin that had the session would have submitted next
            with self._index.transaction() as connection:
                _open(connection, *scan, named, "open")
        elif may_be_opening and not named and "model" in origins and "saved" not in origins:
            query = "UPDATE openings SET doubt = coalesce(doubt, 'reopened') WHERE client = ? AND fingerprint = ?"
            self._index.change(query, *scan)

    def add_bases(self, client: str, study: str, volume: Volume, bases: Mapping[str, Base]) -> None:
        """Remember what a client has been sent, and renew its lease."""
        self.keep_masks((mask for base in bases.values() for mask in (base.mask, base.shown)), volume)
        with self._index.transaction() as connection:
            _add_bases(connection, client, study, volume.fingerprint, bases)
            if _stage(connection, client, volume.fingerprint) == "submitted":
                _set_stage(connection, client, volume.fingerprint, "open")
            leases.renew(connection, client, study)

    def keep_masks(self, masks: Iterable[Mask], volume: Volume) -> None:
        """Write the files of bases. A label's own file serves where there is one."""
        for mask in set(masks):
            if (name := file_name(mask, volume.fingerprint)) and not (self._labels.folder / name).exists():
                self._files.write(mask, volume.grid, volume.fingerprint)

    def note_submit(
        self, connection: sqlite3.Connection, client: str, study: str, volume: Volume, bases: Mapping[str, Base]
    ) -> None:
        """Remember a submit and end its lease, in the submit's own transaction. The masks are already written."""
        _add_bases(connection, client, study, volume.fingerprint, bases)
        _set_stage(connection, client, volume.fingerprint, "submitted")
        leases.renew(connection, client, study)
        leases.release(connection, client, study)

    def give_up(self, client: str, fingerprint: str) -> None:
        """Note that a client has been told to leave its opening, as the scan is gone."""
        with self._index.transaction() as connection:
            _set_stage(connection, client, fingerprint, "submitted")

    def end(self, client: str, volume: Volume) -> None:
        """Forget what a client was shown, as its viewer turns out not to have it."""
        with self._index.transaction() as connection:
            _open(connection, client, volume.fingerprint, True, "open")

    def get(self, client: str, volume: Volume, stand_ins: Callable[[], Iterable[Mask]] = list) -> Opening:
        """Read an opening with its masks. For a lost file, one of `stand_ins` with the same digest will do."""
        scan = (client, volume.fingerprint)
        with self._index.connection() as connection:
            query = "SELECT opened, stage, doubt FROM openings WHERE client = ? AND fingerprint = ?"
            opening = Opening(*connection.execute(query, scan).fetchone() or ())
            own = connection.execute("SELECT * FROM bases WHERE client = ? AND fingerprint = ? ORDER BY id", scan)
            results = connection.execute(
                "SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY structure ORDER BY MAX(id) DESC) AS age"
                " FROM bases WHERE fingerprint = ? AND origin = 'model' GROUP BY structure, mask) WHERE age <= ?",
                (volume.fingerprint, MODEL_RESULTS_COMPARED),
            )
            rows = (own.fetchall(), results.fetchall())
        masks = self._read([*rows[0], *rows[1]], stand_ins)
        return replace(opening, bases=_as_bases(rows[0], masks), model_results=_as_bases(rows[1], masks))

    def last_base(self, client: str, volume: Volume, structure: str) -> Base | None:
        rows = self._index.rows(
            "SELECT * FROM bases WHERE client = ? AND fingerprint = ? AND structure = ? AND NOT earlier"
            " ORDER BY id DESC LIMIT 1",
            client, volume.fingerprint, structure,
        )  # fmt: skip
        return _as_bases(rows, self._read(rows))[structure][0] if rows else None

    def auto_label(self, fingerprint: str, structure: str) -> Base | None:
        """Return the model's result that a label began from, or else the last one served; None if there is none."""
        rows = self._index.rows(
            "SELECT * FROM bases WHERE fingerprint = ?1 AND structure = ?2 AND origin = 'model' ORDER BY name IN"
            " (SELECT base FROM revisions WHERE fingerprint = ?1 AND structure = ?2) DESC, id DESC LIMIT 1",
            fingerprint,
            structure,
        )
        base = _as_bases(rows, self._read(rows))[structure][0] if rows else None
        return base if base and not base.lost else None

    def recent_models(self) -> set[str]:
        """Name the models among the last hundred results served."""
        rows = self._index.rows("SELECT name FROM bases WHERE origin = 'model' ORDER BY id DESC LIMIT 100")
        return {row[0].split()[0] for row in rows}

    def forget_old(self) -> None:
        cutoff = time.time() - BASE_SECONDS
        with self._index.transaction() as connection:
            connection.execute(  # an auto-label that was submitted stays, for reviewers to compare with
                "DELETE FROM bases AS b WHERE time < ? AND NOT (origin = 'model' AND EXISTS (SELECT 1 FROM revisions"
                " WHERE fingerprint = b.fingerprint AND structure = b.structure AND base = b.name))",
                (cutoff,),
            )
            connection.execute("UPDATE bases SET client = NULL WHERE time < ?", (cutoff,))
            for table, column in (("names", "time"), ("openings", "active"), ("leases", "expires")):
                connection.execute(f"DELETE FROM {table} WHERE {column} < ?", (cutoff,))
            used = {row[0] for row in connection.execute("SELECT mask FROM bases UNION SELECT shown FROM bases")}
            labels = {row[0] for row in connection.execute("SELECT mask FROM revisions")}
            for path in self._files.folder.glob("*/*"):
                name = f"{path.parent.name}/{path.name}"
                is_last_copy = name in labels and name not in used and not self._labels.is_intact(name)
                if name not in used and not is_last_copy and path.stat().st_mtime < time.time() - 3600:
                    path.unlink()

    def _read(self, rows: Sequence[sqlite3.Row], stand_ins: Callable[[], Iterable[Mask]] = list) -> dict[str, Mask]:
        """Return the masks of these bases by digest, without those that are lost."""
        names, masks = {row[column] for row in rows for column in ("mask", "shown")}, {}
        for name in names:
            with contextlib.suppress(Damaged):
                masks[digest_in(name)] = self._files.read(name)
        return masks if len(masks) == len(names) else {mask.digest: mask for mask in stand_ins()} | masks


def _as_bases(rows: Sequence[sqlite3.Row], masks: Mapping[str, Mask]) -> dict[str, list[Base]]:
    bases: dict[str, list[Base]] = {}
    for row in rows:
        mask, shown = (masks.get(digest_in(row[column])) for column in ("mask", "shown"))
        facts = {column: row[column] for column in ("origin", "name", "revision", "coverage", "slices", "earlier")}
        mask = mask or shown or EMPTY
        base = Base(mask, **facts, flattened=shown, lost=row["mask"] is not None and not mask)
        bases.setdefault(row["structure"], []).append(base)
    return bases


def _open(connection: sqlite3.Connection, client: str, fingerprint: str, named: bool, stage: Stage) -> None:
    now, scan, doubt = time.time(), (client, fingerprint), None
    before = connection.execute("SELECT * FROM openings WHERE client = ? AND fingerprint = ?", scan).fetchone()
    if not named and before and before["active"] > now - STILL_OPEN_SECONDS:
        doubt = "reopened" if before["stage"] == "submitted" and before["doubt"] != "shared" else "shared"
        connection.execute("UPDATE bases SET earlier = 1 WHERE client = ? AND fingerprint = ?", scan)
    else:
        connection.execute("DELETE FROM bases WHERE client = ? AND fingerprint = ? AND origin != 'model'", scan)
        connection.execute("UPDATE bases SET client = NULL WHERE client = ? AND fingerprint = ?", scan)
    connection.execute("INSERT OR REPLACE INTO openings VALUES (?, ?, ?, ?, ?, ?)", (*scan, now, now, stage, doubt))


def _add_bases(
    connection: sqlite3.Connection, client: str, study: str, fingerprint: str, bases: Mapping[str, Base]
) -> None:
    now, scan = time.time(), (client, fingerprint)
    connection.execute(
        "INSERT INTO openings VALUES (?1, ?2, ?3, ?3, 'open', NULL) ON CONFLICT DO UPDATE SET active = ?3", (*scan, now)
    )
    connection.execute(
        "INSERT INTO names VALUES (?1, ?3, ?2, ?3, NULL, 0, 0, ?4)"
        " ON CONFLICT DO UPDATE SET fingerprint = ?2, study = ?3, time = ?4 WHERE NOT opened",
        (*scan, study, now),
    )
    for structure, base in bases.items():
        if base.origin in _KEPT_BEFORE:
            connection.execute(
                "DELETE FROM bases WHERE id IN (SELECT id FROM bases WHERE client = ? AND fingerprint = ?"
                " AND structure = ? AND origin = ? AND NOT earlier ORDER BY id DESC LIMIT -1 OFFSET ?)",
                (*scan, structure, base.origin, _KEPT_BEFORE[base.origin]),
            )
        facts = (structure, base.origin, base.name, base.revision, base.coverage, base.slices)
        files = (file_name(base.mask, fingerprint), file_name(base.shown, fingerprint))
        query = "INSERT INTO bases VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, ?)"
        connection.execute(query, (*scan, *facts, *files, now))


def _name(connection: sqlite3.Connection, client: str, name: str, scan: Name) -> None:
    values = (client, name, scan.fingerprint, scan.study, scan.upload, scan.opened, scan.ambiguous_until, time.time())
    connection.execute("INSERT OR REPLACE INTO names VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)


def _ambiguous_until(connection: sqlite3.Connection, client: str, name: str, fingerprint: str) -> float:
    """Return until when a label under this name could be meant for another open scan on the same grid."""
    row = connection.execute(
        "SELECT max(n.ambiguous_until, coalesce(o.active + ?4, 0)) FROM names n"
        " LEFT JOIN openings o ON o.client = n.client AND o.fingerprint = n.fingerprint AND o.stage != 'submitted'"
        " AND n.opened AND n.upload IS NULL AND n.fingerprint != ?3"
        " AND (SELECT COUNT(DISTINCT grid) FROM scans WHERE fingerprint IN (n.fingerprint, ?3)) = 1"
        " WHERE n.client = ?1 AND n.name = ?2",
        (client, name, fingerprint, STILL_OPEN_SECONDS),
    ).fetchone()
    return row[0] if row else 0


def _stage(connection: sqlite3.Connection, client: str, fingerprint: str) -> Stage | None:
    query = "SELECT stage FROM openings WHERE client = ? AND fingerprint = ?"
    return next((row[0] for row in connection.execute(query, (client, fingerprint))), None)


def _set_stage(connection: sqlite3.Connection, client: str, fingerprint: str, stage: Stage) -> None:
    query = "UPDATE openings SET stage = ?, active = ? WHERE client = ? AND fingerprint = ?"
    connection.execute(query, (stage, time.time(), client, fingerprint))
