"""Decoding the pixels of DICOM files."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from ctlabel.errors import Refusal
from ctlabel.imaging.dicom_headers import Slice
from ctlabel.imaging.hounsfield import AIR_HU, MAX_HU

WRAPPED_FROM = 0xF000  # unsigned values from here up are negative padding, and no tissue or metal


def read_frames(path: Path, name: str) -> np.ndarray:
    """Return [frame, row, column]. GDCM has rescaled every frame as the file's first."""
    reader = sitk.ImageFileReader()
    reader.SetImageIO("GDCMImageIO")
    reader.SetFileName(str(path))
    try:
        return sitk.GetArrayFromImage(reader.Execute())
    except RuntimeError as error:
        raise Refusal(f"{name}: the pixels of {path.name} are corrupt or cannot be decoded.") from error


def hounsfield_units_of(one: Slice, frame: np.ndarray) -> np.ndarray:
    """Give a frame of `read_frames` its own rescale, and turn padding that would read as metal into air."""
    (slope, intercept), (first_slope, first_intercept) = one.rescale, one.first_rescale
    values = (
        frame if one.rescale == one.first_rescale else (frame - first_intercept) * (slope / first_slope) + intercept
    )
    if values.max() >= MAX_HU:
        stored = np.rint((values - intercept) / slope)
        padding = (stored >= WRAPPED_FROM) & (slope >= 1)
        if one.padding:
            padding |= (stored >= min(one.padding)) & (stored <= max(one.padding)) & (values >= MAX_HU)
        values = np.where(padding, AIR_HU, values)
    return np.clip(np.rint(values) if values.dtype.kind == "f" else values, -32768, 32767)
