import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from monai.transforms import Compose, LoadImaged, Orientationd

import ctlabel
from ctlabel.errors import Refusal
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.mask import separate
from ctlabel.imaging.volume import volume_from_array
from ctlabel.metrics.overlap import dice
from ctlabel.pipelines.lung.transforms import threshold_lungs
from public_data.nodules import scan_nodules
from public_data.scans import CHEST_PATIENTS, chest_scan
from tests.support.scans import ORIENTATIONS, array, chest, reoriented, turned, write

both_methods = pytest.mark.parametrize("method", ["classical", "network"])


def lungs_of(image, method="classical"):
    return ctlabel.predict("lung", image, options={"method": method})


def assert_matches(labels, truth, least=0.97):
    assert dice(labels == 1, truth["right_lung"]) >= least
    assert dice(labels == 2, truth["left_lung"]) >= least


def altered(scan, hu):
    return scan.volume.grid.image(hu.astype(np.int16))


@both_methods
@pytest.mark.parametrize("features", [{}, {"touching_lungs": True}, {"lung_hu": -965.0}, {"lung_hu": -620.0}], ids=str)
def test_each_lung_without_the_airways(method, features):
    scan = chest(2, **features)
    labels = lungs_of(scan.volume.image(), method).upright_labels
    assert_matches(labels, scan.truth)
    assert np.mean(labels[scan.truth["trachea"] | scan.truth["bronchi"]] > 0) < 0.03


def test_findings_are_each_lungs_volume_and_mean():
    scan = chest()
    for finding in lungs_of(scan.volume.image()).findings:
        truth = scan.truth[finding["label"]]
        assert finding["volume_ml"] == pytest.approx(truth.sum() * scan.volume.grid.voxel_ml, rel=0.03)
        assert finding["mean_hu"] == pytest.approx(scan.volume.hu[truth].mean(), abs=15)


@settings(max_examples=5)
@given(st.sampled_from(ORIENTATIONS))
def test_right_is_the_patients_right_in_any_orientation(code):
    image = reoriented(chest().volume.image(), code)
    result = lungs_of(image).image()
    assert Grid.of(result) == Grid.of(image)
    assert_matches(array(reoriented(result, "LPS")), chest().truth)


@both_methods
def test_an_oblique_scan(method):
    scan = chest(2, touching_lungs=True)
    result = lungs_of(turned(scan.volume, (12, -8, 20)), method).image()
    assert_matches(
        array(sitk.Resample(result, scan.volume.image(), interpolator=sitk.sitkNearestNeighbor)), scan.truth, 0.96
    )


def test_nodules_stay_inside_even_against_the_wall():
    scan = chest(3, spacing_mm=(1.5, 1.5, 2.0), nodules_mm=(10, 30), wall_nodules_mm=(10, 16, 25))
    labels = lungs_of(scan.volume.image()).upright_labels
    shares = [np.mean(labels[nodule.box][nodule.voxels] > 0) for nodule in separate(scan.truth["lung_nodule"])]
    assert len(shares) == 5
    assert min(shares) > 0.8


@both_methods
def test_one_lung_is_not_split_in_two(method):
    scan = chest()
    result = lungs_of(altered(scan, np.where(scan.truth["left_lung"], 20, scan.volume.hu)), method)
    assert dice(result.upright_labels == 1, scan.truth["right_lung"]) > 0.97
    assert [finding["label"] for finding in result.findings] == ["right_lung"]
    assert "No aerated left lung" in result.notes[0]


def test_lungs_cut_open_by_a_small_round_field_of_view():
    scan = chest()
    _, y, x = np.indices(scan.volume.hu.shape, sparse=True)
    in_view = np.hypot(y - y.mean(), x - x.mean()) * 2.5 < 105
    labels = lungs_of(altered(scan, np.where(in_view, scan.volume.hu, -3024))).upright_labels
    assert_matches(labels, {name: mask & in_view for name, mask in scan.truth.items()}, 0.95)


def test_a_scan_that_cuts_the_lungs_says_so():
    assert "does not cover the whole right lung" in lungs_of(chest().volume.image()[:, :, :55]).notes[0]


def test_an_abdomen_with_gas_is_refused():
    scan = chest()
    hu = np.where(scan.truth["right_lung"] | scan.truth["left_lung"], 30, scan.volume.hu)
    hu[20:45, 35:60, 30:60] = np.random.default_rng(0).normal(-990, 15, (25, 25, 30))
    with pytest.raises(Refusal, match="has no lungs in view"):
        lungs_of(volume_from_array(hu, scan.volume.grid, "x").image())


def test_the_transforms_work_in_another_users_compose(tmp_path):
    scan, path = chest(), write(chest().volume, tmp_path / "ct.nii.gz")
    steps = Compose(
        [
            LoadImaged("image", ensure_channel_first=True),
            Orientationd("image", "SRA"),
            threshold_lungs(),
            Orientationd("lungs", "LPS"),
        ]
    )
    assert_matches(steps({"image": path})["lungs"].numpy()[0].T, scan.truth)


@pytest.mark.parametrize("patient", CHEST_PATIENTS)
def test_real_scans_have_two_lungs_that_hold_the_radiologists_nodules(public_data, patient):
    volume = chest_scan(patient)
    result = lungs_of(volume.image(), "network")
    right, left = result.findings
    assert right["centre_lps_mm"][0] < left["centre_lps_mm"][0] - 100
    assert 0.6 < left["volume_ml"] / right["volume_ml"] < 1.1
    for lung in result.masks().values():  # and no mattress, table or outside air
        assert (lung.voxels.shape[1:] * volume.grid.spacing_kji[1:] < (215, 185)).all()
    nodules, agreed = scan_nodules(patient, volume)
    for nodule in agreed:
        assert np.mean(result.upright_labels[nodules == nodule] > 0) > 0.9


@both_methods
def test_bowel_gas_against_a_thin_diaphragm_stays_out(public_data, method):
    volume = chest_scan("LIDC-IDRI-0007")
    below_the_lungs = lungs_of(volume.image(), method).upright_labels[:19]
    assert np.count_nonzero(below_the_lungs) * volume.grid.voxel_ml < 2


def test_a_real_abdomen_below_the_lungs_is_refused(public_data):
    image = reoriented(sitk.ReadImage(str(public_data / "liver" / "HCC_007_portal.nii.gz")), "LPS")
    with pytest.raises(Refusal, match="no lungs in view"):
        lungs_of(image[:, :, :45])
