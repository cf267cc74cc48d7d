import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ctlabel.imaging import morphology
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.measuring import axial_diameters_mm, measure
from ctlabel.imaging.resampling import resample, straight_grid
from ctlabel.imaging.volume import volume_from_image
from tests.support.scans import ORIENTATIONS, SHAPE, array, block, reoriented, small_scan

seeds = st.integers(0, 10**6)


@pytest.mark.parametrize("code", ORIENTATIONS)
def test_every_orientation_comes_upright_and_goes_back(code):
    scan = small_scan()
    image = reoriented(scan.image(), code)
    volume = volume_from_image(image)
    assert np.array_equal(volume.hu, scan.hu)
    assert volume.grid.matches(scan.grid, tolerance_voxels=1e-6)
    assert volume.fingerprint == scan.fingerprint
    assert np.array_equal(array(volume.image()), array(image))


@given(seeds)
def test_an_oblique_voxel_keeps_its_place_in_the_patient(seed):
    rng = np.random.default_rng(seed)
    axes = Rotation.random(random_state=seed).as_matrix() * rng.choice([-1, 1], 3)
    grid = Grid.from_steps(SHAPE[::-1], axes * rng.uniform(0.5, 3, 3), rng.uniform(-200, 200, 3))
    marked, index = np.zeros(SHAPE, np.uint8), rng.integers(SHAPE[::-1])
    marked[tuple(index[::-1])] = 1
    upright = np.argwhere(grid.to_upright(marked))[0, ::-1]
    assert np.allclose(grid.upright.to_lps(upright), grid.image(marked).TransformIndexToPhysicalPoint(index.tolist()))
    assert (np.diag(grid.upright.axes) > 0).all()
    assert np.array_equal(grid.from_upright(grid.to_upright(marked)), marked)


@given(st.floats(0.4, 4), st.booleans())
def test_resampling_keeps_a_ramp_in_place(spacing, oblique):
    axes = Rotation.from_euler("z", 20 * oblique, degrees=True).as_matrix()
    source = Grid.from_steps((40, 40, 20), axes * (1, 1.2, 2), (5, -3, 8))
    target, slope = straight_grid(source, spacing), np.array([1.0, -2.0, 3.0])

    def centres(grid):
        return grid.to_lps(np.moveaxis(np.indices(grid.shape)[::-1], 0, -1))

    result = resample((centres(source) @ slope).astype(np.float32), source, target)
    index = source.to_index(centres(target))
    interior = ((index > 3) & (index < np.array(source.size_ijk) - 4)).all(axis=-1)
    assert np.abs(result - centres(target) @ slope)[interior].max() < 0.9


@given(seeds, st.floats(1, 9))
def test_dilation_agrees_with_the_distance_transform(seed, radius):
    rng = np.random.default_rng(seed)
    mask, spacing = rng.random(SHAPE) < 0.004, rng.uniform(0.8, 3, 3)
    mask[3, 4, 5] = True
    distance, result = ndimage.distance_transform_edt(~mask, spacing), morphology.dilate(mask, radius, spacing)
    assert result[distance < 0.99 * radius].all()
    assert not result[distance > 1.01 * radius].any()


@given(seeds)
def test_masks_behave_like_whole_arrays(seed):
    a, b = np.random.default_rng(seed).random((2, *SHAPE)) < 0.002
    assert np.array_equal((Mask.of(a) | Mask.of(b)).full(SHAPE), a | b)
    assert Mask.of(a).differences(Mask.of(b)) == (a ^ b).sum()
    assert Mask.of(a) | EMPTY == Mask.of(a)


def test_a_moved_mask_is_another_mask():
    assert block((1, 3), (1, 3), (1, 3)) != block((1, 3), (1, 3), (2, 4))


def test_measurements_are_in_the_inputs_own_indices():
    image = reoriented(small_scan().image(), "SAR")
    volume = volume_from_image(image)
    measured = measure(block((2, 3), (5, 6), (7, 8)), volume)
    assert image[measured["centre_ijk"]] == measured["mean_hu"] == volume.hu[2, 5, 7]
    assert np.allclose(
        image.TransformIndexToPhysicalPoint(measured["centre_ijk"]), measured["centre_lps_mm"], atol=0.06
    )


@given(st.floats(4, 20), st.floats(0.5, 0.9), st.floats(0, np.pi), st.floats(0.5, 0.9))
def test_axial_diameters_of_an_ellipse_are_within_a_pixel(half_long, ratio, angle, pixel):
    y, x = (np.indices((100, 100)) - 49.7) * pixel
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    ellipse = np.hypot(along / half_long, across / (ratio * half_long)) < 1
    long_mm, short_mm = axial_diameters_mm(ellipse[None], np.array([2.0, pixel, pixel]))
    assert long_mm == pytest.approx(2 * half_long, abs=pixel)
    assert short_mm == pytest.approx(2 * ratio * half_long, abs=max(pixel, 0.04 * half_long) + 0.2)
