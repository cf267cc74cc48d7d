"""Tracing a branch, rooting a tree at the aorta, and air that is no lung."""

import numpy as np
from scipy import ndimage

import ctlabel
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.mask import Mask, union
from ctlabel.imaging.volume import Volume
from ctlabel.metrics.overlap import dice
from ctlabel.pipelines.coronary.trees import rooted_trees
from ctlabel.synthetic.shapes import Space
from tests.support.scans import array, chest

GRID = Grid((100, 90, 80), (0.7, 0.7, 0.7))
SPACE = Space(GRID)


def test_two_points_trace_a_bent_branch_and_leave_out_the_chamber_beside_it():
    course = [(10, 12, 10), (22, 30, 18), (40, 38, 32), (58, 30, 45)]
    branch, chamber = SPACE.tube(course, 1.6), SPACE.ellipsoid((38, 16, 28), 13)
    hu = ndimage.gaussian_filter(np.where(branch | chamber, 380.0, -80.0), 0.7)
    hu += np.random.default_rng(0).normal(0, 25, hu.shape)
    points = GRID.to_index(np.array([course[0], course[-1]])).round().astype(int).tolist()
    result = ctlabel.predict(
        "prompt", Volume(hu.astype(np.int16), GRID).image(), options={"structure": "coronary_artery"}, points=points
    )
    drawn = array(result.image()) > 0
    assert (dice(drawn, branch) > 0.75, (drawn & chamber).sum()) == (True, 0)


def test_a_tree_is_kept_across_a_gap_but_only_if_it_reaches_the_aorta():
    root = SPACE.ellipsoid((10, 10, 10), 8)
    near, far = SPACE.tube([(15, 12, 12), (35, 15, 15)], 1.5), SPACE.tube([(42, 15, 15), (65, 20, 20)], 1.5)
    stray = SPACE.tube([(10, 52, 48), (62, 52, 48)], 1.5)
    brightness = (root | SPACE.tube([(15, 12, 12), (35, 15, 15), (42, 15, 15)], 1.5) | far | stray).astype(np.float32)
    trees = rooted_trees(np.where(near | far | stray, 0.9, 0.1 * brightness), brightness, root, GRID.spacing_kji)
    assert (len(trees), union(trees).overlap(Mask.of(stray))) == (1, 0)
    assert Mask.of(near | far) - trees[0] == Mask.of(0 * root > 0)


def test_a_pneumothorax_is_left_out_of_the_lung_with_a_note():
    scan = chest(1, spacing_mm=(1.6, 1.6, 2.5))
    lung, hu = scan.truth["right_lung"], scan.volume.hu.copy()
    front = np.percentile(np.nonzero(lung)[1], 35)
    air = lung & (np.arange(hu.shape[1])[:, None] < front)
    hu[air] = np.random.default_rng(0).normal(-1000, 8, air.sum())
    result = ctlabel.predict("lung", scan.volume.grid.image(hu))
    found = array(result.image()) == 1
    assert (found[air].mean() < 0.15, found[lung & ~air].mean() > 0.9) == (True, True)
    assert "pneumothorax" in " ".join(result.notes)
