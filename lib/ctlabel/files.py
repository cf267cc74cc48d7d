"""Writing files so that a kill or a power cut leaves the old content or the new, never a part."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(target: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a hidden path beside `target`, with the same extension, and move it there on success."""
    is_new_folder = not target.parent.is_dir()
    target.parent.mkdir(parents=True, exist_ok=True)
    extension = ".nii.gz" if target.name.lower().endswith(".nii.gz") else target.suffix.lower()
    draft = target.with_name(f".{uuid.uuid4().hex}{extension}")
    try:
        yield draft
        if durable:
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
        draft.replace(target)
        if durable:
            for folder in target.parents[: 3 if is_new_folder else 1]:
                _sync_folder(folder)
    finally:
        draft.unlink(missing_ok=True)


def move_durably(source: Path, target: Path) -> None:
    source.replace(target)
    _sync_folder(target.parent)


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


def _sync_folder(folder: Path) -> None:
    if os.name == "nt":  # Windows cannot open a folder, and journals renames itself
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
