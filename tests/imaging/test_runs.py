"""Masks as a viewer's runs, and label maps as NRRD, on grids in every axis order."""

import json

import nrrd
import numpy as np
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from ctlabel.imaging.grid import Grid
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.runs import from_edges, to_edges
from ctlabel.imaging.writing import NAMES_FIELD, write_labels

SIGNS = st.tuples(*[st.sampled_from([-1, 1])] * 3)
GRIDS = st.builds(
    lambda order, signs: Grid.from_steps((5, 6, 7), np.eye(3)[:, order] * signs * (0.7, 0.8, 2.5), (-3.25, 10, 1e-3)),
    st.permutations(range(3)),
    SIGNS,
)


@given(GRIDS, st.integers(0, 99), st.sampled_from([0, 0.02, 0.5, 1]))
def test_runs_are_the_voxels_in_the_viewers_order(grid, seed, share):
    voxels = np.random.default_rng(seed).random(grid.shape) < share
    mask, edges = Mask.of(grid.to_upright(voxels)), np.flatnonzero(np.diff(voxels.ravel(), prepend=False, append=False))
    assert to_edges(mask, grid) == edges.tolist()
    assert from_edges(edges.tolist(), grid, "it") == mask


@given(grid=GRIDS, count=st.sampled_from([2, 300]))
def test_itk_and_pynrrd_read_a_label_map_as_it_was_written(tmp_path_factory, grid, count):
    path, names = tmp_path_factory.mktemp("nrrd") / "l.nrrd", [f'肝 "{n}" \\n:=' for n in range(count)]
    labels = np.random.default_rng(0).integers(0, count + 1, grid.upright.shape)
    write_labels(labels, grid, names, path)
    image = sitk.ReadImage(path)
    assert Grid.of(image).matches(grid, tolerance_voxels=1e-6)
    assert json.loads(image.GetMetaData(NAMES_FIELD)) == names
    assert np.array_equal(sitk.GetArrayFromImage(image), grid.from_upright(labels))
    assert np.array_equal(nrrd.read(str(path), index_order="C")[0], grid.from_upright(labels))


@given(GRIDS, st.integers(0, 2))
def test_an_axis_keeps_its_length_on_the_upright_grid(grid, axis):
    assert grid.upright.shape[grid.upright_axis(axis)] == grid.size_ijk[axis]
