"""Choosing where networks run, and what a command has to import before it can."""

import subprocess
import sys

import pytest
import torch

from ctlabel.errors import Refusal
from ctlabel.networks.runtime import DEVICE_VARIABLE, device
from tests.support.scans import chest, write


@pytest.fixture
def broken_gpu(monkeypatch):
    def fail(*arguments, **more):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", fail)


def test_a_gpu_that_does_not_work_gives_way_to_the_cpu_with_a_note(broken_gpu, caplog):
    assert device.__wrapped__().type == "cpu"
    assert "no kernel image is available), so ctlabel uses the CPU" in caplog.text


@pytest.mark.parametrize(("chosen", "message"), [("cuda:1", "cannot use the GPU"), ("gpu", "choose auto, cpu")])
def test_a_chosen_device_is_never_swapped_for_another(broken_gpu, monkeypatch, chosen, message):
    monkeypatch.setenv(DEVICE_VARIABLE, chosen)
    with pytest.raises(Refusal, match=message):
        device.__wrapped__()


def test_a_chest_is_labelled_without_the_slowest_imports(tmp_path):
    code = "import sys, ctlabel; ctlabel.predict('chest', sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", code, write(chest(nodules_mm=(14,)).volume, tmp_path / "ct.nrrd")]
    ).split()
    assert b"ctlabel.pipelines.nodule.plain_unet" in loaded
    assert {b"monai", b"sklearn", b"matplotlib", b"scipy.stats"}.isdisjoint(loaded)
