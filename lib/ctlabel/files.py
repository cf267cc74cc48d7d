"""Writing files so that a kill or a power cut leaves the old content or the new, never a part."""

import errno
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ctlabel.errors import NotWritten


@contextmanager
def replacing(target: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a hidden path beside `target`, with the same extension, and move it there on success."""
    is_new_folder = not target.parent.is_dir()
    extension = ".nii.gz" if target.name.lower().endswith(".nii.gz") else target.suffix.lower()
    draft = target.with_name(f".{uuid.uuid4().hex}{extension}")
    with writing_to(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            if durable:
                _sync_file(draft)
            draft.replace(target)
            if durable:
                for folder in target.parents[: 3 if is_new_folder else 1]:
                    _sync_folder(folder)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def scratch_folder(parent: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield a hidden folder in `parent`, which is removed afterwards unless it was moved away."""
    folder = parent / f".{uuid.uuid4().hex}"
    with writing_to(parent):
        folder.mkdir(0o700 if private else 0o777, parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def writing_to(target: Path) -> Iterator[None]:
    """Turn the errors of a full or read-only disk into a message that names `target`."""
    try:
        yield
    except OSError as error:
        if is_full_disk(error):
            raise NotWritten(f"{target} cannot be written: the disk is full.") from error
        if error.errno in (errno.EACCES, errno.EROFS):
            raise NotWritten(f"{target} cannot be written: {os.strerror(error.errno).lower()}.") from error
        raise


def is_full_disk(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def move_durably(source: Path, target: Path) -> None:
    _sync_file(source)
    source.replace(target)
    _sync_folder(target.parent)


def checksum(path: Path) -> str:
    """Return the file's SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_text(target: Path, text: str) -> None:
    with replacing(target) as draft:
        draft.write_text(text, encoding="utf-8")


def trim_folder(folder: Path, *, max_bytes: int, keep: Path | None = None) -> None:
    """Delete the least recently used files of a cache folder until it fits."""
    entries = []
    for path in folder.rglob("[!.]*"):
        try:
            if path.is_file():
                entries.append((path.stat().st_mtime, path.stat().st_size, path))
        except FileNotFoundError:  # another process is trimming too
            continue
    total = sum(size for _, size, _ in entries)
    for _, size, path in sorted(entries):
        if total <= max_bytes:
            break
        if path != keep:
            path.unlink(missing_ok=True)
            total -= size


def _sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _sync_folder(folder: Path) -> None:
    if os.name == "nt":  # Windows cannot open a folder, and journals renames itself
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
