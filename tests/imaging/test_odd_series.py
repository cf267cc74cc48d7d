"""Series that scanners really write, which must read as the clean one does."""

import base64
import shutil

import nibabel
import numpy as np
import pytest
from pydicom.encaps import encapsulate
from pydicom.uid import UID, SecondaryCaptureImageStorage, generate_uid

import ctlabel
from ctlabel.errors import Refusal
from ctlabel.imaging.dicom_ct import dicom_slices, write_slices
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.volume import Volume, volume_from_array
from ctlabel.store.site import Site
from tests.support.dicom import another, as_one_file, pixels_of
from tests.support.mock_pacs import mock_pacs
from tests.support.scans import block, chest, small_scan, write

SCAN, OTHER = small_scan(), small_scan(1)
# 40 * row + 7 * column, 16 by 20 pixels, as OpenJPH compresses it.
HTJ2K = (
    "/0//UQApQAAAAAAUAAAAEAAAAAAAAAAAAAAAFAAAABAAAAAAAAAAAAABDwEB/1AACAACAAAAC/9SAAwAAgABAAIEBEAB/1wACiCQmJiYkJCY/2QA"
    "FgABT3BlbkpQSCBWZXIgMC45LjAu/5AACgAAAAAAhQAB/5PAABdk/3+//sf/B/2P/yf+q/8F/0X/df5fP4L/KH/2/qEfur/mp+0v+Sn7AH/6y6gf"
    "QgAxuwDAAAngAAVo3t3Rfst1ALIymUz24AhGIQHsuADAABVwAAWoJEmS7+Cnp6dCeABOx3Ecx3Ec5/6CPYQge/YQgey8AP/Z"
)


@pytest.fixture
def slices():
    return dicom_slices(SCAN, "P1", description="Thorax")


def in_series_of(slices, scan, **values):
    return [another(one, SeriesInstanceUID=slices[0].SeriesInstanceUID, **values) for one in dicom_slices(scan, "P1")]


def read(slices, folder, **how):
    write_slices(slices, folder)
    return read_volume(folder, **how).hu


@pytest.mark.parametrize("first", [0, 1])
def test_each_frame_has_its_own_rescale(tmp_path, slices, first):
    for one in slices[first::3]:
        one.PixelData, one.RescaleSlope, one.RescaleIntercept = (2 * pixels_of(one) + 200).tobytes(), 0.5, -1124
    assert np.array_equal(read([as_one_file(slices)], tmp_path), SCAN.hu)


@pytest.mark.parametrize(("value", "stated"), [(63536, False), (63536, True), (4095, True), (4095, False)])
def test_unsigned_padding_is_air_and_metal_is_not(tmp_path, slices, value, stated):
    outside, expected = np.hypot(*(np.indices((16, 20)) - np.array([7.5, 9.5])[:, None, None])) > 10, SCAN.hu.copy()
    expected[:, outside], expected[3, 8, 9] = -1024, 3000
    for one, hu in zip(slices, expected, strict=True):
        one.PixelData = np.where(outside, value, hu + 1024).astype(np.uint16).tobytes()
        if stated:
            one.add_new("PixelPaddingValue", "US", value)
    assert np.array_equal(read(slices, tmp_path), expected)


@pytest.mark.parametrize("padding", [-2000, -1024, -3024, -32768])
def test_a_lost_intercept_is_put_back_whatever_the_padding(padding):
    scan = chest().volume
    stored, expected = scan.hu + 1024, scan.hu.copy()
    stored[:, :6], expected[:, :6] = padding, -1024
    assert np.array_equal(volume_from_array(stored, scan.grid, "x").hu, expected)


def test_an_intercept_applied_twice_is_refused():
    with pytest.raises(Refusal, match="not in Hounsfield units"):
        volume_from_array(chest().volume.hu - 1024, chest().volume.grid, "x")


@pytest.mark.parametrize("window", [(-160, 240), (-200, 250), (-500, 1300)])
def test_no_model_reads_a_scan_that_was_clipped_to_a_window(window):
    scan = chest().volume
    with pytest.raises(Refusal, match=f"clipped to a window from {window[0]}"):
        ctlabel.predict("lung_nodule_click", scan.grid.image(scan.hu.clip(*window)), points=[(40, 50, 40)])


@pytest.mark.parametrize(("axes", "fault"), [((1, 2), "spine lies in front"), ((0, 2), "upside down")])
def test_anatomy_that_contradicts_the_header_is_noted(axes, fault):
    scan = chest().volume
    result = ctlabel.predict("lung", scan.grid.image(np.flip(scan.hu, axes)), options={"method": "classical"})
    assert (fault in result.notes[0], scan.notes) == (True, [])


def test_real_scans_are_not_noted_until_they_are_turned(public_data):
    for path in sorted(public_data.glob("l*/**/*.nii.gz")):
        if "nodule_ids" not in path.parts:
            scan = read_volume(path)
            assert scan.notes == [], path
            assert "spine lies in front" in Volume(scan.hu[:, ::-1, ::-1], scan.grid).notes[0], path


def test_a_newborns_size_is_noted_in_a_result_and_in_a_refusal():
    image = chest().volume.image()
    image.SetSpacing([0.45 * mm for mm in image.GetSpacing()])
    assert "a small child" in ctlabel.predict("lung", image).notes[0]
    image.SetSpacing([0.3 * mm for mm in image.GetSpacing()])
    with pytest.raises(Refusal, match="a small child"):
        ctlabel.predict("lung", image)


