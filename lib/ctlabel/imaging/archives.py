"""DICOM series in zip archives, as a PACS or a browser hands them out."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from ctlabel.errors import Refusal, TooLarge
from ctlabel.files import writing_to

MAX_BYTES, MAX_FILES = 4_000_000_000, 50_000


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def unpacked(path: Path, limit: int | None = None) -> tempfile.TemporaryDirectory[str]:
    """Unpack the first `limit` DICOM files, or all, into a folder that lasts as long as the returned object."""
    folder = tempfile.TemporaryDirectory(prefix="ctlabel-")
    with _opened(path) as archive, writing_to(Path(folder.name)):
        members = [one for one in archive.infolist() if not one.is_dir() and "__MACOSX" not in one.filename]
        if len(members) > MAX_FILES or sum(one.file_size for one in members) > MAX_BYTES:
            raise TooLarge(f"{path.name} holds over 4 GB or 50,000 files; unpack the series that you need.")
        count = 0
        for member in members:
            name = PurePosixPath(member.filename.replace("\\", "/"))
            with archive.open(member) as source:
                start = source.read(132)
                if count != limit and (start[128:] == b"DICM" or name.suffix.lower() == ".dcm"):
                    # No name from the archive decides where a file goes.
                    with Path(folder.name, f"{count:05}-{''.join(filter(str.isalnum, name.stem))[:60]}.dcm").open(
                        "wb"
                    ) as file:
                        file.write(start)
                        shutil.copyfileobj(source, file)
                    count += 1
            if count == limit:
                break
    return folder


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise Refusal(f"{path.name} is truncated or corrupt, or has a password; unpack it yourself.") from error
