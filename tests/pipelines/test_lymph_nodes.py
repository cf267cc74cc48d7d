from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from ctlabel.errors import Refusal
from ctlabel.imaging.boxes import LesionBox
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.mask import Mask, separate, union
from ctlabel.imaging.measuring import measure_lesion
from ctlabel.imaging.resampling import resample
from ctlabel.imaging.volume import Volume
from ctlabel.metrics.overlap import dice
from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.pipeline import Case, Truth
from ctlabel.pipelines.lymph_node.candidates import disc_filter, disc_response, node_candidates
from ctlabel.pipelines.lymph_node.detection import find_nodes
from ctlabel.pipelines.lymph_node.examples import node_example
from ctlabel.pipelines.lymph_node.fitting import published_rate
from ctlabel.pipelines.lymph_node.network import MultiViewNet, cut_views
from ctlabel.pipelines.lymph_node.pipeline import LymphNode
from ctlabel.pipelines.lymph_node.region import HEART
from ctlabel.pipelines.lymph_node.search import search_of
from ctlabel.synthetic.shapes import Space, smooth_noise
from tests.support.nodes import chest_with_nodes, literal_response

MODEL, ONE_MM = LymphNode(), np.ones(3)
SHIPPED = Weights.load(MODEL.learner.shipped)


@cache
def case(seed=5):
    scan = chest_with_nodes(seed)
    return Case(scan.volume, scan.truth)


def test_the_disc_filter_is_the_formula():
    plane = smooth_noise((70, 90), 8, np.random.default_rng(0))
    for sigma in (2.5, 8.4):
        ours, literal = disc_response(plane, sigma)[2:-2, 2:-2], literal_response(plane, sigma)[2:-2, 2:-2]
        assert np.abs(ours - literal).max() < 1e-3 * literal.max()


def test_a_node_is_one_candidate_even_against_contrast_and_a_vessel_in_plane_is_none():
    space = Space(Grid((120, 100, 40), (1, 1, 1)))
    hu = np.full(space.shape, -100, np.float32)
    hu[space.ellipsoid((30, 30, 20), (8, 8, 12)) | space.ellipsoid((80, 30, 20), 6)] = 20
    hu[space.tube([(98, 30, -9), (98, 30, 50)], 12)] = 300
    hu[space.tube([(-20, 75, 20), (140, 75, 20)], 5)] = 40
    response, diameters = disc_filter(hu, np.ones(hu.shape, bool), ONE_MM)
    centres = node_candidates(response, diameters, ONE_MM)
    assert np.abs(np.argwhere(centres) - [(20, 30, 30), (20, 30, 80)]).max() <= 1
    assert response[20, 30, 30] == pytest.approx(1, abs=0.1)
    assert centres[centres > 0] == pytest.approx([16, 12], abs=1.5)


def test_the_region_leaves_out_lungs_organs_spine_and_abdomen():
    search, truth = search_of(case()), case().structures
    points = search.grid.to_lps(np.argwhere(search.region[::2, ::2, ::2])[:, ::-1] * 2)
    at = tuple(case().volume.grid.to_index(points).round().astype(int).T[::-1])
    for name in ("right_lung", "left_lung", "heart", "aorta", "liver"):
        assert truth[name][at].mean() < 0.02, name
    assert np.mean(case().volume.hu[at] > 300) < 0.002
    assert (
        np.count_nonzero(truth["lymph_node"][at]) * 0.008
        > 0.8 * truth["lymph_node"].sum() * case().volume.grid.voxel_ml
    )


def test_what_lies_inside_an_organ_is_no_node():
    search, nodes = search_of(case()), case().structures["lymph_node"]
    taken_in = replace(
        search, organs=np.where(resample(nodes, case().volume.grid, search.grid) > 0.1, HEART, search.organs)
    )
    covered = [
        sum(node.mask.overlap(Mask.of(nodes)) for node in find_nodes(case().volume, one, SHIPPED, 0.3)) / nodes.sum()
        for one in (search, taken_in)
    ]
    assert (covered[0] > 0.7, covered[1]) == (True, 0)


def test_the_network_and_its_schedule_are_the_papers():
    towers = MultiViewNet().towers
    widths = [[layer.out_channels for layer in tower if isinstance(layer, torch.nn.Conv2d)] for tower in towers]
    assert widths == [[16, 16, 32, 32, 64, 64, 128]] * 3
    assert sum(isinstance(layer, torch.nn.MaxPool2d) for layer in towers[0]) == 3
    assert [published_rate(epoch) for epoch in (0, 1, 199)] == [0.01, 0.0095, 1e-4]


