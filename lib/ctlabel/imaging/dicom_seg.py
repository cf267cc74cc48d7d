"""Writing DICOM SEG."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import highdicom
import numpy as np
import pydicom
from highdicom.sr import CodedConcept
from pydicom.sr.coding import Code
from pydicom.uid import CTImageStorage
from pydicom.valuerep import DSfloat
from skimage.color import rgb2lab

from ctlabel import __version__
from ctlabel.catalog.colours import colours_of
from ctlabel.catalog.structures import BY_NAME, Colour, Structure
from ctlabel.imaging.dicom_headers import Series, Slice
from ctlabel.imaging.dicom_sources import header_of, new_uids, patient_and_study, series_number_after, series_of
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.volume import Volume

Algorithm = Literal["AUTOMATIC", "SEMIAUTOMATIC", "MANUAL"]
_ANATOMY = Code("91723000", "SCT", "Anatomical Structure")
_LESION = Code("49755003", "SCT", "Morphologically Abnormal Structure")
_TISSUE = Code("85756007", "SCT", "Tissue")
_ALGORITHM_FAMILY = Code("123110", "DCM", "Artificial Intelligence")
_CATEGORIES = {"anatomy": _ANATOMY, "abnormal": _LESION, "tissue": _TISSUE}
_MASS = Code("4147007", "SCT", "Mass")
_LOSSY = ("LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod")


@dataclass(frozen=True)
class SegSegment:
    name: str
    mask: Mask
    algorithm: Algorithm
    algorithm_name: str = "ctlabel"
    is_lesion: bool = False


def make_seg(
    volume: Volume, segments: Sequence[SegSegment], description: str, *, identity: str | None = None
) -> pydicom.Dataset:
    """Segments may overlap. The same `identity` gives the same UIDs, so that sending it twice stores it once."""
    series = series_of(volume, "a DICOM SEG")
    header = header_of(series)
    sources = _stand_ins(volume, series, header)
    voxels = np.zeros((*volume.stored_grid.shape, len(segments)), np.uint8)
    for number, segment in enumerate(segments):
        volume.stored_grid.to_upright(voxels[..., number])[segment.mask.box] = segment.mask.voxels
    series_uid, instance_uid = new_uids(identity)
    colours = colours_of(segment.name for segment in segments)
    seg = highdicom.seg.Segmentation(
        sources,
        voxels,
        highdicom.seg.SegmentationTypeValues.BINARY,
        [_description(number, segment, colours[segment.name]) for number, segment in enumerate(segments, 1)],
        series_instance_uid=series_uid,
        series_number=series_number_after(series),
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
    if header.get("LossyImageCompression") == "01":
        seg.update({keyword: header[keyword].value for keyword in _LOSSY if header.get(keyword)})
    _refer_to_real_slices(seg, series, header)
    return seg


def _stand_ins(volume: Volume, series: Series, header: pydicom.Dataset) -> list[pydicom.Dataset]:
    """Describe each slice as a sound single-frame image, whose UID is its number. highdicom accepts nothing less."""
    shared, grid, sources = patient_and_study(header), volume.stored_grid, []
    for number, one in enumerate(series.slices):
        source = pydicom.Dataset()
        source.update(shared)
        source.SOPClassUID, source.SOPInstanceUID, source.SeriesInstanceUID = (
            CTImageStorage,
            f"1.{number}",
            one.series_uid,
        )
        source.Columns, source.Rows = one.size_ij
        source.ImagePositionPatient = [_decimal(mm) for mm in one.position_lps_mm]
        source.ImageOrientationPatient = [_decimal(cosine) for cosine in series.slices[0].orientation]
        source.PixelSpacing = [_decimal(mm) for mm in grid.spacing_mm[1::-1]]
        # Readers stack the frames by the spacing, and a slice's thickness may be another number.
        source.SpacingBetweenSlices = source.SliceThickness = _decimal(volume.straight.stored_grid.spacing_mm[2])
        sources.append(source)
    return sources


def _decimal(number: float) -> DSfloat:
    return DSfloat(round(number, 8), auto_format=True)


def _refer_to_real_slices(seg: pydicom.Dataset, series: Series, header: pydicom.Dataset) -> None:
    def refer(item: pydicom.Dataset) -> Slice:
        one = series.slices[int(item.ReferencedSOPInstanceUID.removeprefix("1."))]
        item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = header.SOPClassUID, one.instance_uid
        return one

    for frame in seg.PerFrameFunctionalGroupsSequence:
        for item in (item for derived in frame.DerivationImageSequence for item in derived.SourceImageSequence):
            one = refer(item)
            if "NumberOfFrames" in header:
                item.ReferencedFrameNumber = one.frame + 1
    listed = seg.ReferencedSeriesSequence[0]
    listed.ReferencedInstanceSequence = list(
        {refer(i).instance_uid: i for i in listed.ReferencedInstanceSequence}.values()
    )
    seg.SourceImageSequence = copy.deepcopy(listed.ReferencedInstanceSequence)


def categorised(name: str, is_lesion: bool) -> tuple[Code, Code]:
    """Return a structure's category and type, from the standard's lists for segments (CID 7150 and 7151)."""
    if known := BY_NAME.get(name):
        return _CATEGORIES[known.category], _code(known.snomed)
    return (_LESION, _MASS) if is_lesion else (_TISSUE, _TISSUE)


def _code(snomed: Sequence[str]) -> Code:
    return Code(snomed[0], "SCT", snomed[1])


def _description(number: int, segment: SegSegment, colour: Colour) -> highdicom.seg.SegmentDescription:
    known = BY_NAME.get(segment.name, Structure(segment.name))
    algorithm = highdicom.AlgorithmIdentificationSequence(segment.algorithm_name[:64], _ALGORITHM_FAMILY, __version__)
    description = highdicom.seg.SegmentDescription(
        number,
        segment.name.replace("\\", "/")[:64],
        *categorised(segment.name, segment.is_lesion),
        segment.algorithm,
        None if segment.algorithm == "MANUAL" else algorithm,
        anatomic_regions=[_code(known.snomed_region)] if known.snomed_region else None,
    )
    if known.snomed_side:
        side = CodedConcept.from_code(_code(known.snomed_side))
        description.SegmentedPropertyTypeCodeSequence[0].SegmentedPropertyTypeModifierCodeSequence = [side]
    lightness, a, b = rgb2lab(np.array(colour) / 255)
    description.RecommendedDisplayCIELabValue = [
        round(lightness * 655.35),
        round((a + 128) * 257),
        round((b + 128) * 257),
    ]
    return description
