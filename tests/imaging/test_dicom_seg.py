import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import Dataset
from pydicom.uid import RTStructureSetStorage

from ctlabel.errors import Refusal
from ctlabel.imaging.dicom_ct import dicom_slices, write_slices
from ctlabel.imaging.dicom_labels import read_dicom_label
from ctlabel.imaging.dicom_seg import SegSegment, make_seg
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.volume import volume_from_image
from ctlabel.store.bases import Base
from ctlabel.store.site import Site
from tests.support.pacs import read_with_dcmqi
from tests.support.scans import ORIENTATIONS, SHAPE, block, chest, minus, reoriented, small_scan, write

MASKS = {
    "right_lung": block((1, 4), (2, 12), (1, 8)) | block((7, 10), (2, 9), (1, 8)),
    "lung_nodule": block((2, 3), (5, 8), (3, 6)),
    "瘢痕 <1>": block((8, 11), (1, 3), (12, 15)),
}


def series(folder, image=None, **how):
    slices = dicom_slices(volume_from_image(image or small_scan().image()), "Müller", **how)
    write_slices(slices, folder)
    return read_volume(folder), slices[0].SeriesInstanceUID


def saved_as(dataset, path):
    dataset.save_as(path, write_like_original=False)
    return path


def stored(folder, study):
    return {name: base.mask for name, base in Site(folder).saved(study).items()}


@settings(max_examples=10)
@given(st.sampled_from(ORIENTATIONS), st.booleans())
def test_overlapping_segments_read_back_in_dcmqi_and_here(tmp_path_factory, code, downwards):
    folder = tmp_path_factory.mktemp("seg")
    # 19 x 15 pixels: frames then end within a byte.
    volume, _ = series(folder / "ct", reoriented(small_scan().image()[:19, :15], code), numbered_downwards=downwards)
    path = saved_as(
        make_seg(volume, [SegSegment(name, mask, "MANUAL") for name, mask in MASKS.items()], "x"), folder / "seg.dcm"
    )
    voxels, attributes = read_with_dcmqi(path, volume.grid)
    assert {name: Mask.of(array) for name, array in voxels.items()} == MASKS
    assert read_dicom_label(path).segments(volume.stored_grid) == (MASKS, [])
    codes = (f"SegmentedPropertyType{part}CodeSequence" for part in ("", "Modifier"))
    assert [attributes["right_lung"][code]["CodeMeaning"] for code in codes] == ["Lung", "Right"]
    assert attributes["lung_nodule"]["recommendedDisplayRGBValue"] == pytest.approx([255, 214, 0], abs=3)


def test_an_anonymised_series_and_an_empty_label_can_be_written(tmp_path):
    slices = dicom_slices(small_scan(), "P")
    for one in slices:
        del one.PatientBirthDate, one.StudyID, one.SliceThickness, one.FrameOfReferenceUID
    write_slices(slices, tmp_path / "ct")
    seg = make_seg(read_volume(tmp_path / "ct"), [SegSegment("lung_nodule", EMPTY, "MANUAL")], "x")
    assert read_dicom_label(saved_as(seg, tmp_path / "seg.dcm")).segments(small_scan().grid)[0] == {
        "lung_nodule": EMPTY
    }


def test_a_seg_from_dcmqi_is_imported_but_not_its_automatic_segment(ctlabel_command, tmp_path):
    volume, uid = series(tmp_path / "studies", numbered_downwards=True)
    code = {"CodeValue": "78961009", "CodingSchemeDesignator": "SCT", "CodeMeaning": "Spleen"}
    common = {
        "SegmentedPropertyCategoryCodeSequence": code,
        "SegmentedPropertyTypeCodeSequence": code,
        "SegmentAlgorithmName": "x",
    }
    described = [
        {"labelID": 1, "SegmentLabel": "Right Lung", "SegmentAlgorithmType": "SEMIAUTOMATIC", **common},
        {"labelID": 2, "SegmentLabel": "Heart", "SegmentAlgorithmType": "AUTOMATIC", **common},
    ]
    (tmp_path / "meta.json").write_text(
        json.dumps({"SeriesNumber": "5", "InstanceNumber": "1", "segmentAttributes": [described]})
    )
    labels = MASKS["right_lung"].full(SHAPE) + 2 * MASKS["瘢痕 <1>"].full(SHAPE).astype(np.int16)
    arguments = [
        "--inputImageList",
        write(volume.grid.image(labels), tmp_path / "in.nrrd"),
        "--inputMetadata",
        tmp_path / "meta.json",
    ]
    arguments += ["--inputDICOMDirectory", tmp_path / "studies", "--outputDICOM", tmp_path / "theirs.dcm"]
    subprocess.run([Path(sys.executable).with_name("itkimage2segimage"), *arguments], check=True, capture_output=True)
    status, text = ctlabel_command("import", tmp_path / "theirs.dcm", "--studies", tmp_path / "studies")
    assert (status, "left out as a machine's: Heart" in text) == (0, True), text
    assert stored(tmp_path / "studies", uid) == {"right_lung": MASKS["right_lung"]}


