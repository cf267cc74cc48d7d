"""DICOM files as scanners and other tools write them."""

import copy

import numpy as np
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import EnhancedCTImageStorage, RTStructureSetStorage, generate_uid


def item(**values):
    one = Dataset()
    for keyword, value in values.items():
        setattr(one, keyword, value)
    return one


def another(one, **values):
    """A copy of a slice under a new UID."""
    one = copy.deepcopy(one)
    one.update(item(SOPInstanceUID=generate_uid(), **values))
    return one


def pixels_of(one):
    return np.frombuffer(one.PixelData, np.uint16).reshape(one.Rows, one.Columns)


def as_one_file(slices, **values):
    """An Enhanced CT file, in which every frame has its own position and rescale."""
    whole = another(slices[0], SOPClassUID=EnhancedCTImageStorage, NumberOfFrames=len(slices), **values)
    whole.PixelData = b"".join(one.PixelData for one in slices)
    whole.SharedFunctionalGroupsSequence = [
        item(
            PixelMeasuresSequence=[item(PixelSpacing=whole.PixelSpacing, SliceThickness=whole.SliceThickness)],
            PlaneOrientationSequence=[item(ImageOrientationPatient=whole.ImageOrientationPatient)],
        )
    ]
    whole.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=one.ImagePositionPatient)],
            PixelValueTransformationSequence=[
                item(RescaleSlope=one.RescaleSlope, RescaleIntercept=one.RescaleIntercept, RescaleType="HU")
            ],
        )
        for one in slices
    ]
    del whole.ImagePositionPatient, whole.ImageOrientationPatient, whole.PixelSpacing
    del whole.RescaleSlope, whole.RescaleIntercept
    return whole


def square(grid, k, low, high):
    """A contour around the pixels from `low` to `high`, both included."""
    a, b = low - 0.5, high + 0.5
    return grid.to_lps([(a, a, k), (b, a, k), (b, b, k), (a, b, k)])


def write_structure_set(path, series_uid, rois, algorithm="MANUAL"):
    """`rois` gives each name's contours."""
    rs = item(SOPClassUID=RTStructureSetStorage, SOPInstanceUID=generate_uid(), Modality="RTSTRUCT")
    study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=series_uid)])
    rs.ReferencedFrameOfReferenceSequence = [item(RTReferencedStudySequence=[study])]
    rs.StructureSetROISequence = [
        item(ROINumber=number, ROIName=name, ROIGenerationAlgorithm=algorithm) for number, name in enumerate(rois, 1)
    ]
    rs.ROIContourSequence = [
        item(
            ReferencedROINumber=number,
            ContourSequence=[
                item(ContourGeometricType="CLOSED_PLANAR", ContourData=points.round(3).ravel().tolist())
                for points in contours
            ],
        )
        for number, contours in enumerate(rois.values(), 1)
    ]
    rs.file_meta, rs.is_little_endian, rs.is_implicit_VR = FileMetaDataset(), True, True
    rs.save_as(path, write_like_original=False)
    return path
