"""Finding the series in DICOM files, from their headers alone."""

import struct
import warnings
import zlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.errors import BytesLengthException, InvalidDicomError

from ctlabel.imaging.formats import split_extension

_PIXEL_DATA = 0x7FE00010
_UNDEFINED_LENGTH = 0xFFFFFFFF
_CT_CLASSES = ("1.2.840.10008.5.1.4.1.1.2", "1.2.840.10008.5.1.4.1.1.2.1", "1.2.840.10008.5.1.4.1.1.2.2")
DAMAGE = (
    InvalidDicomError, BytesLengthException, OSError, EOFError, ValueError, TypeError, LookupError,
    AttributeError, NotImplementedError, struct.error, zlib.error,
)  # fmt: skip


@dataclass(frozen=True)
class Slice:
    path: Path
    frame: int
    instance_uid: str
    series_uid: str
    study_uid: str
    series_number: str
    description: str
    modality: str
    patient: str
    date: str
    acquisition: str
    size_ij: tuple[int, int]
    spacing_ij_mm: tuple[float, ...]
    position_lps_mm: tuple[float, ...]
    orientation: tuple[float, ...]
    complete: bool

    @property
    def height_mm(self) -> float:
        """Distance along the slice's normal."""
        return float(np.cross(self.orientation[:3], self.orientation[3:]) @ self.position_lps_mm)


@dataclass(frozen=True)
class Series:
    """One volume. `key` is the series UID, with `-acqN` where the series holds several phases."""

    key: str
    slices: tuple[Slice, ...]
    damaged: tuple[Path, ...]

    def __str__(self) -> str:
        first = self.slices[0]
        return f"{self.key} (number {first.series_number or '?'}, {first.description!r}, {len(self.slices)} slices)"


def find_series(files: Iterable[Path], *, min_slices: int = 2) -> tuple[list[Series], list[Path]]:
    """The volumes among `files`, and the DICOM files too damaged to say which series they belong to."""
    by_series: dict[str, dict[tuple[str, int], Slice]] = defaultdict(dict)
    damaged = []
    for path in sorted(files):
        try:
            slices = _read_slices(path)
        except DAMAGE:
            damaged.append(path)
            continue
        for one in slices:
            by_series[one.series_uid].setdefault((one.instance_uid, one.frame), one)  # a second copy adds nothing
    found = []
    for uid, unique in by_series.items():
        phases = _split_phases(_without_odd_views(list(unique.values())))
        for acquisition, slices in phases.items():
            folders = {one.path.parent for one in slices}
            found.append(
                Series(
                    f"{uid}-acq{acquisition}" if len(phases) > 1 else uid,
                    tuple(sorted(slices, key=lambda one: one.height_mm)),
                    tuple(path for path in damaged if path.parent in folders),
                )
            )
    return sorted(
        (series for series in found if len(series.slices) >= min_slices), key=lambda series: series.key
    ), damaged


def _read_slices(path: Path) -> list[Slice]:
    if path.name.startswith("._") or split_extension(path)[1]:
        return []
    with path.open("rb") as stream:
        start = stream.read(132)
    # Old archives store the bare data set, which begins with group 0008.
    if start[128:] != b"DICM" and not start.startswith((b"\x08\x00\x00\x00", b"\x08\x00\x05\x00", b"\x08\x00\x08\x00")):
        if path.suffix.lower() == ".dcm":
            raise InvalidDicomError(path)
        return []
    with warnings.catch_warnings(action="ignore"):
        return _slices_of(pydicom.dcmread(path, defer_size="4 KB", force=True), path)


def _slices_of(dataset: pydicom.Dataset, path: Path) -> list[Slice]:
    sop_class = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.SOPClassUID
    if _PIXEL_DATA not in dataset:
        if sop_class in _CT_CLASSES or not len(dataset):
            raise EOFError(path)
        return []
    if "LOCALIZER" in dataset.get("ImageType", ()) or dataset.get("Modality") in ("SEG", "RTDOSE"):
        return []
    frames = dataset.get("PerFrameFunctionalGroupsSequence") or [pydicom.Dataset()]
    shared = (dataset.get("SharedFunctionalGroupsSequence") or [pydicom.Dataset()])[0]

    def lookup(frame: pydicom.Dataset, group: str, keyword: str) -> Any:
        return (frame.get(group) or shared.get(group) or [dataset])[0].get(keyword)

    if not lookup(frames[0], "PlanePositionSequence", "ImagePositionPatient"):
        return []  # a dose report or a screen capture
    complete = _is_complete(dataset, path)
    return [
        Slice(
            path=path,
            frame=number,
            instance_uid=str(dataset.SOPInstanceUID),
            series_uid=str(dataset.SeriesInstanceUID),
            study_uid=str(dataset.get("StudyInstanceUID") or ""),
            series_number=str(dataset.get("SeriesNumber") or ""),
            description=str(dataset.get("SeriesDescription") or ""),
            modality=str(dataset.get("Modality") or "CT"),
            patient=str(dataset.get("PatientID") or "").strip(),
            date=str(dataset.get("SeriesDate") or dataset.get("StudyDate") or ""),
            acquisition=str(dataset.get("AcquisitionNumber") or 0),
            size_ij=(int(dataset.Columns), int(dataset.Rows)),
            spacing_ij_mm=_numbers(lookup(frame, "PixelMeasuresSequence", "PixelSpacing"), 2)[::-1],
            position_lps_mm=_numbers(lookup(frame, "PlanePositionSequence", "ImagePositionPatient"), 3),
            orientation=_numbers(lookup(frame, "PlaneOrientationSequence", "ImageOrientationPatient"), 6),
            complete=complete,
        )
        for number, frame in enumerate(frames)
    ]


def _numbers(values: Any, count: int) -> tuple[float, ...]:
    return tuple(float(values[index]) for index in range(count))


def _is_complete(dataset: pydicom.Dataset, path: Path) -> bool:
    """Decoders pad a cut-off file with zeros, so its length is checked here."""
    pixels = dataset._dict[pydicom.tag.Tag(_PIXEL_DATA)]  # the public accessors would load the pixels
    if not isinstance(pixels, pydicom.dataelem.RawDataElement) or pixels.length == _UNDEFINED_LENGTH:
        return True  # pydicom has already found the closing delimiter
    deflated = dataset.file_meta.get("TransferSyntaxUID") == pydicom.uid.DeflatedExplicitVRLittleEndian
    return deflated or pixels.value_tell + pixels.length <= path.stat().st_size


def _without_odd_views(slices: list[Slice]) -> list[Slice]:
    """Reformatted series often begin with one reference picture in another plane."""
    usual = np.median([one.orientation for one in slices], axis=0)
    aligned = [one for one in slices if np.abs(usual - one.orientation).max() < 0.5]
    return aligned if len(aligned) >= max(len(slices) - 2, 2) else slices


def _split_phases(slices: list[Slice]) -> dict[str, list[Slice]]:
    """Acquisitions that cover the same range are phases; ones that follow each other along the body are one scan."""
    by_acquisition: dict[str, list[Slice]] = defaultdict(list)
    for one in slices:
        by_acquisition[one.acquisition].append(one)
    heights = [[one.height_mm for one in group] for group in by_acquisition.values()]
    ranges = sorted((min(group), max(group)) for group in heights)
    overlap = any(later[0] < earlier[1] - 1e-3 for earlier, later in pairwise(ranges))
    return dict(by_acquisition) if overlap else {"": slices}
