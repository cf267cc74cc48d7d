"""Giving each study an id."""

import hashlib
import re
import sqlite3
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from itertools import chain, count

from ctlabel.store.sources import Found

MAX_ID_LENGTH = 150


def file_safe(name: str) -> str:
    """An id or a segment's name as a file name on any system."""
    plain = re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", name).strip(". ")
    return plain.encode()[:MAX_ID_LENGTH].decode(errors="ignore") or "scan"


def file_names(ids: Iterable[str]) -> dict[str, str]:
    """Give each id a file name of its own, also where the file system ignores case."""
    names: dict[str, str] = {}
    taken = set()
    for study in sorted(ids, key=lambda study: (file_safe(study) != study, study)):
        name = file_safe(study)
        names[study] = f"{name}-{hashlib.sha256(study.encode()).hexdigest()[:8]}" if name.casefold() in taken else name
        taken.add(names[study].casefold())
    return names


def free_id(names: Iterable[str], stem: str, taken: Container[str]) -> str:
    """Return the first of `names` that is not taken, or else `stem` with a number."""
    return next(name for name in chain(names, (f"{stem}-{n}" for n in count(2))) if name not in taken)


def register(connection: sqlite3.Connection, found: Sequence[Found], *, reuse_ids: bool = True) -> None:
    """An id, once given, stays. A file that moved to another folder gets its old id back."""
    rows = connection.execute("SELECT id, key, present FROM studies").fetchall()
    keys, arriving = {row["key"] for row in rows}, {one.key for one in found}
    taken = {row["id"] for row in rows if row["present"] or row["key"] in arriving or not reuse_ids}
    wanted = Counter(name for one in found if one.key not in keys for name in set(one.names))
    for one in found:
        if one.key not in keys:
            name = free_id([name for name in one.names if wanted[name] == 1], one.names[-1], taken)
            taken.add(name)
            connection.execute(
                "INSERT INTO studies (id, key, location, stamp) VALUES (?1, ?2, '', '')"
                " ON CONFLICT (id) DO UPDATE SET key = ?2",
                (name, one.key),
            )
        connection.execute(
            "UPDATE studies SET location = ?, stamp = ?, inode = ?, present = 1, grid = NULL, problem = NULL,"
            # A labelled scan is presumed to be the same until it has been read again, which the same look does.
            " fingerprint = (SELECT fingerprint FROM revisions WHERE fingerprint = studies.fingerprint),"
            " patient = coalesce(nullif(?, ''), patient), date = ?, description = ? WHERE key = ?",
            (one.location, one.stamp, one.inode, one.patient, one.date, one.description, one.key),
        )
