"""Scans with a tilted gantry, uneven spacing or missing slices."""

from dataclasses import replace

import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

import ctlabel
from ctlabel.engine.engine import Engine
from ctlabel.errors import Refusal
from ctlabel.imaging.dicom_ct import dicom_slices, write_slices
from ctlabel.imaging.dicom_labels import read_dicom_label
from ctlabel.imaging.label_files import read_segments
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.slice_stack import SliceStack, file_grid, stacked
from ctlabel.imaging.volume import Volume
from ctlabel.metrics.overlap import dice
from ctlabel.store.site import Site
from tests.support.scans import array, block, chest, small_scan, write
from tests.support.servers import get_result, in_process, put_label

CLASSICAL = {"method": "classical"}


def scanned(source, tilt_degrees, heights_mm, values=None):
    """What a scanner makes of the same body with its gantry tilted, at these table positions."""
    axes = Rotation.from_euler("x", tilt_degrees, degrees=True).as_matrix()
    size, steps = source.grid.size_ijk[:2], axes[:, :2] * source.grid.spacing_mm[:2]
    first = np.array([*source.grid.corners_lps().mean(axis=0)[:2], source.grid.origin_lps_mm[2]]) - steps @ size / 2
    origins = first + np.outer(heights_mm, (0, 0, 1))
    points = origins[:, None, None] + np.stack(np.indices(size[::-1])[::-1], axis=-1) @ steps.T
    indices = np.moveaxis(source.grid.to_index(points)[..., ::-1], -1, 0)
    if values is not None:
        return ndimage.map_coordinates(values.astype(np.float32), indices, order=1) > 0.5
    return Volume(ndimage.map_coordinates(source.hu, indices, order=1, cval=-1024), stacked(size, steps, origins))


def as_dicom(volume, folder):
    slices = dicom_slices(volume, "P1")
    for k, one in enumerate(slices):
        one.ImagePositionPatient = volume.stored_grid.slice_origin(k).round(4).tolist()
    return write_slices(slices, folder)


def heights(scan, steps_mm):
    every = np.cumsum(np.resize(np.repeat(steps_mm, 12), 400))
    return every[every < scan.grid.size_ijk[2] * scan.grid.spacing_mm[2]]


@given(st.integers(0, 10**6))
def test_straightening_puts_each_voxel_in_its_place_and_loses_no_label(seed):
    rng = np.random.default_rng(seed)
    axes = Rotation.random(random_state=rng).as_matrix()
    along = axes @ (*rng.uniform(-0.5, 0.5, 2), rng.choice([-1, 1]))
    origins = rng.normal(0, 50, 3) + np.outer(np.cumsum(rng.choice([1.5, 3.0], 11)), along)
    stack = stacked((9, 7), axes[:, :2] * (0.8, 1.1), origins)
    assert isinstance(stack, SliceStack)
    labels = stack.to_upright(rng.integers(0, 3, stack.shape, np.uint8))
    assert np.array_equal(stack.restack(stack.straighten(labels)), labels)
    one, (k, j, i) = np.zeros(stack.shape, bool), rng.integers(0, stack.shape)
    one[k, j, i], place = True, origins[k] + axes[:, :2] @ (0.8 * i, 1.1 * j)
    found = stack.straight.upright.to_lps(np.argwhere(stack.straighten(stack.to_upright(one)))[:, ::-1])
    assert np.linalg.norm(found - place, axis=1).min() < 1.1
    assert stack.index_of(place) == pytest.approx((i, j, k), abs=1e-6)


