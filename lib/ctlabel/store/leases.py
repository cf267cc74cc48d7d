"""Who has which study open, and what they have been served in it."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from ctlabel.errors import Refusal
from ctlabel.imaging.volume import Volume
from ctlabel.store.index import Index
from ctlabel.store.mask_files import MaskFiles
from ctlabel.store.rules import Base

LEASE_SECONDS = 2 * 3600
# Bases outlast the lease, so that work left overnight is still read against what was served.
BASE_SECONDS = 30 * 24 * 3600
MODEL_RESULTS_COMPARED = 6


class Leases:
    """A client is an address and a client id. A lease keeps strategies from handing the study to anyone else."""

    def __init__(self, index: Index, state: Path) -> None:
        self._index = index
        self._files = MaskFiles(state / "served")

    def claim(self, client: str, choose: Callable[[set[str], dict[str, float]], str | None]) -> str | None:
        """Lease what `choose` picks, given the studies that others hold and when this client opened its own."""
        now = time.time()
        with self._index.transaction() as connection:
            leases = connection.execute(
                "SELECT * FROM leases WHERE client = ? OR expires > ?", (client, now)
            ).fetchall()
            held = {row["study"] for row in leases if row["client"] != client}
            study = choose(held, {row["study"]: row["opened"] for row in leases if row["client"] == client})
            connection.execute("UPDATE leases SET expires = min(expires, ?) WHERE client = ?", (now, client))
            if study is not None:
                _open(connection, client, study)
                connection.execute("DELETE FROM aliases WHERE client = ? AND name = ?", (client, study))
        return study

    def open(self, client: str, study: str) -> None:
        """The viewer starts from an empty segmentation, so earlier bases no longer apply."""
        with self._index.transaction() as connection:
            _open(connection, client, study)

    def release(self, client: str, study: str) -> None:
        self._index.change("UPDATE leases SET expires = ? WHERE client = ? AND study = ?", time.time(), client, study)

    def holders(self, study: str) -> set[str]:
        query = "SELECT client FROM leases WHERE study = ? AND expires > ?"
        return {row[0] for row in self._index.rows(query, study, time.time())}

    def open_studies(self) -> dict[str, set[str]]:
        """Each study under a lease, the latest opened first, with the models that have been run on it there."""
        rows = self._index.rows(
            "SELECT l.study, b.name FROM leases l LEFT JOIN bases b ON b.study = l.study AND b.client = l.client"
            " WHERE l.expires > ? ORDER BY l.opened DESC",
            time.time(),
        )
        served: dict[str, set[str]] = {}
        for study, name in rows:
            served.setdefault(study, set()).update((name or "").split()[:1])
        return served

    def opened_studies(self) -> dict[str, float]:
        """When each was last opened, by anyone."""
        return dict(map(tuple, self._index.rows("SELECT study, MAX(opened) FROM leases GROUP BY study")))

    def recent_models(self) -> set[str]:
        """Those among the last hundred results served."""
        rows = self._index.rows("SELECT name FROM bases WHERE origin = 'model' ORDER BY id DESC LIMIT 100")
        return {row[0].split()[0] for row in rows}

    def drop_bases(self, client: str, study: str, structures: Iterable[str]) -> None:
        """The viewer has been sent these segments empty."""
        with self._index.transaction() as connection:
            query = "UPDATE bases SET client = NULL WHERE client = ? AND study = ? AND structure = ?"
            connection.executemany(query, [(client, study, name) for name in structures])

    def add_bases(self, client: str, study: str, volume: Volume, bases: Mapping[str, Base]) -> None:
        now, fingerprint = time.time(), volume.fingerprint
        files = {name: self._files.write(base.mask, volume.grid, fingerprint) for name, base in bases.items()}
        with self._index.transaction() as connection:
            connection.execute(
                "INSERT INTO leases VALUES (?1, ?2, ?3, ?4, ?5)"
                " ON CONFLICT DO UPDATE SET fingerprint = ?3, expires = ?5",
                (client, study, fingerprint, now, now + LEASE_SECONDS),
            )
            for name, base in bases.items():
                if base.origin == "clicks":  # each click's answer replaces the last
                    connection.execute(
                        "DELETE FROM bases WHERE client = ? AND study = ? AND structure = ? AND origin = 'clicks'",
                        (client, study, name),
                    )
                connection.execute(
                    "INSERT INTO bases VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    (
                        client,
                        study,
                        fingerprint,
                        name,
                        base.origin,
                        base.name,
                        base.revision,
                        base.complete,
                        files[name],
                        now,
                    ),
                )

    def bases(self, client: str, study: str, volume: Volume, structure: str | None = None) -> dict[str, list[Base]]:
        return self._as_bases(
            self._index.rows(
                "SELECT * FROM bases WHERE client = ? AND study = ? AND fingerprint = ?"
                " AND structure = coalesce(?, structure) ORDER BY id",
                client, study, volume.fingerprint, structure,
            )
        )  # fmt: skip

    def model_results(self, study: str, volume: Volume) -> dict[str, list[Base]]:
        """The latest few results of each structure that whole-scan models drew on this study, for anyone."""
        rows = self._index.rows(
            "SELECT * FROM"
            " (SELECT *, row_number() OVER (PARTITION BY structure ORDER BY MAX(id) DESC) AS age FROM bases"
            " WHERE study = ? AND fingerprint = ? AND origin = 'model' GROUP BY structure, mask) WHERE age <= ?",
            study, volume.fingerprint, MODEL_RESULTS_COMPARED,
        )  # fmt: skip
        return self._as_bases(rows)

    def check_same_image(self, client: str, study: str, volume: Volume) -> None:
        rows = self._index.rows("SELECT fingerprint FROM leases WHERE client = ? AND study = ?", client, study)
        if rows and rows[0][0] not in ("", volume.fingerprint):
            raise Refusal(
                f"The image of {study} was replaced after you opened it, so this label may not fit. "
                "Save your segmentation to a file, then open the study again."
            )

    def rename(self, old: str, new: str) -> None:
        """A scan that was only open in a viewer has become a study."""
        with self._index.transaction() as connection:
            connection.execute("UPDATE OR REPLACE leases SET study = ? WHERE study = ?", (new, old))
            connection.execute("UPDATE bases SET study = ? WHERE study = ?", (new, old))

    def set_alias(self, client: str, name: str, study: str) -> None:
        """Slicer goes on using its own name for a scan that it uploaded, whatever id it was given."""
        self._index.change("INSERT OR REPLACE INTO aliases VALUES (?, ?, ?)", client, name, study)

    def resolve(self, client: str, name: str) -> str:
        rows = self._index.rows("SELECT study FROM aliases WHERE client = ? AND name = ?", client, name)
        return rows[0][0] if rows else name

    def forget_old(self) -> None:
        cutoff = time.time() - BASE_SECONDS
        with self._index.transaction() as connection:
            connection.execute("DELETE FROM bases WHERE time < ?", (cutoff,))
            connection.execute("DELETE FROM leases WHERE expires < ?", (cutoff,))
            used = {row[0] for row in connection.execute("SELECT mask FROM bases")}
            for path in self._files.folder.glob("*/*"):
                if f"{path.parent.name}/{path.name}" not in used and path.stat().st_mtime < time.time() - 3600:
                    path.unlink()

    def _as_bases(self, rows: list[sqlite3.Row]) -> dict[str, list[Base]]:
        masks = {name: self._files.read(name) for name in {row["mask"] for row in rows}}
        bases: dict[str, list[Base]] = {}
        for row in rows:
            base = Base(masks[row["mask"]], row["origin"], row["name"], row["revision"], bool(row["complete"]))
            bases.setdefault(row["structure"], []).append(base)
        return bases


def _open(connection: sqlite3.Connection, client: str, study: str) -> None:
    now = time.time()
    connection.execute("DELETE FROM bases WHERE client = ? AND study = ? AND origin != 'model'", (client, study))
    connection.execute("UPDATE bases SET client = NULL WHERE client = ? AND study = ?", (client, study))
    connection.execute(
        "INSERT OR REPLACE INTO leases VALUES (?, ?, '', ?, ?)", (client, study, now, now + LEASE_SECONDS)
    )
