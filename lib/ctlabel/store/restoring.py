"""Putting a backup back. Nothing that was stored since is deleted."""

import filecmp
import re
import shutil
import time
import zipfile
import zlib
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from ctlabel.errors import Damaged, NotFound, NotWritten, Refusal
from ctlabel.files import move_durably, replacing, scratch_folder
from ctlabel.store.backup import is_backup, write_archive
from ctlabel.store.checking import OHIF_FOLDER, check_files, states_in
from ctlabel.store.index import INDEX_NAME, Index, make_state_folder
from ctlabel.store.locks import training_lock
from ctlabel.store.patients import TABLE_NAME
from ctlabel.store.site import Place

_PART = r"[^./\\][^/\\]*"
_MEMBER = re.compile(rf"({OHIF_FOLDER}/)?(index\.sqlite|patients\.csv|uploads/{_PART}|(masks|models)/{_PART}/{_PART})")
# They describe the viewers that are open now, which a restore does not change.
_VIEWER_TABLES = ("leases", "openings", "bases", "names")


@dataclass
class Restored:
    """`undo` are backups of the indexes that were replaced, and `newer` counts the revisions that only they have."""

    files: int
    newer: int
    undo: list[Path]


def restore(place: Place, source: Path, *, files_only: bool = False) -> Restored:
    """Unpack and verify a backup, add its files, and then replace the index in one step.

    With `files_only`, the index stays as it is, and only missing or damaged files are put back.
    """
    if not source.exists():
        raise NotFound(f"{source} does not exist.")
    if not is_backup(source):
        raise Refusal(f"{source} is not a ctlabel backup, or is cut short.")
    make_state_folder(place.state)
    restored = Restored(0, 0, [])
    with training_lock(place.state), scratch_folder(place.state) as scratch:
        _unpack(source, scratch)
        backups = {place.state / folder.relative_to(scratch): Index(folder) for folder in states_in(scratch)}
        for state, backup in backups.items():
            make_state_folder(state)
            live = Index(state) if files_only else _sound_index(state)
            if files_only and live:
                restored.files += _add_files(backup.path.parent, state, keep=set(check_files(live, state).intact))
            else:
                _replace(backup, live, state, restored)
            table, target = backup.path.with_name(TABLE_NAME), place.folder if state == place.state else state
            if table.exists() and not (target / TABLE_NAME).exists():
                with replacing(target / TABLE_NAME) as draft:
                    shutil.copyfile(table, draft)
    return restored


def _unpack(source: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(source) as archive:
            if odd := [name for name in archive.namelist() if not _MEMBER.fullmatch(name)]:
                raise Refusal(f"{source} holds {odd[0][:80]!r}, which no ctlabel backup does.")
            if (size := sum(member.file_size for member in archive.infolist())) > shutil.disk_usage(folder).free:
                raise NotWritten(f"{source} needs {size / 1e6:,.0f} MB free in {folder.parent}; nothing was restored.")
            archive.extractall(folder)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise Damaged(f"{source} is corrupt ({error}); nothing was restored.") from error


def _sound_index(state: Path) -> Index | None:
    """Open the index that is there; None if it is missing or corrupt."""
    try:
        index = Index(state)
        return index if index.rows("PRAGMA integrity_check(1)")[0][0] == "ok" else None
    except Damaged:
        return None


def _replace(backup: Index, live: Index | None, state: Path, restored: Restored) -> None:
    when = f"{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns() % 10**6:06}"
    if live is None:
        restored.files += _add_files(backup.path.parent, state)
        with backup.transaction() as connection:
            for table in _VIEWER_TABLES:
                connection.execute(f"DELETE FROM {table}")
        for path in state.glob(f"{INDEX_NAME}*"):  # a journal left behind would be played into the restored index
            path.rename(state / f"damaged-{when}-{path.name}")
        move_durably(backup.path, state / INDEX_NAME)
        return
    with live.transaction() as connection, backup.connection() as saved:
        # No submit can come between the copy that undoes this and the replacement.
        revisions = [
            {tuple(row) for row in one.execute("SELECT id, time FROM revisions")} for one in (connection, saved)
        ]
        restored.newer += len(revisions[0] - revisions[1])
        if any(connection.execute(f"SELECT 1 FROM {table}").fetchone() for table in ("revisions", "labs", "versions")):
            restored.undo.append(state / f"before-restore-{when}.zip")
            _write_undo(live, state, restored.undo[-1])
        restored.files += _add_files(backup.path.parent, state)
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        for table in {row[0] for row in connection.execute(query)} - set(_VIEWER_TABLES):
            connection.execute(f"DELETE FROM {table}")
            rows = saved.execute(f"SELECT * FROM {table}")
            connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows.description))})", rows)
        # A viewer that shows a revision which is gone can then submit it again.
        connection.execute("DELETE FROM bases WHERE revision NOT IN (SELECT id FROM revisions)")


def _write_undo(live: Index, state: Path, target: Path) -> None:
    """Back up the index and the weights. Masks and uploads stay where they are, as their names are never used twice."""
    with scratch_folder(state) as scratch:
        live.copy_to(scratch / INDEX_NAME)
        weights = {path.relative_to(state).as_posix(): path for path in state.glob("models/[!.]*/[!.]*")}
        write_archive({INDEX_NAME: scratch / INDEX_NAME, **weights}, target)


def _add_files(unpacked: Path, state: Path, keep: Container[str] = ()) -> int:
    """Move in the files that are missing or differ, but for those in `keep`. Returns how many."""
    count = 0
    for path in [path for pattern in ("masks/*/*", "models/*/*", "uploads/*") for path in unpacked.glob(pattern)]:
        name = path.relative_to(unpacked).as_posix()
        if name not in keep and not ((state / name).exists() and filecmp.cmp(path, state / name, shallow=False)):
            with replacing(state / name) as draft:
                path.replace(draft)
            count += 1
    return count
