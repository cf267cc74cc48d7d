"""Telling that files have changed without reading them."""

from collections.abc import Iterable
from pathlib import Path

from ctlabel.imaging.formats import split_extension


def file_stamp(path: Path) -> str:
    if split_extension(path)[1] in (".mhd", ".nhdr"):
        return stamp_of([path, *(path.with_suffix(suffix) for suffix in (".raw", ".zraw", ".RAW", ".raw.gz"))])
    return stamp_of([path])


def inode_of(path: Path) -> str | None:
    """Identify a file itself. Scans unpacked from one archive can have the same size and time, and so one stamp."""
    try:
        return str(path.stat().st_ino)
    except OSError:
        return None


def stamp_of(paths: Iterable[Path]) -> str:
    count = size = times = 0
    for path in paths:
        try:
            status = path.stat()
        except OSError:
            continue
        count, size, times = count + 1, size + status.st_size, times + status.st_mtime_ns
    return f"{count}-{size}-{times}"
