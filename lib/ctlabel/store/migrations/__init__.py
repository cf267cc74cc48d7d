"""The numbered steps that bring an index to the present format. A new index goes through all of them.

Step N is `format_N.sql`, followed by `format_N.finish` where SQL alone cannot do it. A released step never changes.
"""

import sqlite3
from collections.abc import Callable
from importlib import resources
from pathlib import Path

from ctlabel.store.migrations import format_2

FORMAT_VERSION = 3
_FINISH: dict[int, Callable[[sqlite3.Connection, Path], None]] = {2: format_2.finish}


def migrate(connection: sqlite3.Connection, state: Path) -> None:
    """Run the steps that the index lacks. The caller holds a transaction, so a kill leaves the old format whole."""
    for number in range(connection.execute("PRAGMA user_version").fetchone()[0] + 1, FORMAT_VERSION + 1):
        statement = ""
        script = resources.files(__package__).joinpath(f"format_{number}.sql").read_text(encoding="utf-8")
        for line in script.splitlines(keepends=True):  # executescript would end the transaction
            statement += line
            if sqlite3.complete_statement(statement):
                connection.execute(statement)
                statement = ""
        if number in _FINISH:
            _FINISH[number](connection, state)
        connection.execute(f"PRAGMA user_version = {number}")
