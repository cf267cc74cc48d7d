from dataclasses import asdict

import numpy as np
import pytest
import torch

from ctlabel.imaging.morphology import dilate
from ctlabel.imaging.resampling import resample
from ctlabel.imaging.volume import volume_from_array
from ctlabel.learning.versions import load_weights
from ctlabel.networks.training import Budget
from ctlabel.pipelines.common.pipeline import Case, Truth
from ctlabel.pipelines.common.transform import to_meta_tensor
from ctlabel.pipelines.lung import features
from ctlabel.pipelines.lung.classical import threshold
from ctlabel.pipelines.lung.pipeline import LungLearner, segment_lungs
from ctlabel.pipelines.lung.refinement import Refined, merge
from ctlabel.pipelines.lung.slices import Design, stack_of
from ctlabel.pipelines.lung.transforms import FusedFeaturesd
from ctlabel.pipelines.lung.unet import UNet2d
from ctlabel.synthetic.lung_disease import DiseasedChest
from tests.support.scans import chest, small_scan

LEARNER = LungLearner()
SHIPPED = load_weights(LEARNER.shipped)


def diseased(kind, scan):
    ill = DiseasedChest.healthy(
        scan.volume.grid, scan.volume.hu, scan.truth["right_lung"] + 2 * scan.truth["left_lung"].astype(np.uint8)
    )
    ill.insert(kind, 1, 70, np.random.default_rng(4))
    return volume_from_array(ill.hu, ill.grid, kind), ill.lesions > 0


def step_edge(noise=30):
    clean = np.where(np.arange(48) < 24, -850, 40) * np.ones((48, 1))
    return (clean + np.random.default_rng(0).normal(0, noise, clean.shape)).astype(np.float32)


def test_depth_three_has_the_papers_18_convolutions():
    network = UNet2d(1, depth=3, width=4)
    assert sum(isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d) for layer in network.modules()) == 18


def test_denoising_keeps_the_edge_and_sharpening_steepens_it():
    noisy = step_edge()
    smooth = features.denoise(noisy)
    assert smooth[:, :20].std() < 0.6 * noisy[:, :20].std()
    assert np.diff(smooth.mean(axis=0))[23] == pytest.approx(890, abs=25)
    assert np.diff(features.sharpen(smooth).mean(axis=0))[23] > 1100


@pytest.mark.parametrize("noise", [5, 60])
def test_canny_adapts_to_the_noise(noise):
    edges = features.adaptive_canny(step_edge(noise))
    assert edges[:, 22:26].any(axis=1).all()
    assert edges[:, :20].sum() + edges[:, 28:].sum() == 0


def test_the_texture_filter_lowers_entropy_and_keeps_the_edge():
    def entropy(grey):
        shares = np.histogram(grey, 64, (0, 1))[0] / grey.size
        return -(shares[shares > 0] * np.log2(shares[shares > 0])).sum()

    grey = features.window(step_edge(50), features.WIDE_HU)
    filtered = features.lower_entropy(grey)
    assert entropy(filtered) < entropy(grey) - 0.8
    assert np.diff(filtered.mean(axis=0))[23] > 0.6


def test_fusion_is_the_equal_mean_of_histograms():
    colour, texture, fused = (
        features.slice_features(step_edge(), name)[: features.BINS] for name in features.FEATURE_SETS[1:]
    )
    assert np.allclose(fused, (colour + texture) / 2)
    assert np.allclose(fused.sum(axis=0), 1, atol=1e-5)


def test_the_features_are_also_a_transform():
    scan = small_scan()
    channels = FusedFeaturesd()({"image": to_meta_tensor(scan.hu, scan.grid)})["features"].numpy()
    assert np.array_equal(
        channels[..., 3].swapaxes(1, 2), features.slice_features(scan.hu[3].astype(np.float32), "fused")
    )


def test_a_local_histogram_counts_its_block():
    channel = np.random.default_rng(0).integers(256, size=(9, 9)).astype(np.uint8)
    assert np.allclose(features.local_histogram(channel)[:, 4, 3], np.histogram(channel[2:7, 1:6], 8, (0, 256))[0] / 25)


@pytest.mark.parametrize("kind", ["wall_mass", "hilar_mass"])
def test_the_shipped_network_takes_in_a_mass_that_thresholding_misses(kind):
    volume, mass = diseased(kind, chest())
    assert np.mean(segment_lungs(volume, None)[0][mass] == 1) < 0.4
    assert np.mean(segment_lungs(volume, SHIPPED)[0][mass] == 1) > 0.7


def test_it_leaves_an_effusion_out():
    volume, fluid = diseased("effusion", chest())
    assert np.mean(segment_lungs(volume, SHIPPED)[0][fluid] > 0) < 0.2


def test_uncertainty_rises_with_disease_and_not_with_the_number_of_voxels():
    coarse, fine = (
        LEARNER.appraise(Case(chest(1, spacing_mm=mm).volume), SHIPPED) for mm in ((2.5, 2.5, 3.0), (1.25, 1.25, 1.5))
    )
    ill = LEARNER.appraise(Case(diseased("wall_mass", chest())[0]), SHIPPED)
    assert ill.uncertainty - coarse.uncertainty > 3 * abs(fine.uncertainty - coarse.uncertainty)


def labelled(seed):
    scan = chest(seed, spacing_mm=(4.0, 4.0, 3.0))
    return Case(scan.volume), {name: Truth(scan.truth[name]) for name in ("right_lung", "left_lung")}


@pytest.mark.training
def test_the_published_configuration_learns_the_lungs_from_nothing():
    design = Design("fused", 3, 4, 256, "no")
    settings = {**asdict(design), "gan": "yes"}
    examples = LEARNER.prepare(*labelled(1), settings)
    untrained, trained = (LEARNER.fit(examples, SHIPPED, settings, Budget(steps=steps)) for steps in (1, 100))
    assert Design.of(trained.settings) == design
    assert LEARNER.score(*labelled(2), untrained) < 0.7  # so the score below is not thresholding's
    assert LEARNER.score(*labelled(2), trained) > 0.95


def test_a_lung_that_nobody_drew_is_not_background():
    scan = chest()
    example = LEARNER.prepare(Case(scan.volume), {"right_lung": Truth(scan.truth["right_lung"])}, asdict(Design()))[0]
    known = example["weight"] > 0
    assert not known[example["hints"][:, 1] > 200].any()
    assert known[example["hints"][:, 0] > 200].mean() > 0.99


def test_bronchi_that_the_network_takes_in_stay_when_it_also_leaves_out_the_hila():
    scan = chest(3)
    thresholded = threshold(scan.volume)
    stack, grid = stack_of(thresholded, 128), thresholded.grid
    bronchi = resample(scan.truth["bronchi"], scan.volume.grid, grid) > 0.5
    bronchi[..., grid.shape[2] // 2 :] = False
    wanted = np.where(bronchi, 1, np.where(dilate(bronchi, 20, grid.spacing_kji), 0, thresholded.lungs))
    shares = np.stack([resample(wanted == side, grid, stack.grid) for side in (1, 2)])
    assert (merge(thresholded, Refined(stack, shares))[bronchi] == 1).mean() > 0.7
