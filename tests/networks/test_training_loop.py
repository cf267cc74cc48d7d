import pytest
import torch

from ctlabel.errors import Refusal
from ctlabel.networks import training
from ctlabel.networks.runtime import forward, on_device
from ctlabel.networks.training import Budget, adam, train_network
from ctlabel.pipelines.common.options import Option, parse_options


def fit(budget, fail_at=None):
    torch.manual_seed(0)
    network, steps = torch.nn.Conv2d(3, 3, 3, padding=1), []

    def loss(rng):
        if len(steps) == fail_at:
            raise KeyboardInterrupt
        steps.append(rng.random())
        batch = torch.from_numpy(rng.standard_normal((2, 3, 8, 8))).float()
        return (forward(network, batch).cpu() - batch).square().mean()

    train_network("net", network, loss, budget, adam(0.02))
    return network, steps


def test_an_interrupted_run_ends_exactly_where_an_unbroken_one_does(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        fit(Budget(steps=20, checkpoints=tmp_path), fail_at=12)
    resumed, later_steps = fit(Budget(steps=20, checkpoints=tmp_path))
    unbroken, all_steps = fit(Budget(steps=20))
    assert later_steps == all_steps[12:]
    assert torch.allclose(resumed.weight, unbroken.weight)


def test_parts_of_a_budget_report_one_progress():
    reports = []
    fit(Budget(steps=8, report=reports.append).part(0.5, 1))
    assert reports == [0.5, 0.625, 0.75, 0.875]


def test_divergence_is_a_failure():
    network = torch.nn.Linear(1, 1)
    with pytest.raises(Refusal, match="diverged"):
        train_network("net", network, lambda rng: network.weight.sum() * torch.nan, Budget(steps=2), adam(1))


def test_gradients_are_right_for_a_volume_two_voxels_deep():
    convolution, batch = on_device(torch.nn.Conv3d(64, 64, 3, padding=1)), torch.randn(6, 64, 2, 2, 2)
    (exact,) = torch.autograd.grad(convolution(batch.to(convolution.weight.device)).square().mean(), convolution.weight)
    for _ in range(5):
        (fast,) = torch.autograd.grad(forward(convolution, batch).square().mean(), convolution.weight)
        assert (fast - exact).norm() < 0.02 * exact.norm()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"mode": "../x"}, "choose a, b"),
        ({"n": 1.5}, "from 1 to 9"),
        ({"n": 10}, "from 1 to 9"),
        ({"gpus": 0}, "options are mode, n"),
    ],
)
def test_a_wrong_option_lists_the_valid_ones(given, message):
    declared = [Option("mode", "a", "", ("a", "b")), Option("n", 2, "", limits=(1, 9))]
    assert parse_options(declared, {"mode": ["b", "a"], "n": "3"}, "m") == {"mode": "b", "n": 3}
    with pytest.raises(Refusal, match=message):
        parse_options(declared, given, "m")
