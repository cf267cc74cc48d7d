"""One way in for every scan."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ctlabel import memory
from ctlabel.errors import NotFound, Refusal
from ctlabel.imaging.archives import is_archive, unpacked
from ctlabel.imaging.dicom_headers import Series
from ctlabel.imaging.dicom_series import read_series
from ctlabel.imaging.dicom_sorting import find_series, with_passes
from ctlabel.imaging.formats import IMAGE_EXTENSIONS, split_extension
from ctlabel.imaging.image_files import read_header, read_voxels
from ctlabel.imaging.volume import Volume, check_shape, volume_from_array


def read_volume(path: Path, *, series: str | None = None, name: str | None = None) -> Volume:
    """Read an image file, a DICOM folder or zip archive, or the series that one DICOM file belongs to."""
    name = name or path.name or str(path)
    if not path.exists():
        raise NotFound(f"{path} does not exist.")
    if path.is_dir() or not split_extension(path)[1]:
        return read_series(choose_series(path, series), name)
    header = read_header(path, name)
    check_shape(header.size, header.components, name)
    memory.claim(header.values)
    return replace(volume_from_array(read_voxels(path, header, name)[..., 0], header.grid, name), path=path)


def choose_series(path: Path, which: str | None = None) -> Series:
    """`which` is a series' key, UID, series number or description, or the ending of a phase's key."""
    if path.is_dir():
        found, damaged = find_series(visible_files(path))
    elif is_archive(path):
        folder = unpacked(path)
        found, damaged = find_series(Path(folder.name).iterdir())
        found = [replace(series, source=folder) for series in found]
    else:
        found, damaged = find_series(file for file in path.parent.iterdir() if file.is_file())
        found = [series for series in found if any(one.path.name == path.name for one in series.slices)]
        damaged = [file for file in damaged if file.name == path.name]
    if not found and damaged:
        raise Refusal(f"{path}: {damaged[0].name} is truncated or corrupt; copy it again.")
    if not found:
        raise Refusal(f"{path} holds no DICOM series of two or more slices, and is not {', '.join(IMAGE_EXTENSIONS)}.")
    if which is None:
        scans = [series for series in found if series.slices[0].modality == "CT"] or found
        chosen = [series for series in scans if not series.slices[0].is_capture] or scans
    elif which in with_passes(found):
        chosen = [with_passes(found)[which]]
    else:
        chosen = [series for series in found if which.casefold() in _names(series)]
    if len(chosen) != 1:
        problem = f"holds {len(found)} series" if which is None else f"has {len(chosen)} series that match {which!r}"
        raise Refusal(f"{path} {problem}; choose one with --series:\n" + "\n".join(f"  {series}" for series in found))
    return chosen[0]


def visible_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (path for name in names if not name.startswith(".") and (path := Path(parent, name)).is_file())


def _names(series: Series) -> set[str]:
    first = series.slices[0]
    return {
        name.casefold()
        for name in (
            series.key,
            series.key.partition("-")[2] or series.key,
            first.series_uid,
            first.series_number,
            first.description,
        )
    }
