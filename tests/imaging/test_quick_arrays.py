"""The quick ways to filter, label and resample give what SciPy's plain ones do."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from ctlabel.imaging import resampling
from ctlabel.imaging.filtering import blur_along_z, mean_along_z
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.measuring import axial_diameters_mm
from ctlabel.imaging.morphology import components, connected_to, dilate, fill_holes, label_parts
from ctlabel.imaging.resampling import resample

SHAPES = st.tuples(*[st.integers(1, 14)] * 3)
SEEDS, SHARES = st.integers(0, 10_000), st.sampled_from([0, 0.01, 0.3, 0.7, 1])


def noise(shape, seed):
    return np.random.default_rng(seed).random(shape, np.float32)


@given(SHAPES, SEEDS, st.floats(0.4, 4), st.sampled_from(["reflect", "nearest", "mirror"]), st.integers(0, 4))
def test_filters_along_z(shape, seed, sigma, mode, reach):
    values, size = noise(shape, seed), 2 * reach + 1
    blurred = ndimage.gaussian_filter1d(values, sigma, axis=0, mode=mode)
    assert np.allclose(blur_along_z(values, sigma, mode=mode), blurred, atol=1e-5)
    mean = ndimage.uniform_filter1d(values, size, axis=0, mode="nearest", origin=-reach)
    assert np.allclose(mean_along_z(values, size, -reach), mean, atol=1e-5)


@given(SHAPES, SEEDS, SHARES, st.booleans())
def test_connected_parts(shape, seed, share, is_flat):
    mask, seeds = (noise(shape, seed) < share).T, (noise(shape, seed + 1) < 0.05).T
    mask, seeds = (mask[0], seeds[0]) if is_flat else (mask, seeds)
    parts, sizes = components(mask)
    assert np.array_equal(parts, ndimage.label(mask)[0])
    assert np.array_equal(sizes, np.bincount(parts[mask], minlength=1))
    assert np.array_equal(label_parts(mask, by_corners=True)[0], ndimage.label(mask, np.ones((3,) * mask.ndim))[0])
    assert np.array_equal(connected_to(mask, seeds), ndimage.binary_propagation(seeds & mask, mask=mask))
    assert np.array_equal(fill_holes(mask), ndimage.binary_fill_holes(mask))


@given(SHAPES, SEEDS, st.sampled_from([1.2, 2.6, 3.3]))
def test_dilating_a_few_voxels(shape, seed, radius_mm):
    mask, spacing = noise(shape, seed) < 0.004, (2.0, 1.0, 1.0)
    near = mask.any() & (ndimage.distance_transform_edt(~mask, spacing) <= radius_mm)
    assert np.array_equal(dilate(mask, radius_mm, spacing), near)


@given(SEEDS, st.tuples(*[st.floats(0.3, 1)] * 3), st.sampled_from([50, 1_000_000]))
def test_enlarging_is_linear_interpolation_in_slabs_of_any_size(seed, spacing, slab_voxels):
    values, source = noise((7, 8, 9), seed), Grid((9, 8, 7), (1, 1, 1))
    target = Grid((6, 5, 4), spacing, (0.4, 1.3, 2.0))
    places = np.indices(target.shape) * target.spacing_kji[:, None, None, None] + [[[[2.0]]], [[[1.3]]], [[[0.4]]]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resampling, "SLAB_VOXELS", slab_voxels)
        enlarged = resample(values, source, target)
        assert np.allclose(enlarged, ndimage.map_coordinates(values, places, order=1), atol=1e-3)
        assert np.array_equal(resample(values, source, target, above=0.5), enlarged > 0.5)


def test_shrinking_averages_and_the_outside_is_filled():
    values, source = noise((6, 4, 8), 0), Grid((8, 4, 6), (1, 1, 1))
    shrunk = resample(values, source, Grid((5, 2, 2), (2, 2, 3), (0.5, 0.5, 1)), outside=-7)
    assert np.allclose(shrunk[..., :4], values.reshape(2, 3, 2, 2, 4, 2).mean(axis=(1, 3, 5)), atol=1e-6)
    assert (shrunk[..., 4] == -7).all()


@given(SHAPES, SEEDS, st.tuples(*[st.floats(0.4, 3)] * 3))
def test_the_long_axis_joins_the_furthest_pixel_sides(shape, seed, spacing):
    mask, sides, longest = noise(shape, seed) < 0.2, [(0.5, 0), (-0.5, 0), (0, 0.5), (0, -0.5)], 0
    for plane in mask:
        points = (np.argwhere(plane)[:, None] + sides).reshape(-1, 2) * spacing[1:]
        longest = np.linalg.norm(points[:, None] - points, axis=2).max(initial=longest)
    assert axial_diameters_mm(mask, np.array(spacing))[0] == pytest.approx(longest)
