import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.spatial.transform import Rotation

import ctlabel
from ctlabel.imaging.morphology import erode
from ctlabel.metrics.overlap import dice
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.heart.fitting import from_weights
from ctlabel.pipelines.heart.landmarks import directions, landmarks_of, mask_of
from ctlabel.pipelines.heart.pipeline import HeartLearner
from ctlabel.pipelines.heart.profiles import Pyramid
from ctlabel.pipelines.heart.shapes import ShapeModel
from public_data.scans import chest_scan
from tests.support.scans import angiogram, array, chest, labelled_site, reoriented, turned


def test_known_modes_are_recovered_from_moved_turned_and_scaled_shapes():
    rng, (x, y, z) = np.random.default_rng(0), directions().T
    base, zero = directions() * (60, 45, 50), 0 * x
    modes = np.array([np.column_stack([x * y * z, zero, zero]), np.column_stack([zero, zero, x**2 - y**2])])
    modes /= np.linalg.norm(modes, axis=(1, 2), keepdims=True)
    scores = rng.normal(0, (60, 30), (200, 2))
    shapes = [
        Rotation.from_rotvec(rng.normal(0, 0.15, 3)).apply(base + np.tensordot(score, modes, 1)) * rng.uniform(0.8, 1.2)
        + rng.normal(0, 40, 3)
        for score in scores
    ]
    model = ShapeModel.of(np.stack(shapes))
    assert model.deviations == pytest.approx(scores.std(axis=0), rel=0.05)
    assert np.degrees(subspace_angles(model.modes.reshape(2, -1).T, modes.reshape(2, -1).T)).max() < 4


def test_landmarks_give_back_their_mask():
    scan = angiogram()
    truth, grid = scan.truth["heart"], scan.volume.grid
    assert dice(mask_of(landmarks_of(truth, grid), grid), truth) > 0.95


def test_an_unseen_heart_is_reached_from_a_displaced_start():
    scan, model = angiogram(), from_weights(Weights.load(HeartLearner.shipped))
    truth, grid, pyramid = scan.truth["heart"], scan.volume.grid, Pyramid.of(scan.volume)
    start = grid.to_lps(np.argwhere(truth).mean(axis=0)[::-1]) + np.array([14, -10, 10])
    fit = model.from_centre(pyramid, start)
    assert dice(mask_of(model.shapes.mean + start, grid), truth) < 0.8
    assert dice(mask_of(model.surface(pyramid, fit), grid), truth) >= 0.9
    assert np.abs(fit.parameters[7:]).max() <= 3


def test_it_places_itself_on_an_oblique_scan():
    scan = chest(2)
    finding = ctlabel.predict("heart", reoriented(turned(scan.volume, (8, -6, 12)), "IAL")).findings[0]
    centre = scan.volume.grid.to_lps(np.argwhere(scan.truth["heart"]).mean(axis=0)[::-1])
    assert np.linalg.norm(finding["centre_lps_mm"] - centre) < 4
    assert finding["volume_ml"] == pytest.approx(scan.truth["heart"].sum() * scan.volume.grid.voxel_ml, rel=0.1)


def test_on_a_real_scan_it_agrees_with_the_network_and_stays_out_of_the_liver(public_data):
    image = chest_scan("LIDC-IDRI-0002").image()
    heart, organs, liver = (array(ctlabel.predict(model, image).image()) for model in ("heart", "mediastinum", "liver"))
    assert dice(heart > 0, organs == 1) > 0.85
    assert np.count_nonzero(heart & (liver > 0)) < 0.02 * np.count_nonzero(heart)


def test_it_refits_to_a_sites_own_convention(tmp_path, ctlabel_command):
    scans = {f"p{seed}": chest(seed, spacing_mm=(3.0, 3.0, 3.0)) for seed in range(5)}
    labelled_site(tmp_path, {s: (c.volume, {"heart": erode(c.truth["heart"], 6.5, 3.0)}) for s, c in scans.items()})
    assert "Version 1. Now served" in ctlabel_command("train", "heart", "--studies", tmp_path)[1]
    unseen = chest(7)
    before, after = (
        array(ctlabel.predict("heart", unseen.volume.image(), studies=s).image()) > 0 for s in (None, tmp_path)
    )
    wanted = erode(unseen.truth["heart"], 6.5, unseen.volume.grid.spacing_kji)
    assert np.sum(after != wanted) < np.sum(before != wanted) / 2
