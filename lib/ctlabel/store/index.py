"""The SQLite index in the state folder, shared by the server, its trainer and the command line."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import resources
from pathlib import Path
from typing import Any

from ctlabel.errors import Refusal

FORMAT_VERSION = 1
BUSY_SECONDS = 60


class Index:
    def __init__(self, state: Path) -> None:
        self.path = state / "index.sqlite"
        try:
            state.mkdir(parents=True, exist_ok=True)
            if self._version() == 0:
                self._create(state)
            version = self._version()
        except (OSError, sqlite3.OperationalError) as error:
            raise Refusal(f"{state} cannot be written ({error}); set CTLABEL_STATE to a folder that can.") from error
        except sqlite3.DatabaseError as error:
            raise Refusal(f"{self.path} is corrupt ({error}); restore it from a backup.") from error
        if version != FORMAT_VERSION:
            raise Refusal(f"{self.path} has format {version}, from a later ctlabel; upgrade ctlabel to open it.")

    def rows(self, query: str, *values: Any) -> list[sqlite3.Row]:
        with closing(self._connect()) as connection:
            return connection.execute(query, values).fetchall()

    def change(self, statement: str, *values: Any) -> None:
        with self.transaction() as connection:
            connection.execute(statement, values)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """One writer at a time. What the block did is on disk when it ends, or none of it is."""
        with closing(self._connect()) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection
            connection.execute("COMMIT")

    def _version(self) -> int:
        return self.rows("PRAGMA user_version")[0][0]

    def _create(self, state: Path) -> None:
        with self.transaction() as connection:
            if connection.execute("PRAGMA user_version").fetchone()[0]:
                return
            if any(state.glob("masks/*/*.nrrd")):
                raise Refusal(f"{self.path} is missing or empty, but {state} holds labels; restore it from a backup.")
            for statement in (
                resources.files(__package__).joinpath("schema.sql").read_text(encoding="utf-8").split(";\n")
            ):
                connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _connect(self) -> sqlite3.Connection:
        # The default rollback journal, not WAL: studies often live on a network share, where WAL is unsafe.
        connection = sqlite3.connect(self.path, timeout=BUSY_SECONDS, isolation_level=None)
        connection.row_factory = sqlite3.Row
        connection.execute("PRAGMA synchronous = EXTRA")
        return connection
