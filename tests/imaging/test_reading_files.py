import gzip

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from ctlabel.errors import Refusal, TooLarge
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.volume import volume_from_array
from tests.support.scans import chest, small_scan, write

SCAN = small_scan()


def assert_same(volume, scan=SCAN):
    assert np.array_equal(volume.hu, scan.hu)
    assert volume.grid.matches(scan.grid)


def nifti(tmp_path):
    return nibabel.load(write(SCAN, tmp_path / "clean.nii"), mmap=False)


@pytest.mark.parametrize("stem", ["ct", "1.2.3.444", "my scan", "胸部 CT"])
@pytest.mark.parametrize(
    "extension", [".nii", ".nii.gz", ".NII.GZ", ".Nii.gz", ".nrrd", ".NRRD", ".mha", ".MHA", ".mhd"]
)
def test_formats_and_names(tmp_path, stem, extension):
    assert_same(read_volume(write(SCAN, tmp_path / f"{stem}{extension}")))


@pytest.mark.parametrize("pixel", [np.float32, np.float64, np.int32])
def test_pixel_types(tmp_path, pixel):
    assert_same(read_volume(write(SCAN.grid.image(SCAN.hu.astype(pixel)), tmp_path / "ct.nrrd")))


def test_unsigned_pixels_with_an_intercept(tmp_path):
    image = nibabel.Nifti1Image((SCAN.hu.T + 1024).astype(np.uint16), nifti(tmp_path).affine)
    image.header.set_slope_inter(1, -1024)
    image.to_filename(tmp_path / "ct.nii.gz")
    assert_same(read_volume(tmp_path / "ct.nii.gz"))


def test_unsigned_pixels_that_lost_their_intercept(tmp_path):
    scan = chest().volume
    assert_same(read_volume(write(scan.grid.image((scan.hu + 1024).astype(np.uint16)), tmp_path / "ct.mha")), scan)


@pytest.mark.parametrize("padding", [-2000, -3024, np.nan])
def test_padding_becomes_air(padding):
    voxels = SCAN.hu.astype(np.float32)
    voxels[:, :2] = padding
    hu = volume_from_array(voxels, SCAN.grid, "ct").hu
    assert (hu[:, :2] == -1024).all()
    assert np.array_equal(hu[:, 2:], SCAN.hu[:, 2:])


@pytest.mark.parametrize("name", ["ct.nii.gz", "ct.nrrd", "ct.mha"])
def test_a_trailing_axis_of_one(tmp_path, name):
    assert_same(read_volume(write(sitk.JoinSeries([SCAN.image()]), tmp_path / name)))


@pytest.mark.parametrize("name", ["ct.nii.gz", "ct.nrrd"])
def test_a_time_series_is_refused(tmp_path, name):
    with pytest.raises(Refusal, match=f"{name} (is 4D|has 2 values)"):
        read_volume(write(sitk.JoinSeries([SCAN.image()] * 2), tmp_path / name))


def test_direction_cosines_off_by_rounding(tmp_path):
    affine = nifti(tmp_path).affine.copy()
    affine[0, 1] += 0.0007
    image = nibabel.Nifti1Image(SCAN.hu.T, None)
    image.header.set_zooms(SCAN.grid.spacing_mm)
    image.set_sform(affine, 1)
    image.to_filename(tmp_path / "ct.nii")
    assert_same(read_volume(tmp_path / "ct.nii"))


@pytest.mark.parametrize("sform_code", [1, 2])
def test_qform_and_sform_that_disagree_give_itks_grid(tmp_path, sform_code):
    image = nifti(tmp_path)
    image.set_qform(np.diag([-1, 1, 1, 1]) @ image.affine, 1, update_affine=False)
    image.header["sform_code"] = sform_code
    image.to_filename(tmp_path / "ct.nii")
    assert not np.allclose(
        *(getattr(nibabel.load(tmp_path / "ct.nii"), f"get_{form}")() for form in ("qform", "sform"))
    )
    assert read_volume(tmp_path / "ct.nii").stored_grid == Grid.of(sitk.ReadImage(str(tmp_path / "ct.nii")))


def test_a_sheared_sform_is_followed_though_the_qform_is_square(tmp_path):
    image = nifti(tmp_path)
    sheared = image.affine.copy()
    sheared[1, 2] = 0.8
    image.set_sform(sheared, 1)
    image.to_filename(tmp_path / "tilted.nii")
    assert read_volume(tmp_path / "tilted.nii").stored_grid.tilt_degrees == pytest.approx(17.7, abs=0.1)
    sheared[0, 1] = 0.3
    image.set_sform(sheared, 1)
    image.to_filename(tmp_path / "skewed.nii")
    with pytest.raises(Refusal, match=r"skewed\.nii has a shear .* within its slices"):
        read_volume(tmp_path / "skewed.nii")


@pytest.mark.parametrize(
    "convert",
    [
        lambda hu: np.clip((hu + 1000) / 1400, 0, 1),
        lambda hu: np.clip((hu + 1000) / 5.5, 0, 255).astype(np.uint8),
        lambda hu: (hu - hu.mean()) / hu.std(),
        lambda hu: np.where(hu > -400, 1200 - 4 * np.clip(hu, -150, 250), 10).astype(np.uint16),
    ],
    ids=["0-1", "0-255", "z-score", "MRI-like"],
)
def test_other_units_are_refused(convert):
    scan = chest().volume
    with pytest.raises(Refusal, match=r"x\.nii is not in Hounsfield units"):
        volume_from_array(convert(scan.hu.astype(np.float32)), scan.grid, "x.nii")


@pytest.mark.parametrize("kept", [0, 0.02, 0.6, 0.98])
@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("name", ["cut.nii", "cut.nii.gz", "cut.nrrd", "cut.mha"])
def test_a_truncated_file_is_refused_by_name(tmp_path, name, compressed, kept):
    path = tmp_path / name
    sitk.WriteImage(SCAN.image(), str(path), compressed)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(Refusal, match=f"{name} is truncated or corrupt"):
        read_volume(path)


def test_a_flipped_bit_is_caught_by_the_checksum(tmp_path):
    packed = bytearray(gzip.compress(write(SCAN, tmp_path / "clean.nii").read_bytes(), compresslevel=0))
    packed[2000] ^= 4
    (tmp_path / "ct.nii.gz").write_bytes(packed)
    with pytest.raises(Refusal, match="corrupt"):
        read_volume(tmp_path / "ct.nii.gz")


def test_a_missing_data_file_is_refused(tmp_path):
    write(SCAN, tmp_path / "ct.mhd").with_suffix(".raw").unlink()
    with pytest.raises(Refusal, match=r"ct\.mhd .* data file is missing"):
        read_volume(tmp_path / "ct.mhd")


def test_a_huge_scan_is_refused_from_its_header(tmp_path):
    header = nifti(tmp_path).header
    header.set_data_shape((1000, 1000, 801))
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(TooLarge, match=r"huge\.nii has 801,000,000 voxels"):
        read_volume(tmp_path / "huge.nii")
