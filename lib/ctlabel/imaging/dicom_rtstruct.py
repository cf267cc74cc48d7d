"""Writing DICOM RTSTRUCT, for planning systems."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import numpy as np
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ImplicitVRLittleEndian, RTStructureSetStorage
from skimage.measure import find_contours

from ctlabel import __version__
from ctlabel.catalog.colours import colours_of
from ctlabel.imaging.dicom_headers import Slice
from ctlabel.imaging.dicom_seg import SegSegment
from ctlabel.imaging.dicom_sources import header_of, new_uids, patient_and_study, series_number_after, series_of
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.volume import Volume

# Just inside the voxels' edge, so that readers fill the same pixels whether or not they round the points.
EDGE_LEVEL = 0.51
_DETACHED_STUDY = "1.2.840.10008.3.1.2.3.1"


def make_rtstruct(
    volume: Volume, segments: Sequence[SegSegment], description: str, *, identity: str | None = None
) -> Dataset:
    """Outline each segment on the scan's own slices. A contour inside another is a hole."""
    series = series_of(volume, "an RTSTRUCT")
    header, now, colours = header_of(series), datetime.now(), colours_of(one.name for one in segments)
    rs = patient_and_study(header)

    def image(one: Slice) -> Dataset:
        frame = {"ReferencedFrameNumber": one.frame + 1} if "NumberOfFrames" in header else {}
        return _item(ReferencedSOPClassUID=header.SOPClassUID, ReferencedSOPInstanceUID=one.instance_uid, **frame)

    def contour(k: int, points: np.ndarray) -> Dataset:
        return _item(
            ContourImageSequence=[image(series.slices[k])],
            ContourGeometricType="CLOSED_PLANAR",
            NumberOfContourPoints=len(points),
            ContourData=[f"{mm:.4f}" for mm in points.ravel()],
        )

    rs.SeriesInstanceUID, rs.SOPInstanceUID = new_uids(identity and f"RTSTRUCT {identity}")
    rs.SOPClassUID, rs.Modality, rs.OperatorsName = RTStructureSetStorage, "RTSTRUCT", ""
    rs.SeriesNumber, rs.InstanceNumber = series_number_after(series), 1
    rs.Manufacturer = rs.ManufacturerModelName = rs.StructureSetLabel = "ctlabel"
    rs.SeriesDescription = rs.StructureSetName = description[:64]
    rs.StructureSetDate, rs.StructureSetTime = f"{now:%Y%m%d}", f"{now:%H%M%S}"
    rs.SoftwareVersions, rs.ApprovalStatus = __version__, "UNAPPROVED"
    scan = _item(SeriesInstanceUID=header.SeriesInstanceUID, ContourImageSequence=[*map(image, series.slices)])
    study = _item(
        ReferencedSOPClassUID=_DETACHED_STUDY,
        ReferencedSOPInstanceUID=rs.StudyInstanceUID,
        RTReferencedSeriesSequence=[scan],
    )
    rs.ReferencedFrameOfReferenceSequence = [
        _item(FrameOfReferenceUID=rs.FrameOfReferenceUID, RTReferencedStudySequence=[study])
    ]
    rs.StructureSetROISequence, rs.ROIContourSequence, rs.RTROIObservationsSequence = [], [], []
    for number, segment in enumerate(segments, 1):
        rs.StructureSetROISequence.append(
            _item(
                ROINumber=number,
                ReferencedFrameOfReferenceUID=rs.FrameOfReferenceUID,
                ROIName=segment.name.replace("\\", "/")[:64],
                ROIGenerationAlgorithm=segment.algorithm,
            )
        )
        drawn = _item(ReferencedROINumber=number, ROIDisplayColor=list(colours[segment.name]))
        if segment.mask:
            drawn.ContourSequence = [contour(*found) for found in _outlines(segment.mask, volume.stored_grid)]
        rs.ROIContourSequence.append(drawn)
        # Whether a lesion is a target is for a clinician to say.
        kind = "" if segment.is_lesion else "ORGAN"
        rs.RTROIObservationsSequence.append(
            _item(ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType=kind, ROIInterpreter="")
        )
    rs.file_meta = FileMetaDataset()
    # An explicit length could not hold a long contour.
    rs.file_meta.TransferSyntaxUID, rs.is_little_endian, rs.is_implicit_VR = ImplicitVRLittleEndian, True, True
    rs.file_meta.MediaStorageSOPClassUID, rs.file_meta.MediaStorageSOPInstanceUID = rs.SOPClassUID, rs.SOPInstanceUID
    return rs


def _outlines(mask: Mask, grid: Grid) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each contour's slice and its corners in LPS mm."""
    slices, rows, columns = grid.box_from_upright(mask.box)
    for k, plane in enumerate(grid.from_upright(mask.voxels), slices.start):
        for closed in find_contours(np.pad(plane, 1), EDGE_LEVEL):
            points = closed[:-1, ::-1] + (columns.start - 1, rows.start - 1)
            before, after = points - np.roll(points, 1, axis=0), np.roll(points, -1, axis=0) - points
            corners = points[np.abs(before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0]) > 1e-9]
            yield k, grid.slice_origin(k) + corners @ grid.steps_mm[:, :2].T


def _item(**values: object) -> Dataset:
    item = Dataset()
    for keyword, value in values.items():
        setattr(item, keyword, value)
    return item
