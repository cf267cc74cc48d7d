"""Writing DICOM SEG."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import highdicom
import numpy as np
import pydicom
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid
from skimage.color import rgb2lab

from ctlabel import __version__
from ctlabel.catalog.colours import colours_of
from ctlabel.catalog.structures import BUILT_IN, BY_NAME, Colour
from ctlabel.errors import Refusal
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.volume import Volume

Algorithm = Literal["AUTOMATIC", "SEMIAUTOMATIC", "MANUAL"]
_ANATOMY = Code("91723000", "SCT", "Anatomical Structure")
_LESION = Code("49755003", "SCT", "Morphologically Abnormal Structure")
_TISSUE = Code("85756007", "SCT", "Tissue")
_ALGORITHM_FAMILY = Code("123110", "DCM", "Artificial Intelligence")
# They may be empty but not missing, and anonymisers often remove them.
_REQUIRED_IN_SOURCE = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID",
    "StudyDate", "StudyTime",
)  # fmt: skip


@dataclass(frozen=True)
class SegSegment:
    name: str
    mask: Mask
    algorithm: Algorithm
    algorithm_name: str = "ctlabel"
    is_own_lesion: bool = False


def make_seg(
    volume: Volume, segments: Sequence[SegSegment], description: str, *, identity: str | None = None
) -> pydicom.Dataset:
    """Segments may overlap. The same `identity` gives the same UIDs, so that sending it twice stores it once."""
    if volume.series is None:
        raise Refusal(
            f"{volume.name} is not a DICOM series, which a DICOM SEG must refer to; write .nii.gz or .seg.nrrd."
        )
    slices = volume.series.slices
    sources = [_source(path, volume) for path in dict.fromkeys(one.path for one in slices)]
    voxels = np.zeros((*volume.stored_grid.shape, len(segments)), np.uint8)
    for number, segment in enumerate(segments):
        volume.stored_grid.to_upright(voxels[..., number])[segment.mask.box] = segment.mask.voxels
    if len(sources) == 1:  # a multi-frame file, whose frames need not be in order of position
        voxels = voxels[np.argsort([one.frame for one in slices])]
    series_uid, instance_uid = (
        generate_uid(entropy_srcs=[identity, role] if identity else None) for role in ("series", "instance")
    )
    colours = colours_of(segment.name for segment in segments)
    seg = highdicom.seg.Segmentation(
        sources,
        voxels,
        highdicom.seg.SegmentationTypeValues.BINARY,
        [_description(number, segment, colours[segment.name]) for number, segment in enumerate(segments, 1)],
        series_instance_uid=series_uid,
        series_number=_series_number_after(sources[0]),
        sop_instance_uid=instance_uid,
        instance_number=1,
        manufacturer="ctlabel",
        manufacturer_model_name="ctlabel",
        software_versions=__version__,
        device_serial_number="0",
        content_label="CTLABEL",
        series_description=description[:64],
        omit_empty_frames=bool(voxels.any()),
    )
    seg.SpecificCharacterSet = "ISO_IR 192"
    return seg


def _series_number_after(source: pydicom.Dataset) -> int:
    """Viewers open the series with the lowest number, which must be the CT."""
    number = source.get("SeriesNumber")
    return min(max(900, number + 1), 2**31 - 1) if isinstance(number, int) else 900


def _source(path: Path, volume: Volume) -> pydicom.Dataset:
    source = pydicom.dcmread(path, stop_before_pixels=True, force=True)
    source.decode()
    for keyword in _REQUIRED_IN_SOURCE:
        if keyword not in source:
            setattr(source, keyword, "")
    if not source.get("FrameOfReferenceUID"):
        source.FrameOfReferenceUID = generate_uid(entropy_srcs=[source.SeriesInstanceUID])
    if "PixelSpacing" in source:  # readers stack the frames by this, and a slice's thickness may be another number
        source.SpacingBetweenSlices = f"{volume.stored_grid.spacing_mm[2]:.6f}"
        source.SliceThickness = source.get("SliceThickness") or source.SpacingBetweenSlices
    return source


def _description(number: int, segment: SegSegment, colour: Colour) -> highdicom.seg.SegmentDescription:
    known = BY_NAME.get(segment.name)
    category = _LESION if BUILT_IN.is_lesion(segment.name) or segment.is_own_lesion else _ANATOMY
    algorithm = highdicom.AlgorithmIdentificationSequence(segment.algorithm_name[:64], _ALGORITHM_FAMILY, __version__)
    description = highdicom.seg.SegmentDescription(
        number,
        segment.name.replace("\\", "/")[:64],
        category if known or segment.is_own_lesion else _TISSUE,
        Code(known.snomed[0], "SCT", known.snomed[1]) if known else _TISSUE,
        segment.algorithm,
        None if segment.algorithm == "MANUAL" else algorithm,
    )
    lightness, a, b = rgb2lab(np.array(colour) / 255)
    description.RecommendedDisplayCIELabValue = [
        round(lightness * 655.35),
        round((a + 128) * 257),
        round((b + 128) * 257),
    ]
    return description
