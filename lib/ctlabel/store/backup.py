"""Writing everything that cannot be worked out again into one ZIP file, while the server goes on."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ctlabel.errors import Damaged, NotWritten, Refusal
from ctlabel.files import replacing, scratch_folder
from ctlabel.store.checking import check_files, states_in
from ctlabel.store.index import INDEX_NAME, Index
from ctlabel.store.patients import TABLE_NAME
from ctlabel.store.site import Site

COMMENT = b"ctlabel backup"


@dataclass(frozen=True)
class Backup:
    """`left_out` names the stored files that were damaged."""

    revisions: int
    files: int
    left_out: list[str]


def back_up(site: Site, target: Path) -> Backup:
    """Write a backup of one moment.

    The index is copied first. Every file that it names was written before that, and no such file ever changes.
    """
    if target.exists() and not is_backup(target):
        raise Refusal(f"{target} exists and is not a ctlabel backup; choose another name.")
    members: dict[str, Path] = {}
    revisions, left_out = 0, []
    with ExitStack() as stack:
        for state in states_in(site.state):
            scratch = stack.enter_context(scratch_folder(target.parent, private=True))
            Index(state).copy_to(scratch / INDEX_NAME)
            snapshot = Index(scratch)
            findings = check_files(snapshot, state)
            own = {INDEX_NAME: snapshot.path, **findings.intact, **dict(_unindexed(site, state))}
            members |= {(state.relative_to(site.state) / name).as_posix(): path for name, path in own.items()}
            revisions += snapshot.rows("SELECT COUNT(*) FROM revisions")[0][0]
            left_out += findings.problems if findings.lost else []
        if left_out and target.exists():
            raise Damaged(f"{left_out[0]} {target} may hold the only sound copy, so it was not replaced.")
        write_archive(members, target)
    return Backup(revisions, len(members), left_out)


def write_archive(members: Mapping[str, Path], target: Path) -> None:
    """Write the files, by their names in the archive, and read them back. Only the owner may read the archive."""
    with replacing(target) as draft:
        draft.touch(0o600)
        with zipfile.ZipFile(draft, "w", strict_timestamps=False) as archive:
            archive.comment = COMMENT
            for name, path in members.items():  # all but the index are compressed already
                archive.write(path, name, zipfile.ZIP_DEFLATED if name.endswith(INDEX_NAME) else zipfile.ZIP_STORED)
        with zipfile.ZipFile(draft) as archive:
            if archive.testzip():
                raise NotWritten(f"{target} did not read back as it was written; check the disk.")


def is_backup(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment == COMMENT and INDEX_NAME in archive.namelist()
    except (zipfile.BadZipFile, IsADirectoryError):
        return False


def _unindexed(site: Site, state: Path) -> Iterator[tuple[str, Path]]:
    yield from ((f"uploads/{path.name}", path) for path in sorted(state.glob("uploads/[!.]*")))
    if (table := (site.folder if state == site.state else state) / TABLE_NAME).exists():
        yield TABLE_NAME, table
