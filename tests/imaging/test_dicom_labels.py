"""RTSTRUCT both ways, and SEG on headers and from tools that are less than tidy."""

import importlib.util

import highdicom
import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.sr._concepts_dict import concepts
from pydicom.uid import JPEGLSLossless, generate_uid

from ctlabel.catalog.structures import BY_NAME
from ctlabel.imaging.dicom_ct import dicom_slices, write_slices
from ctlabel.imaging.dicom_labels import read_dicom_label
from ctlabel.imaging.dicom_rtstruct import make_rtstruct
from ctlabel.imaging.dicom_seg import SegSegment, categorised, make_seg
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.volume import Volume, volume_from_image
from ctlabel.store.site import Site
from tests.support.dicom import another, as_one_file, item, square, write_structure_set
from tests.support.needs import require
from tests.support.scans import ORIENTATIONS, SHAPE, block, reoriented, small_scan

SCAN, HEART = small_scan(), block((2, 5), (3, 10), (3, 10))
GRID = SCAN.grid


def written(label, path):
    label.save_as(path, write_like_original=False)
    return path


@pytest.fixture
def uid(tmp_path):
    slices = dicom_slices(SCAN, "P1", description="Thorax")
    write_slices(slices, tmp_path / "studies" / "ct")
    return slices[0].SeriesInstanceUID


def stored(tmp_path, uid):
    return {name: base.mask for name, base in Site(tmp_path / "studies").saved(uid).items()}


@settings(max_examples=12)
@given(st.sampled_from(ORIENTATIONS), st.integers(0, 10**6))
def test_any_mask_survives_an_rtstruct(tmp_path_factory, code, seed):
    folder, mask = tmp_path_factory.mktemp("rs"), Mask.of(np.random.default_rng(seed).random(SHAPE) < 0.6)
    write_slices(dicom_slices(volume_from_image(reoriented(SCAN.image(), code)), "P"), folder / "ct")
    volume = read_volume(folder / "ct")
    path = written(make_rtstruct(volume, [SegSegment("heart", mask, "MANUAL")], "x"), folder / "rs.dcm")
    assert read_dicom_label(path).segments(volume.stored_grid) == ({"heart": mask}, [])


def test_an_exported_rtstruct_with_a_hole_and_an_island_reads_back_in_rt_utils(tmp_path, ctlabel_command):
    require(importlib.util.find_spec("rt_utils"), "rt-utils")
    from rt_utils import RTStructBuilder

    scan = Volume(SCAN.hu[..., :16], Grid((16, 16, 12), (0.8, 0.8, 2.5), (-40, 12, 100)))  # it needs square slices
    write_slices(dicom_slices(scan, "P1"), tmp_path / "studies")
    ring = block((2, 5), (1, 14), (2, 15)) - block((2, 5), (3, 12), (4, 13))
    masks = {"liver": ring | block((3, 4), (6, 9), (7, 10)) | block((8, 9), (0, 2), (13, 16)), "lymph_node": HEART}
    site = Site(tmp_path / "studies")
    site.import_segments(site.study_named("P1"), masks, author="Ann", source="x", form="exact")
    assert ctlabel_command("export", "--format", "rtstruct", "-s", site.folder, "-o", tmp_path / "out")[0] == 0
    theirs = RTStructBuilder.create_from(str(site.folder), str(next((tmp_path / "out").glob("*.dcm"))))
    read = {name: theirs.get_roi_mask_by_name(name).transpose(2, 0, 1) for name in theirs.get_roi_names()}
    assert {name: Mask.of(voxels) for name, voxels in read.items()} == masks


def test_contours_that_repeat_or_cross_add_up_and_nested_ones_are_holes(tmp_path, uid):
    again = np.roll(square(GRID, 2, 3, 9), 1, axis=0)[::-1]
    contours = [square(GRID, 2, 3, 9), again, square(GRID, 3, 3, 7), square(GRID, 3, 6, 9)]
    contours += [square(GRID, 4, 1, 11), square(GRID, 4, 3, 9), square(GRID, 4, 3, 9), square(GRID, 4, 5, 6)]
    label = read_dicom_label(write_structure_set(tmp_path / "rs.dcm", uid, {"heart": contours}))
    crossing = block((3, 4), (3, 8), (3, 8)) | block((3, 4), (6, 10), (6, 10))
    nested = block((4, 5), (1, 12), (1, 12)) - block((4, 5), (3, 10), (3, 10)) | block((4, 5), (5, 7), (5, 7))
    assert label.segments(GRID)[0] == {"heart": block((2, 3), (3, 10), (3, 10)) | crossing | nested}


