"""What the header of a DICOM file says of its slices."""

import struct
import warnings
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.uid import UID_dictionary

from ctlabel.imaging.formats import split_extension

# pydicom 2 cannot save a file in a transfer syntax that it does not know. GDCM decodes them.
for _number in (201, 202, 203):
    UID_dictionary.setdefault(f"1.2.840.10008.1.2.4.{_number}", ("HTJ2K", "Transfer Syntax", "", "", f"HTJ2K{_number}"))

SAME_PLACE_MM = 1e-3
# What can tell the phases of one series apart, the likeliest first: a word for a phase's name, and where to look.
PHASE_TAGS = (
    ("acq", "", "AcquisitionNumber"),
    ("phase", "CardiacSynchronizationSequence", "NominalPercentageOfCardiacPhase"),
    ("ms", "CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"),
    ("ms", "", "TriggerTime"),
    ("breath", "RespiratorySynchronizationSequence", "NominalPercentageOfRespiratoryPhase"),
    ("time", "", "TemporalPositionIdentifier"),
    ("time", "FrameContentSequence", "TemporalPositionIndex"),
    ("stack", "FrameContentSequence", "StackID"),
    ("kernel", "CTReconstructionSequence", "ConvolutionKernel"),
    ("kv", "CTXRayDetailsSequence", "KVP"),
    ("", "", "ScanOptions"),
    ("", "", "ImageComments"),
    ("", "", "SeriesDescription"),
)
_SECONDARY_CAPTURE = "1.2.840.10008.5.1.4.1.1.7"
_PIXEL_DATA = 0x7FE00010
_UNDEFINED_LENGTH = 0xFFFFFFFF
_CT_CLASSES = ("1.2.840.10008.5.1.4.1.1.2", "1.2.840.10008.5.1.4.1.1.2.1", "1.2.840.10008.5.1.4.1.1.2.2")
DAMAGE = (
    InvalidDicomError, BytesLengthException, OSError, EOFError, ValueError, TypeError, LookupError,
    AttributeError, NotImplementedError, struct.error, zlib.error,
)  # fmt: skip


@dataclass(frozen=True)
class Slice:
    """`rescale` is slope and intercept. `phase` has a value for each of `PHASE_TAGS`."""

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
    phase: tuple[str, ...]
    instance_number: int
    is_capture: bool
    rescale: tuple[float, float]
    first_rescale: tuple[float, float]
    padding: tuple[int, ...]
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
    """One volume. `key` is the series UID, with an ending such as `-acq2` where the series holds several phases.

    `passes` are the overlapping stretches that it was joined from, if any. `source` keeps unpacked files on disk.
    """

    key: str
    slices: tuple[Slice, ...]
    damaged: tuple[Path, ...]
    passes: tuple["Series", ...] = ()
    source: object = None

    def __str__(self) -> str:
        first = self.slices[0]
        return f"{self.key} (number {first.series_number or '?'}, {first.description!r}, {len(self.slices)} slices)"


def read_slices(path: Path) -> list[Slice]:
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
        item = (group and (frame.get(group) or shared.get(group))) or [dataset]
        return item[0].get(keyword, dataset.get(keyword))

    def rescale(frame: pydicom.Dataset) -> tuple[float, float]:
        slope, intercept = (
            lookup(frame, "PixelValueTransformationSequence", f"Rescale{n}") for n in ("Slope", "Intercept")
        )
        return float(slope or 1), float(intercept or 0)

    if not lookup(frames[0], "PlanePositionSequence", "ImagePositionPatient"):
        return []  # a dose report or a screen capture
    complete = _is_complete(dataset, path)
    padding = [dataset.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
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
            phase=tuple(str(lookup(frame, group, keyword) or 0) for _, group, keyword in PHASE_TAGS),
            instance_number=int(dataset.get("InstanceNumber") or 0),
            is_capture=sop_class.startswith(_SECONDARY_CAPTURE),
            rescale=rescale(frame),
            first_rescale=rescale(frames[0]),
            padding=tuple(value % 65536 for value in padding if isinstance(value, int)),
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
