"""What a SEG or an RTSTRUCT copies from the scan that it refers to.

Real headers break the standard in many small ways. Only what is sound is copied, so that none of that can stop a label
from being written.
"""

import warnings
from contextlib import suppress

import pydicom
from pydicom.datadict import dictionary_VR
from pydicom.uid import generate_uid
from pydicom.valuerep import DA, TM

from ctlabel.errors import Refusal
from ctlabel.imaging.dicom_headers import Series
from ctlabel.imaging.volume import Volume

# They may be empty but not missing, and anonymisers often remove them.
_REQUIRED = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate",
    "StudyTime", "ReferringPhysicianName", "PositionReferenceIndicator",
)  # fmt: skip
_OPTIONAL = ("StudyDescription", "IssuerOfPatientID", "PatientIdentityRemoved", "DeidentificationMethod")


def series_of(volume: Volume, kind: str) -> Series:
    if volume.series is None:
        raise Refusal(f"{volume.name} is not a DICOM series, which {kind} must refer to; write .nii.gz or .seg.nrrd.")
    return volume.series


def header_of(series: Series) -> pydicom.Dataset:
    with warnings.catch_warnings(action="ignore"):
        return pydicom.dcmread(series.slices[0].path, stop_before_pixels=True, force=True)


def patient_and_study(header: pydicom.Dataset) -> pydicom.Dataset:
    """Return the patient, study and frame of reference of a slice's header."""
    shared = pydicom.Dataset()
    shared.SpecificCharacterSet = "ISO_IR 192"
    with warnings.catch_warnings(action="ignore"):
        for keyword in (*_REQUIRED, *(keyword for keyword in _OPTIONAL if keyword in header)):
            setattr(shared, keyword, _sound(keyword, header.get(keyword)))
        for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):
            setattr(shared, keyword, header.get(keyword) or generate_uid(entropy_srcs=[header.SeriesInstanceUID]))
    return shared


def series_number_after(series: Series) -> int:
    """Viewers open the series with the lowest number, which must be the CT."""
    number = series.slices[0].series_number
    return min(max(900, int(number) + 1), 2**31 - 1) if number.isdecimal() else 900


def new_uids(identity: str | None) -> tuple[str, str]:
    """Return a series and an instance UID. The same `identity` gives the same ones."""
    series, instance = (
        generate_uid(entropy_srcs=[identity, role] if identity else None) for role in ("series", "instance")
    )
    return series, instance


def _sound(keyword: str, value: object) -> str:
    """Return the value as text if the standard allows it, and else nothing."""
    text = "" if value is None or isinstance(value, pydicom.multival.MultiValue) else str(value).strip()
    if keyword == "PatientSex":
        return {"MALE": "M", "FEMALE": "F", "M": "M", "F": "F", "O": "O"}.get(text.upper(), "")
    if text and dictionary_VR(keyword) in ("DA", "TM"):
        plain = text.replace("-", "").replace(":", "")
        with suppress(ValueError):
            (DA if dictionary_VR(keyword) == "DA" else TM)(plain)
            return plain
        return ""
    return text