def test_rois_are_chosen_and_renamed_and_a_couch_past_the_scan_harms_nothing(tmp_path, uid, ctlabel_command):
    rois = {
        "Herz": [square(GRID, k, 3, 9) for k in (2, 3, 4)],
        "Couch": [square(GRID, k, 14, 15) for k in range(-2, 14)],
        "Iso": [square(GRID, 5.5, 1, 2)],
    }
    path, studies = write_structure_set(tmp_path / "rs.dcm", uid, rois, "AUTOMATIC"), ("-s", tmp_path / "studies")
    status, text = ctlabel_command("import", path, *studies)
    assert (status, "--accept-automatic" in text, "P1, 2000-01-01, Thorax" in text) == (1, True, True)
    assert (
        ctlabel_command("import", path, *studies, "--accept-automatic", "--only", "herz", "--rename", "Herz=heart")[0]
        == 0
    )
    assert stored(tmp_path, uid) == {"heart": HEART}
    status, text = ctlabel_command("import", path, *studies, "--accept-automatic", "--rename", "Herz=heart")
    assert (status, "4 contour(s) of Couch" in text, "slices: Iso" in text) == (0, True, True), text
    assert stored(tmp_path, uid)["Couch"] == block((0, 12), (14, 16), (14, 16))
    status, text = ctlabel_command("import", path, *studies, "--accept-automatic", "--only", "Lung")
    assert (status, "they have Couch, Herz, Iso" in text) == (1, True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("make", [make_seg, make_rtstruct])
@pytest.mark.parametrize(
    "odd",
    [
        {"PatientSex": "U"},
        {"PatientSex": "male", "PatientBirthDate": "00000000"},
        {"PatientBirthDate": "1950-02-03", "StudyTime": "9999", "StudyDate": "anonymised"},
        {"LossyImageCompression": "01"},
        {"PatientName": "A^B^C^D^E^F^G", "ReferringPhysicianName": "x" * 90},
    ],
)
def test_an_odd_header_does_not_stop_a_label(tmp_path, make, odd):
    write_slices([another(one, **odd) for one in dicom_slices(SCAN, "P1")], tmp_path / "ct")
    path = written(make(read_volume(tmp_path / "ct"), [SegSegment("heart", HEART, "MANUAL")], "x"), tmp_path / "x.dcm")
    assert (read_dicom_label(path).segments(GRID)[0], pydicom.dcmread(path).PatientID) == ({"heart": HEART}, "P1")


def test_a_seg_of_two_enhanced_files_refers_to_the_right_frames(tmp_path):
    slices = dicom_slices(SCAN, "P1")
    files = [as_one_file(slices[:4][::-1]), as_one_file(slices[4:])]
    write_slices(files, tmp_path / "ct")
    seg = make_seg(read_volume(tmp_path / "ct"), [SegSegment("heart", HEART, "MANUAL")], "x")
    sources = [
        frame.DerivationImageSequence[0].SourceImageSequence[0] for frame in seg.PerFrameFunctionalGroupsSequence
    ]
    first, second = (one.SOPInstanceUID for one in files)
    assert {(s.ReferencedSOPInstanceUID, s.ReferencedFrameNumber) for s in sources} == {
        (first, 2),
        (first, 1),
        (second, 1),
    }
    assert read_dicom_label(written(seg, tmp_path / "seg.dcm")).segments(GRID)[0] == {"heart": HEART}


def test_every_type_is_one_that_the_standard_lists_for_its_category():
    lists = {value: cids for entry in concepts["SCT"].values() for value, (_, cids) in entry.items() if cids}
    of_category = {"Anatomical Structure": 7192, "Morphologically Abnormal Structure": 7194, "Tissue": 7191}
    for name, is_lesion in [*((name, False) for name in BY_NAME), ("scar", True), ("scar", False)]:
        category, kind = categorised(name, is_lesion)
        assert of_category[category.meaning] in lists[kind.value], name
    assert categorised("lymph_node", True)[0].meaning == "Anatomical Structure"
    assert categorised("liver_roi", False)[1].meaning == "Tissue"


def foreign_seg(tmp_path, names, voxels, kind="FRACTIONAL", **more):
    sources = [pydicom.dcmread(path) for path in sorted((tmp_path / "studies" / "ct").iterdir())]
    segments = [
        highdicom.seg.SegmentDescription(n, name, *categorised("x", False), "MANUAL") for n, name in enumerate(names, 1)
    ]
    return highdicom.seg.Segmentation(
        sources, voxels, kind, segments, generate_uid(), 9, generate_uid(), 1, *"abcd", **more
    )


def test_a_jpeg_ls_seg(tmp_path, uid):
    seg = foreign_seg(tmp_path, ["heart"], HEART.full(SHAPE), transfer_syntax_uid=JPEGLSLossless)
    assert read_dicom_label(written(seg, tmp_path / "seg.dcm")).segments(GRID)[0] == {"heart": HEART}


def test_a_labelmaps_background_is_no_structure(tmp_path, uid):
    seg = foreign_seg(tmp_path, ["heart"], HEART.full(SHAPE), max_fractional_value=1)
    seg.SegmentationType, seg.SegmentSequence = (
        "LABELMAP",
        [item(SegmentNumber=0, SegmentLabel="Rest"), *seg.SegmentSequence],
    )
    assert read_dicom_label(written(seg, tmp_path / "seg.dcm")).segments(GRID)[0] == {"heart": HEART}


@pytest.mark.parametrize(
    ("patient", "description", "kind"),
    [
        ("P1", "Partially Annotated", "partial"),
        ("case_0230", "Fully Annotated", "edited"),
        ("case_0230", "", "partial"),
    ],
)
def test_a_case_of_lnq2023_is_complete_only_if_it_says_so(tmp_path, uid, ctlabel_command, patient, description, kind):
    seg = foreign_seg(tmp_path, ["Mediastinal lymph node"], HEART.full(SHAPE))
    seg.PatientID, seg.SeriesDescription = patient, description
    ctlabel_command("import", written(seg, tmp_path / "seg.dcm"), "-s", tmp_path / "studies")
    assert Site(tmp_path / "studies").labels.current(uid)["lymph_node"].kind == kind
