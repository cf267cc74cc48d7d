"""The SQLite index in the state folder, shared by the server, its trainer and the command line."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from ctlabel.errors import Damaged, NotWritten, Refusal, Unavailable
from ctlabel.files import replacing
from ctlabel.store.migrations import FORMAT_VERSION, migrate

INDEX_NAME = "index.sqlite"
BUSY_SECONDS = 60
_WRITE_FAILURES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)


class Index:
    """Opening it creates it, or upgrades it from an earlier format."""

    def __init__(self, state: Path) -> None:
        self.path = state / INDEX_NAME
        try:
            make_state_folder(state)
            if self._version() < FORMAT_VERSION:
                self._upgrade(state)
        except (OSError, NotWritten) as error:
            raise NotWritten(
                f"{state} cannot be written. Its disk is full or read-only, or it belongs to another account. "
                "Free some space, ask its owner to share it, or set CTLABEL_STATE to another folder."
            ) from error
        if (version := self._version()) != FORMAT_VERSION:
            raise Refusal(f"{self.path} has format {version}, from a later ctlabel; upgrade ctlabel to open it.")

    def rows(self, query: str, *values: Any) -> list[sqlite3.Row]:
        with self.connection() as connection:
            return connection.execute(query, values).fetchall()

    def change(self, statement: str, *values: Any) -> None:
        with self.transaction() as connection:
            connection.execute(statement, values)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """One writer at a time. What the block did is on disk when it ends, or none of it is."""
        with self.connection() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection
            connection.execute("COMMIT")

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        # The default rollback journal, not WAL: studies often live on a network share, where WAL is unsafe.
        with (
            explained(self.path),
            closing(sqlite3.connect(self.path, timeout=BUSY_SECONDS, isolation_level=None)) as connection,
        ):
            connection.row_factory = sqlite3.Row
            connection.execute("PRAGMA synchronous = EXTRA")
            connection.execute("PRAGMA temp_store = MEMORY")  # so that reading needs no free space
            yield connection

    def copy_to(self, path: Path) -> None:
        """Write a copy of the index as it is at one moment, whatever other processes are doing."""
        with self.connection() as connection, explained(path), closing(sqlite3.connect(path)) as copy:
            connection.backup(copy)

    def _version(self) -> int:
        return self.rows("PRAGMA user_version")[0][0]

    def _upgrade(self, state: Path) -> None:
        """Migrate in one transaction, and leave a copy of the old index for going back to the old release."""
        with self.transaction() as connection:
            version = connection.execute("PRAGMA user_version").fetchone()[0]
            if not version and any(state.glob("masks/*/*.nrrd")):
                raise Damaged(f"{self.path} is missing or empty, but {state} holds labels; restore it from a backup.")
            if 0 < version < FORMAT_VERSION:
                with replacing(state / f"index-format-{version}.sqlite") as draft:
                    self.copy_to(draft)
            migrate(connection, state)


def make_state_folder(state: Path) -> None:
    """Create the folder closed to other accounts. One that exists keeps the permissions that it was given."""
    state.mkdir(mode=0o700, parents=True, exist_ok=True)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn the SQLite errors that are no fault of the program's into messages for the user."""
    try:
        yield
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in _WRITE_FAILURES:
            raise NotWritten(f"{path} cannot be written: the disk is full or read-only ({error}).") from error
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise Damaged(f"{path} is corrupt ({error}); restore it from a backup.") from error
        if code == sqlite3.SQLITE_BUSY:
            raise Unavailable(f"Another program has held {path} for {BUSY_SECONDS} s. Try again.") from error
        raise
