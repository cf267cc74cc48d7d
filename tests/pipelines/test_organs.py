"""The `mediastinum` and `liver` models."""

import numpy as np
import pytest
import torch

import ctlabel
from ctlabel.engine.engine import Engine
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.mask import label_map, separate
from ctlabel.imaging.morphology import dilate, erode
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.volume import Volume
from ctlabel.metrics.overlap import dice
from ctlabel.networks import inference, unet
from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.pipeline import Case, Truth
from ctlabel.pipelines.liver.regions import cut_regions, place_regions, slab_mean
from ctlabel.pipelines.mediastinum.pipeline import ORGANS, MediastinumLearner
from ctlabel.synthetic.liver import textured_liver
from ctlabel.synthetic.shapes import Space
from tests.support.scans import array, chest, reoriented


def test_folding_loses_nothing():
    x = torch.rand(2, 3, 4, 6, 8)
    assert torch.equal(unet.unfold(unet.fold(x)), x)
    assert torch.equal(unet.fold(x)[1, 8 + 5, 1, 2, 3], x[1, 1, 3, 4, 7])


def test_the_organs_are_found_whatever_the_axis_order():
    scan = chest(3)
    result = ctlabel.predict("mediastinum", reoriented(scan.volume.image(), "SRA"))
    labels = array(reoriented(result.image(), "LPS"))
    for value, (organ, least) in enumerate(zip(ORGANS, (0.85, 0.8, 0.8, 0.5), strict=True), 1):
        assert dice(labels == value, scan.truth[organ]) > least, organ
    assert "model-labelled" in result.validation


def test_slabs_of_a_long_scan_join_up(monkeypatch):
    weights = Weights.load(MediastinumLearner.shipped)
    whole = inference.predict(chest(3).volume, weights).probabilities > 0.5
    monkeypatch.setattr(inference, "SLAB", 48)
    assert dice(inference.predict(chest(3).volume, weights).probabilities > 0.5, whole) > 0.98


def retrained(start, case, truth, steps):
    learner = MediastinumLearner()
    settings = learner.planned({}, start, [(case, truth)])
    return learner.fit(
        learner.prepare(Case(case.volume, parent=start), truth, settings), start, settings, Budget(steps=steps)
    )


def test_a_correction_of_one_organ_carries_to_another_patient_and_spares_the_other_organs():
    learner, cases = MediastinumLearner(), []
    for scan in (chest(3), chest(1)):
        wider = dilate(scan.truth["aorta"], 6, scan.volume.grid.spacing_kji) & ~scan.truth["heart"]
        cases.append((Case(scan.volume), {"aorta": Truth(wider)}))
    start, unseen = Weights.load(learner.shipped), cases[1][0].volume
    accepted = {"heart": Truth(chest(3).truth["heart"], corrected=False)}
    weights = retrained(start, cases[0][0], cases[0][1] | accepted, steps=90)
    assert learner.score(*cases[1], weights) > learner.score(*cases[1], start) + 0.05
    # A later run on another organ keeps both the shipped trachea and the corrected aorta.
    later = retrained(weights, cases[0][0], {"heart": Truth(chest(3).truth["heart"])}, steps=2)
    shipped, first, second = (learner.segment(unseen, one) for one in (start, weights, later))
    assert second["aorta"] == first["aorta"]
    assert second["trachea"] == first["trachea"]
    assert all(first[n].differences(shipped[n]) < 0.02 * shipped[n].count for n in ("heart", "trachea", "esophagus"))


@pytest.mark.parametrize("model", ["mediastinum", "lymph_node", "heart"])
def test_an_abdomen_is_refused_by_name(public_data, model):
    with pytest.raises(ctlabel.Refusal, match=r"HCC_007_portal.* has no (mediastinum|whole heart) in view"):
        ctlabel.predict(model, public_data / "liver" / "HCC_007_portal.nii.gz")


def test_a_scan_above_the_liver_is_refused():
    with pytest.raises(ctlabel.Refusal, match="no liver in view"):
        ctlabel.predict("liver", chest(3).volume.image()[:, :, 50:])


def test_the_liver_goes_on_under_its_regions():
    result = Engine().run("liver", textured_liver(1, 0))
    masks = result.masks()
    assert masks["liver"].count == np.count_nonzero(result.upright_labels) > masks["liver_roi"].count > 0
    assert {region.voxels.shape for region in separate(result.upright_labels == 2)} == {(1, 38, 38)}


@pytest.mark.parametrize(("parenchyma", "tumour", "vessel"), [(105, 75, 170), (55, 42, 35)])
def test_regions_avoid_vessels_the_edge_and_a_tumour_larger_than_the_rest(parenchyma, tumour, vessel):
    grid, rng = Grid((260, 200, 24), (0.75, 0.75, 3.0)), np.random.default_rng(0)
    space = Space(grid)
    liver = space.ellipsoid((97, 75, 36), (92, 70, 80))
    mass, vein = liver & (space.x > 88), space.tube([(10, 70, 0), (80, 80, 70)], 3)
    hu = np.select([vein, mass, liver], [vessel, tumour, parenchyma], -100) + rng.normal(0, 12, grid.shape)
    regions = place_regions(hu, liver, grid.spacing_kji)
    placed = label_map(regions, grid.shape) > 0
    assert len(separate(placed)) == len(regions) >= 6
    assert not (placed & (mass | vein | ~erode(liver, 3, grid.spacing_kji))).any()


def test_real_regions_are_in_parenchyma_and_not_in_the_tumour(public_data):
    result = Engine().run("liver", read_volume(public_data / "liver" / "HCC_009_portal.nii.gz"))
    regions = [finding for finding in result.findings if finding["label"] == "liver_roi"]
    liver = result.findings[0]
    assert len(regions) >= 6
    # The tumour fills the left lobe, and is the darker.
    assert all(r["centre_lps_mm"][0] < liver["centre_lps_mm"][0] and r["mean_hu"] > liver["mean_hu"] for r in regions)


def test_a_moved_or_roughly_painted_region_is_cut_around_its_middle():
    hu, painted = np.arange(3 * 90 * 90, dtype=np.float32).reshape(3, 90, 90), np.zeros((3, 90, 90), bool)
    painted[1, 20:58, 30:68] = painted[2, 40:50, 0:10] = painted[0, 5, 5:8] = True
    first, second = cut_regions(hu, painted, np.array([5, 1, 1]))
    assert np.array_equal(first, hu[1, 20:58, 30:68])
    assert np.array_equal(second, hu[2, 26:64, 0:38])


def test_thin_slices_are_averaged_to_five_mm():
    volume = Volume(np.arange(9).reshape(9, 1, 1) ** 2, Grid((1, 1, 9), (1, 1, 1)))
    assert slab_mean(volume.hu, 4, 1.0).item() == pytest.approx(np.mean([4, 9, 16, 25, 36]))
    assert slab_mean(volume.hu, 4, 2.5).item() == pytest.approx(0.25 * 9 + 0.5 * 16 + 0.25 * 25)
    assert slab_mean(volume.hu, 4, 10.0).item() == 16