@pytest.mark.parametrize(
    ("keyword", "values", "endings"),
    [
        ("NominalPercentageOfCardiacPhase", (40, 75), ("phase40", "phase75")),
        ("TriggerTime", (300, 700), ("ms300", "ms700")),
        ("ImageComments", ("35 %", "70 %"), ("35", "70")),
    ],
)
def test_phases_under_one_acquisition_number_are_scans_of_their_own(tmp_path, slices, keyword, values, endings):
    both = [
        one for scan, v in zip((SCAN, OTHER), values, strict=True) for one in in_series_of(slices, scan, **{keyword: v})
    ]
    with pytest.raises(Refusal, match="holds 2 series; choose one"):
        read(both, tmp_path)
    assert np.array_equal([read_volume(tmp_path, series=ending).hu for ending in endings], [SCAN.hu, OTHER.hu])
    site = Site(tmp_path)
    site.studies.refresh()
    assert [study.id.partition("-")[2] for study in site.studies.all()] == list(endings)


def test_phases_that_only_their_files_or_numbers_tell_apart(tmp_path, slices):
    later = in_series_of(slices, OTHER, SeriesDescription="Thorax")
    files = [as_one_file(slices, InstanceNumber=1), as_one_file(later, InstanceNumber=2)]
    assert np.array_equal(read(files, tmp_path / "enhanced", series="file2"), OTHER.hu)
    for one in later:
        one.InstanceNumber += len(slices)
    assert np.array_equal(read(slices + later, tmp_path / "numbered", series="pass2"), OTHER.hu)


@pytest.mark.parametrize(("shared", "acquisition"), [(1, 2), (2, 2), (1, 1)])
def test_passes_that_share_slices_are_one_scan(tmp_path, slices, shared, acquisition):
    later = [another(one, AcquisitionNumber=acquisition) for one in slices[6 - shared :]]
    for one, again in zip(later, dicom_slices(OTHER, "P1")[:shared], strict=False):
        one.PixelData = again.PixelData
    for one in later:
        one.InstanceNumber += shared
    assert np.array_equal(read(slices[:6] + later, tmp_path), SCAN.hu)


def test_copies_under_new_uids_are_ignored_but_another_picture_in_their_place_is_named(tmp_path, slices):
    assert np.array_equal(read([*slices, another(slices[4])], tmp_path / "one"), SCAN.hu)
    assert np.array_equal(read([*slices, *map(another, slices)], tmp_path / "all"), SCAN.hu)
    with pytest.raises(Refusal, match="duplicate slices at one position, with different pixels"):
        read([*slices, another(slices[4], PixelData=slices[5].PixelData)], tmp_path / "other")


@pytest.mark.parametrize("is_own_series", [True, False])
def test_screen_captures_beside_a_scan_are_no_scan(tmp_path, slices, is_own_series):
    uid = generate_uid() if is_own_series else slices[0].SeriesInstanceUID
    captures = [another(one, SOPClassUID=SecondaryCaptureImageStorage, SeriesInstanceUID=uid) for one in slices[:3]]
    assert np.array_equal(read(slices + captures, tmp_path), SCAN.hu)


def test_a_zipped_series_is_read_and_is_a_study_but_another_archive_is_not(tmp_path, slices):
    write_slices(slices, tmp_path / "disc" / "DICOM", "IM{}")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "read me.txt").write_text("No scan.")
    for name in ("disc", "notes"):
        shutil.make_archive(str(tmp_path / "studies" / name), "zip", tmp_path / name)
    site = Site(tmp_path / "studies")
    site.studies.refresh()
    assert [(study.id, study.patient, study.description) for study in site.studies.all()] == [("disc", "P1", "Thorax")]
    assert np.array_equal(site.studies.volume("disc").hu, SCAN.hu)


@pytest.mark.parametrize("name", ["two.nii", "two.nii.gz"])
def test_nifti_2(tmp_path, name):
    first = nibabel.load(write(SCAN, tmp_path / "one.nii"))
    nibabel.save(nibabel.Nifti2Image(np.asarray(first.dataobj), first.affine), tmp_path / name)
    volume = read_volume(tmp_path / name)
    assert np.array_equal(volume.hu, SCAN.hu) and volume.grid.matches(SCAN.grid)


def htj2k(one):
    one.file_meta.TransferSyntaxUID = UID("1.2.840.10008.1.2.4.201")
    one.PixelData = encapsulate([base64.b64decode(HTJ2K)])
    one["PixelData"].VR, one["PixelData"].is_undefined_length = "OB", True
    return one


def test_high_throughput_jpeg_2000_from_a_folder_and_from_a_pacs(tmp_path, slices):
    rows, columns = np.indices((16, 20))
    assert np.array_equal(read([*map(htj2k, slices)], tmp_path / "ct")[5], 40 * rows + 7 * columns - 1024)
    with mock_pacs(slices) as pacs:
        volume = Site(pacs.url, tmp_path / "state").studies.volume(slices[0].SeriesInstanceUID)
    assert np.array_equal(volume.hu[5], 40 * rows + 7 * columns - 1024)


def test_labels_stay_with_a_file_that_an_earlier_release_read_wrongly(tmp_path, slices, monkeypatch):
    write(SCAN, tmp_path / "ct.nii")
    with monkeypatch.context() as earlier:
        earlier.setattr("ctlabel.imaging.volume.in_hounsfield_units", lambda voxels, *more: voxels + 7)
        Site(tmp_path).import_segments("ct", {"heart": block((1, 4), (2, 9), (3, 8))}, author="Ann", source="x")
    site = Site(tmp_path)
    assert np.array_equal(site.studies.volume("ct").hu, SCAN.hu)
    assert {name: (base.mask, base.coverage) for name, base in site.saved("ct").items()} == {
        "heart": (block((1, 4), (2, 9), (3, 8)), "whole")
    }