def test_predict_writes_a_seg_that_is_never_taken_for_a_label(ctlabel_command, tmp_path):
    volume, _ = series(tmp_path / "studies", chest().volume.image())
    assert ctlabel_command("predict", "lung", tmp_path / "studies", "-o", tmp_path / "out.dcm")[0] == 0
    voxels, attributes = read_with_dcmqi(tmp_path / "out.dcm", volume.grid)
    assert voxels["left_lung"][chest().truth["left_lung"]].mean() > 0.97
    assert attributes["left_lung"]["SegmentAlgorithmType"] == "AUTOMATIC"
    assert json.loads((tmp_path / "out.json").read_text(encoding="utf-8"))["model"] == "lung"
    status, text = ctlabel_command("import", tmp_path / "out.dcm", "--studies", tmp_path / "studies")
    assert (status, "drawn by a machine" in text) == (1, True)
    status, text = ctlabel_command("predict", "lung", write(volume, tmp_path / "ct.nrrd"), "-o", tmp_path / "no.dcm")
    assert (status, "not a DICOM series" in text, list(tmp_path.glob("no.*"))) == (1, True, [])


def test_an_exported_seg_says_how_each_segment_was_made(ctlabel_command, tmp_path):
    _, uid = series(tmp_path / "studies")
    site = Site(tmp_path / "studies")
    volume, bases = (
        site.studies.volume(uid),
        {"right_lung": MASKS["right_lung"], "lung_nodule": block((2, 4), (5, 8), (3, 6))},
    )
    site.openings.add_bases("ann", uid, volume, {name: Base(mask, "model", "a model") for name, mask in bases.items()})
    site.submit(uid, volume, {**MASKS, "lung_nodule": block((2, 3), (5, 7), (3, 6))}, client="ann", author="ann")
    site.submit(uid, volume, MASKS, client="ann", author="ann")
    assert ctlabel_command("export", tmp_path / "out", "--format", "seg", "--studies", site.folder)[0] == 0
    segments = pydicom.dcmread(tmp_path / "out" / f"{uid}.dcm").SegmentSequence
    assert [segment.SegmentAlgorithmType for segment in segments] == ["AUTOMATIC", "SEMIAUTOMATIC", "MANUAL"]


def test_a_seg_of_another_series_or_a_truncated_one_is_refused(tmp_path):
    volume, _ = series(tmp_path / "ct")
    path = saved_as(make_seg(volume, [SegSegment("heart", MASKS["right_lung"], "MANUAL")], "x"), tmp_path / "seg.dcm")
    with pytest.raises(Refusal, match="another s"):
        read_dicom_label(path).segments(chest().volume.grid)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(Refusal, match=r"seg\.dcm is truncated"):
        read_dicom_label(path).segments(volume.stored_grid)


def test_an_rtstruct_with_a_hole_is_imported(ctlabel_command, tmp_path):
    volume, uid = series(tmp_path / "studies", reoriented(small_scan().image(), "RAI"))

    def item(**elements):
        dataset = Dataset()
        dataset.update(elements)
        return dataset

    def rectangle(k, top, bottom, left, right):
        corners = np.array([(left, top, k), (right, top, k), (right, bottom, k), (left, bottom, k)]) - (0.5, 0.5, 0)
        return item(
            ContourGeometricType="CLOSED_PLANAR", ContourData=volume.grid.to_lps(corners).round(3).ravel().tolist()
        )

    referenced = item(RTReferencedStudySequence=[item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=uid)])])
    outlines = [rectangle(3, 2, 12, 1, 8), rectangle(4, 2, 12, 1, 8), rectangle(4, 5, 8, 3, 6)]
    rtstruct = item(
        SOPClassUID=RTStructureSetStorage,
        SOPInstanceUID="1.2.3",
        Modality="RTSTRUCT",
        ReferencedFrameOfReferenceSequence=[referenced],
        StructureSetROISequence=[item(ROINumber=4, ROIName="Lung_R"), item(ROINumber=5, ROIName="Isocentre")],
        ROIContourSequence=[
            item(ReferencedROINumber=4, ContourSequence=outlines),
            item(ReferencedROINumber=5, ContourSequence=[item(ContourGeometricType="POINT", ContourData=[0, 0, 0])]),
        ],
    )
    rtstruct.is_little_endian = rtstruct.is_implicit_VR = True
    status, text = ctlabel_command("import", saved_as(rtstruct, tmp_path / "RS.dcm"), "--studies", tmp_path / "studies")
    assert status == 0, text
    assert stored(tmp_path / "studies", uid) == {
        "right_lung": minus(block((3, 5), (2, 12), (1, 8)), block((4, 5), (5, 8), (3, 6)))
    }
