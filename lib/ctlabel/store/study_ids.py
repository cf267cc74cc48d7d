"""Giving each study an id."""

import re
import sqlite3
from collections import Counter
from collections.abc import Sequence
from itertools import chain, count

from ctlabel.store.sources import Found

MAX_ID_LENGTH = 150


def file_safe(name: str) -> str:
    """An id or a segment's name as a file name on any system."""
    plain = re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", name).strip(". ")
    return plain.encode()[:MAX_ID_LENGTH].decode(errors="ignore") or "scan"


def register(connection: sqlite3.Connection, found: Sequence[Found], *, reuse_ids: bool = True) -> None:
    """An id, once given, stays. A file that moved to another folder gets its old id back."""
    rows = connection.execute("SELECT id, key, present FROM studies").fetchall()
    keys, arriving = {row["key"] for row in rows}, {one.key for one in found}
    taken = {row["id"] for row in rows if row["present"] or row["key"] in arriving or not reuse_ids}
    wanted = Counter(name for one in found if one.key not in keys for name in set(one.names))
    for one in found:
        if one.key not in keys:
            choices = chain(
                (name for name in one.names if wanted[name] == 1), (f"{one.names[-1]}-{n}" for n in count(2))
            )
            name = next(choice for choice in choices if choice not in taken)
            taken.add(name)
            connection.execute(
                "INSERT INTO studies (id, key, location, stamp) VALUES (?1, ?2, '', '')"
                " ON CONFLICT (id) DO UPDATE SET key = ?2",
                (name, one.key),
            )
        connection.execute(
            "UPDATE studies SET location = ?, stamp = ?, present = 1, grid = NULL, problem = NULL,"
            " patient = coalesce(nullif(?, ''), patient), date = ? WHERE key = ?",
            (one.location, one.stamp, one.patient, one.date, one.key),
        )
