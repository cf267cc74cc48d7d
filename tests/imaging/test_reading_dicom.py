import copy

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.uid import RLELossless, generate_uid

from ctlabel.errors import Refusal
from ctlabel.imaging.dicom_ct import dicom_slices, write_slices
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.volume import volume_from_image
from public_data.scans import REFERENCE_SERIES
from tests.support.scans import ORIENTATIONS, array, reoriented, small_scan

SCAN = small_scan()


@pytest.fixture
def slices():
    return dicom_slices(SCAN, "P1")


def assert_same(volume, scan=SCAN):
    assert np.array_equal(volume.hu, scan.hu)
    assert volume.grid.matches(scan.grid)


@settings(max_examples=20)
@given(st.sampled_from(ORIENTATIONS), st.booleans(), st.randoms())
def test_any_position_and_numbering(tmp_path_factory, code, downwards, random):
    folder = tmp_path_factory.mktemp("series")
    slices = dicom_slices(volume_from_image(reoriented(SCAN.image(), code)), "P1", numbered_downwards=downwards)
    random.shuffle(slices)
    write_slices(slices, folder)
    assert_same(read_volume(folder))


def test_a_disc_as_it_is_really_exported(tmp_path, slices):
    paths = write_slices(slices[:5], tmp_path / "DICOM" / "患者 1" / "A", "IM{}")
    write_slices(slices[4:], tmp_path / "DICOM" / "患者 1" / "B", "{}.DCM")
    scout = copy.deepcopy(slices[0])
    scout.SOPInstanceUID, scout.ImageType = generate_uid(), ["ORIGINAL", "PRIMARY", "LOCALIZER"]
    write_slices([scout], paths[0].parent, "scout")
    for name in ("README.txt", "Thumbs.db", "._IM0", "viewer.exe"):
        (paths[0].parent / name).write_bytes(b"not a slice" * 30)
    assert_same(read_volume(tmp_path))


@pytest.mark.parametrize("compressor", ["RLE", "JPEG2000", "JPEG"])
def test_compressed_slices(tmp_path, slices, compressor):
    for one, hu in zip(slices, SCAN.hu, strict=True):
        one.PixelRepresentation, one.RescaleIntercept, one.PixelData = 1, 0, hu.tobytes()
        if compressor == "RLE":
            one.compress(RLELossless)
    paths = write_slices(slices, tmp_path)
    for path in paths if compressor != "RLE" else ():
        writer = sitk.ImageFileWriter()
        writer.KeepOriginalImageUIDOn()
        writer.SetFileName(str(path))
        writer.SetUseCompression(True)
        writer.SetCompressor(compressor)
        writer.Execute(sitk.ReadImage(str(path)))
    assert pydicom.dcmread(paths[0]).file_meta.TransferSyntaxUID.is_compressed
    assert_same(read_volume(tmp_path))
    paths[-1].write_bytes(paths[-1].read_bytes()[:-60])
    with pytest.raises(Refusal, match=paths[-1].name):
        read_volume(tmp_path)


def test_an_enhanced_multi_frame_file(tmp_path, slices):
    import highdicom

    for one in slices:
        one.Manufacturer = "none"
    converted = highdicom.legacy.LegacyConvertedEnhancedCTImage(slices, generate_uid(), 2, generate_uid(), 1)
    write_slices([converted], tmp_path)
    assert_same(read_volume(tmp_path))


def test_one_slice_stands_for_its_series(tmp_path, slices):
    write_slices(dicom_slices(small_scan(1), "P2"), tmp_path, "other{}")
    assert_same(read_volume(write_slices(slices, tmp_path)[3]))


def test_several_series_are_listed_and_chosen(tmp_path, slices):
    other = dicom_slices(small_scan(1), "P1")
    for one in other:
        one.SeriesNumber, one.SeriesDescription = 7, "Portal"
    write_slices(slices + other, tmp_path)
    with pytest.raises(Refusal, match=r"(?s)2 series; choose one with --series.*'Portal', 12 slices"):
        read_volume(tmp_path)
    for which in ("7", "portal", other[0].SeriesInstanceUID):
        assert_same(read_volume(tmp_path, series=which), small_scan(1))


def test_two_phases_under_one_uid_are_two_scans(tmp_path, slices):
    later, uid = dicom_slices(small_scan(1), "P1"), slices[0].SeriesInstanceUID
    for one in later:
        one.SeriesInstanceUID, one.AcquisitionNumber = uid, 2
    write_slices(slices + later, tmp_path)
    with pytest.raises(Refusal, match=f"{uid}-acq2"):
        read_volume(tmp_path, series=uid)
    assert_same(read_volume(tmp_path, series=f"{uid}-acq1"))
    assert_same(read_volume(tmp_path, series=f"{uid}-acq2"), small_scan(1))


def test_acquisitions_along_the_body_are_one_scan(tmp_path, slices):
    for k, one in enumerate(slices):
        one.AcquisitionNumber = 1 + k // 4
    write_slices(slices, tmp_path)
    assert_same(read_volume(tmp_path))


def test_positions_rounded_by_the_scanner(tmp_path, slices):
    for k, one in enumerate(slices):
        one.ImagePositionPatient[2] = round(k * 0.625, 1)
    write_slices(slices, tmp_path)
    assert read_volume(tmp_path).grid.spacing_mm[2] == pytest.approx(0.625, abs=0.005)


def test_a_missing_slice_is_noted(tmp_path, slices):
    write_slices(slices, tmp_path)[5].unlink()
    volume = read_volume(tmp_path)
    assert np.array_equal(volume.hu, np.delete(SCAN.hu, 5, axis=0))
    assert volume.straight.grid.matches(SCAN.grid) and "from 2.5 to 5 mm apart" in volume.notes[0]


@pytest.mark.parametrize("kept_bytes", [0, 100, 200, 600, -10])
@pytest.mark.parametrize("position", [0, 6])
def test_a_truncated_slice_is_named_even_at_the_end_of_the_stack(tmp_path, slices, position, kept_bytes):
    path = write_slices(slices, tmp_path)[position]
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(Refusal, match=f"{path.name} is truncated or corrupt"):
        read_volume(tmp_path)


def test_mri_is_refused(tmp_path, slices):
    for one in slices:
        one.Modality = "MR"
    write_slices(slices, tmp_path)
    with pytest.raises(Refusal, match="modality MR"):
        read_volume(tmp_path)


def test_the_reference_series_reads_as_itk_reads_it(public_data):
    expected = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(REFERENCE_SERIES)))
    volume = read_volume(REFERENCE_SERIES)
    assert volume.stored_grid.matches(Grid.of(expected), tolerance_voxels=1e-3)
    assert np.array_equal(array(volume.image()), np.clip(array(expected), -1024, 3071))
