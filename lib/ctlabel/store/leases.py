"""Who has which study open. A lease keeps the strategies from handing the study to anyone else."""

import sqlite3
import time
from collections.abc import Callable

from ctlabel.store.index import Index

LEASE_SECONDS = 2 * 3600
Choose = Callable[[set[str], dict[str, float]], str | None]


class Leases:
    def __init__(self, index: Index) -> None:
        self._index = index

    def claim(self, client: str, choose: Choose, *, named: bool = True) -> str | None:
        """Lease what `choose` picks, given the studies that others hold and when this client opened its own.

        A client with a name has moved on, so its other leases end. One without may be several people, so they stay.
        """
        now = time.time()
        with self._index.transaction() as connection:
            leases = connection.execute(
                "SELECT * FROM leases WHERE client = ? OR expires > ?", (client, now)
            ).fetchall()
            held = {row["study"] for row in leases if row["client"] != client}
            study = choose(held, {row["study"]: row["opened"] for row in leases if row["client"] == client})
            if named:
                connection.execute("UPDATE leases SET expires = min(expires, ?) WHERE client = ?", (now, client))
            if study is not None:
                query = "INSERT OR REPLACE INTO leases VALUES (?, ?, ?, ?)"
                connection.execute(query, (client, study, now, now + LEASE_SECONDS))
        return study

    def release(self, client: str, study: str) -> None:
        with self._index.transaction() as connection:
            release(connection, client, study)

    def keep_for(self, client: str, study: str, seconds: float, *, anew: bool = False) -> None:
        """Let a lease end in so many seconds. One that has ended starts again only if `anew` is set."""
        now, query = time.time(), "UPDATE leases SET expires = ? WHERE client = ? AND study = ? AND (expires > ? OR ?)"
        self._index.change(query, now + seconds, client, study, now, anew)

    def holders(self, study: str) -> set[str]:
        query = "SELECT client FROM leases WHERE study = ? AND expires > ?"
        return {row[0] for row in self._index.rows(query, study, time.time())}

    def open_studies(self) -> dict[str, set[str]]:
        """Each study under a lease, the latest opened first, with the models that have been run on it there."""
        rows = self._index.rows(
            "SELECT l.study, b.name FROM leases l JOIN studies s ON s.id = l.study"
            " LEFT JOIN bases b ON b.fingerprint = s.fingerprint AND b.client = l.client AND NOT b.earlier"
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


def renew(connection: sqlite3.Connection, client: str, study: str) -> None:
    now = time.time()
    query = "INSERT INTO leases VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET expires = ?4"
    connection.execute(query, (client, study, now, now + LEASE_SECONDS))


def release(connection: sqlite3.Connection, client: str, study: str) -> None:
    connection.execute("UPDATE leases SET expires = ? WHERE client = ? AND study = ?", (time.time(), client, study))
