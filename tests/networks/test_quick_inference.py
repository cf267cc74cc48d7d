"""What makes networks quick leaves their answers as they were."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.networks.nets import BasicUNet

from ctlabel import parallel
from ctlabel.engine.engine import Engine
from ctlabel.networks import fusing, runtime
from ctlabel.networks.unet import FoldedUNet
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.cubes import Cube, cut_straight
from ctlabel.pipelines.coronary.vnet import VNet
from ctlabel.pipelines.lung.unet import UNet2d
from ctlabel.pipelines.lymph_node.network import MultiViewNet
from ctlabel.pipelines.nodule import screening
from ctlabel.pipelines.nodule.candidates import find_candidates
from ctlabel.pipelines.nodule.learner import NoduleLearner
from ctlabel.pipelines.nodule.networks import NoduleUNet, Screen
from ctlabel.pipelines.nodule.plain_unet import PlainUNet
from ctlabel.pipelines.nodule.region import lung_region
from public_data.scans import chest_scan
from tests.support.scans import chest

WIDTHS = [4, 8, 12, 20, 44, 4]
NETWORKS = {
    "lung": (lambda: UNet2d(3, depth=2, width=4), (2, 3, 16, 16)),
    "organs": (lambda: FoldedUNet(2), (1, 1, 16, 32, 16)),
    "screen": (lambda: Screen(3), (2, 3, 24, 24, 24)),
    "outliner": (lambda: PlainUNet(5, WIDTHS), (1, 5, 32, 32, 32)),
    "published": (lambda: NoduleUNet(width=2), (1, 1, 16, 32, 32)),
    "views": (MultiViewNet, (2, 3, 32, 32)),
    "coronary": (lambda: VNet(2, 3), (1, 2, 16, 32, 32)),
}


def with_learnt_norms(network):
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d | torch.nn.BatchNorm3d):
            layer.running_mean.normal_(0, 0.1), layer.running_var.uniform_(0.1, 0.4), layer.bias.data.normal_(0, 0.2)
    return network.eval()


@pytest.mark.parametrize("has_onednn", [True, False])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_fused_network_answers_as_it_did_on_a_cpu_without_bfloat16(name, has_onednn, monkeypatch):
    for module in (fusing, runtime):
        monkeypatch.setattr(module, "has_bfloat16", lambda: False)
    if not has_onednn:  # as on Apple's processors
        monkeypatch.setattr(fusing, "_has_onednn", lambda: False)
    torch.manual_seed(0)
    network = with_learnt_norms(NETWORKS[name][0]())
    fused, batch = copy.deepcopy(network), 100 * torch.randn(NETWORKS[name][1])
    fusing.fuse(fused)
    expected = network(batch)
    assert (runtime.infer(runtime.on_device(fused), batch) - expected).abs().max() < 1e-3 * expected.std()
    assert name == "coronary" or any(isinstance(layer, fusing._Fused) for layer in fused.modules())


def test_the_plain_unet_is_monais():
    torch.manual_seed(0)
    theirs = with_learnt_norms(BasicUNet(3, 5, 1, WIDTHS, act="relu", norm="batch", bias=False))
    ours, batch = PlainUNet(5, WIDTHS).eval(), torch.randn(1, 5, 32, 32, 32)
    ours.load_state_dict(theirs.state_dict())
    assert torch.equal(ours(batch), theirs(batch))


@given(st.integers(0, 10_000), st.floats(0.5, 5), st.sampled_from(["border", "zeros"]))
def test_many_straight_cubes_are_cut_as_each_is_sampled(seed, step_mm, beyond):
    rng, spacing = np.random.default_rng(seed), np.array([2.0, 0.8, 0.7])
    hu, centres = rng.integers(-1000, 400, (12, 30, 34), np.int16), rng.uniform(-3, 27, (5, 3))
    all_but_straight = np.eye(3) * (1 - 1e-9)
    sampled = torch.stack([Cube(centre, step_mm, 6, all_but_straight).cut(hu, spacing, beyond) for centre in centres])
    assert torch.allclose(cut_straight(hu, spacing, centres, step_mm, 6, beyond), sampled, atol=0.1)


def test_giving_up_early_on_hopeless_candidates_loses_none_that_all_views_would_pass(public_data):
    volume, weights = chest_scan("LIDC-IDRI-0006"), Weights.load(NoduleLearner.shipped)
    region = lung_region(volume, Engine().run("lung", volume).upright_labels > 0)
    rows = find_candidates(region.hu, region.lungs)[:600]
    whole, early = (screening.screen_chances(region.hu, rows, weights, first_bar=0.05, bar=bar) for bar in (0, 0.7))
    assert np.array_equal(np.flatnonzero(early), np.flatnonzero(whole >= 0.7))
    assert 3 <= np.count_nonzero(early) < np.count_nonzero(whole) / 3


def test_a_chest_is_the_same_on_one_core_and_on_four(monkeypatch):
    results = []
    for cores in (1, 4):
        monkeypatch.setattr(parallel, "cores", lambda cores=cores: cores)
        results.append(Engine().run("chest", chest(nodules_mm=(14,)).volume))
    assert results[0].masks() == results[1].masks()
    assert results[0].masks()["lung_nodule"]
    assert results[0].findings == results[1].findings