@settings(max_examples=4)
@given(st.sampled_from([-22, 0, 12, 25]), st.sampled_from([(3.0, 5.0), (2.0, 4.0, 3.0), (3.0,)]))
def test_lungs_are_found_on_the_scans_own_slices_and_measured_truly(tmp_path_factory, tilt, steps):
    scan, folder = chest(), tmp_path_factory.mktemp("series")
    table = heights(scan.volume, steps)
    as_dicom(scanned(scan.volume, tilt, table), folder)
    result, clean = (ctlabel.predict("lung", one, options=CLASSICAL) for one in (folder, scan.volume.image()))
    assert ("resampled" in " ".join(result.notes)) == bool(tilt or len(steps) > 1)
    for value, (found, wanted) in enumerate(zip(result.findings, clean.findings, strict=True), 1):
        assert (
            dice(array(result.image()) == value, scanned(scan.volume, tilt, table, clean.upright_labels == value))
            > 0.96
        )
        assert found["volume_ml"] == pytest.approx(wanted["volume_ml"], rel=0.03)
        assert found["centre_lps_mm"] == pytest.approx(wanted["centre_lps_mm"], abs=2)


@pytest.mark.parametrize("name", ["out.dcm", "out.rtstruct.dcm", "out.nii.gz", "out.nrrd"])
def test_a_result_of_a_tilted_uneven_series_reads_back_in_every_format(tmp_path, name):
    scan = chest().volume
    as_dicom(scanned(scan, 18, heights(scan, (4.0, 6.0))), tmp_path / "ct")
    result = ctlabel.predict("lung", tmp_path / "ct", options=CLASSICAL)
    path, grid = result.save(tmp_path / name), result.volume.stored_grid
    if name.endswith(".dcm"):
        read, _ = replace(read_dicom_label(path), automatic=frozenset()).segments(grid)
    else:
        read = read_segments(path, grid, dict(enumerate(result.label_names, 1)), name)
    assert read == result.masks()


@pytest.mark.parametrize("name", ["ct.nii.gz", "ct.nrrd"])
def test_a_sheared_file_gives_a_label_with_its_shear_and_can_be_labelled_in_a_viewer(tmp_path, name):
    tilted = scanned(chest().volume, 20, heights(chest().volume, (3.0,)))
    sheared, path = file_grid(tilted.stored_grid), tmp_path / "studies" / name
    write(sheared.image(tilted.hu), path)
    affine = np.diag([-1, -1, 1, 1]) @ np.vstack(
        [np.column_stack([sheared.steps_mm, sheared.origin_lps_mm]), [0, 0, 0, 1]]
    )
    if name.endswith(".gz"):
        nibabel.save(nibabel.Nifti1Image(tilted.hu.T, affine), path)
    result = ctlabel.predict("lung", path, options=CLASSICAL)
    assert np.allclose(nibabel.load(result.save(tmp_path / "out.nii.gz")).affine, affine, atol=1e-3)
    client = in_process(tmp_path / "studies")
    served = get_result(client, "lung", "ct", tmp_path, **CLASSICAL)
    assert np.array_equal(array(served), array(result.image()))
    reply = put_label(client, "ct", write(served, tmp_path / "label.nrrd"), result.label_names)
    assert reply.json()["recorded"] == {"right_lung": "accepted", "left_lung": "accepted"}


def test_only_a_gap_that_hides_the_anatomy_is_refused():
    scan = chest().volume
    table, lungs = heights(scan, (3.0,)), Mask.of(chest().truth["right_lung"] | chest().truth["left_lung"]).box[0]
    below, within = (scanned(scan, 0, np.delete(table, range(k, k + 4))) for k in (1, lungs.start + 30))
    assert "resampled" in Engine().run("lung", below, options=CLASSICAL).notes[0]
    with pytest.raises(Refusal, match=r"a gap of 15\.0 mm after slice"):
        Engine().run("lung", within, options=CLASSICAL)


def test_labels_move_over_when_a_missing_slice_arrives(tmp_path):
    paths, drawn = write_slices(dicom_slices(small_scan(), "P1"), tmp_path / "ct"), block((7, 9), (2, 9), (3, 8))
    late = paths[3].rename(tmp_path / ".late")
    site = Site(tmp_path)
    study = site.study_named("P1")
    site.import_segments(study, {"heart": drawn}, author="Ann", source="x")
    late.rename(paths[3])
    site.studies.refresh()
    assert np.array_equal(site.studies.volume(study).hu, read_volume(tmp_path / "ct").hu)
    assert site.saved(study)["heart"].mask == block((8, 10), (2, 9), (3, 8))