def test_the_views_are_axial_coronal_and_sagittal():
    z, y, x = np.indices((60, 60, 60))
    views = cut_views(10_000 * z + 100 * y + x, np.array([[30, 30, 30]]))[0]
    steps = [(view[1, 0] - view[0, 0], view[0, 1] - view[0, 0]) for view in views]
    assert np.allclose(steps, 1.4 * np.array([(100, 1), (10_000, 1), (10_000, 100)]), atol=0.2)


def test_nodes_are_found_outlined_and_measured():
    outcome = MODEL.predict(case(), SHIPPED, {"sensitivity": "normal"})
    found = separate(outcome.labels)
    assert len(found) == len(outcome.findings) <= 6
    for node in separate(case().structures["lymph_node"]):
        best = max(found, key=node.overlap)
        assert dice(best.full(outcome.labels.shape), node.full(outcome.labels.shape)) > 0.75
    assert all(finding["enlarged"] == (finding["short_axis_mm"] >= 10) for finding in outcome.findings)


@given(
    st.tuples(st.floats(5, 9), st.floats(9, 13), st.floats(7, 13)),
    st.tuples(*[st.floats(-3, 3)] * 3),
    st.tuples(st.floats(0.5, 1), st.floats(0.5, 1), st.floats(0.6, 2.5)),
    st.sampled_from([0, 0.5]),
)
def test_the_short_axis_of_any_ellipsoid_is_within_a_mm(radii, turn, spacing, tilt):
    axes, slanted = Rotation.from_rotvec(turn).as_matrix(), Rotation.from_rotvec((tilt, 0, 0)).as_matrix()
    size = np.ceil(40 / np.array(spacing))
    grid = Grid.from_steps(size, slanted * spacing, -slanted @ (size * spacing / 2))
    node = LesionBox((0.2, 0.1, 0.3), tuple(2 * np.array(radii)), tuple(axes.ravel())).ellipsoid(grid)
    axial = (axes @ np.diag(np.power(radii, -2.0)) @ axes.T)[:2, :2]
    measured = measure_lesion(node, Volume(np.zeros(grid.shape, np.int16), grid))
    assert measured["short_axis_mm"] == pytest.approx(2 / np.sqrt(np.linalg.eigvalsh(axial)[1]), abs=1)


def test_an_added_node_is_a_positive_without_a_candidate_and_a_partial_label_has_no_negatives():
    search, rng = search_of(case()), np.random.default_rng(0)
    in_the_heart = np.zeros(search.hu.shape, bool)
    in_the_heart[tuple(np.argwhere(search.organs == 1).mean(axis=0).astype(int))] = True
    complete, partial = (
        node_example(search, in_the_heart, np.full(search.hu.shape, unknown), rng, turns=1) for unknown in (False, True)
    )
    assert (len(complete["positives"]), len(complete["negatives"])) == (2, len(search.candidates()))
    assert (len(partial["positives"]), len(partial["negatives"])) == (2, 0)
    with pytest.raises(Refusal, match="only partly annotated"):
        MODEL.learner.fit([partial], SHIPPED, {"views": "three"}, Budget(steps=1))


@pytest.mark.training
def test_deleted_findings_are_not_found_again_and_the_kept_ones_are():
    nodes = separate(case().structures["lymph_node"])[0].full(case().volume.hu.shape)
    assert MODEL.learner.score(case(), {"lymph_node": Truth(nodes)}, SHIPPED) < 1
    examples = MODEL.learner.prepare(case(), {"lymph_node": Truth(nodes)}, {})
    weights = MODEL.learner.fit(examples, SHIPPED, {"views": "three"}, Budget(steps=120))
    assert MODEL.learner.score(case(), {"lymph_node": Truth(nodes)}, weights) == 1


@pytest.mark.training
def test_deleting_a_kind_of_node_carries_to_other_patients_and_keeping_it_does_too():
    def retrained(nodes_kept):
        examples = []
        for patient in map(case, (5, 6, 7)):
            nodes = union(separate(patient.structures["lymph_node"])[:nodes_kept])
            examples += MODEL.learner.prepare(patient, {"lymph_node": Truth(nodes.full(patient.volume.hu.shape))}, {})
        return MODEL.learner.fit(examples, SHIPPED, {"views": "three"}, Budget(steps=120))

    def confidences(patient, weights):
        found = find_nodes(patient.volume, search_of(patient), weights, 0.05)
        nodes = separate(patient.structures["lymph_node"])
        return [max((one.confidence for one in found if one.mask.overlap(node)), default=0) for node in nodes]

    with_both, without_the_upper = retrained(2), retrained(1)
    for unseen in map(case, (1, 2, 3, 4)):
        lower, upper = confidences(unseen, with_both)
        assert min(lower, upper) > 0.5
        assert confidences(unseen, without_the_upper)[1] < upper - 0.1
