import os
import subprocess
import sys

from ctlabel.learning.versions import Versions
from ctlabel.networks.weights import Weights
from tests.support.scans import chest, labelled_site
from tests.support.servers import free_port

# The command itself, with each process also writing down what it fitted.
SCRIPT = """
import os, sys
from pathlib import Path
from ctlabel.cli.main import main
from ctlabel.pipelines.lung.pipeline import LungLearner

def fit(*arguments, fit=LungLearner.fit):
    weights = fit(*arguments)
    weights.save(Path(__file__).with_name(os.environ["RANK"] + ".safetensors"))
    return weights

LungLearner.fit = fit
main()
"""


def test_two_processes_end_with_identical_weights_and_promote_one_version(tmp_path):
    cases = {}
    for seed in range(4):
        scan = chest(seed, spacing_mm=(3.0, 3.0, 3.0))
        lungs = {name: scan.truth[name].copy() for name in ("right_lung", "left_lung")}
        lungs["right_lung"] |= scan.truth["heart"]
        cases[f"p{seed}"] = (scan.volume, lungs)
    site = labelled_site(tmp_path / "studies", cases)
    (tmp_path / "train.py").write_text(SCRIPT)
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    command = [*launch, tmp_path / "train.py", "train", "lung", "--studies", site.folder, "--option", "steps=40"]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=600, env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    )
    assert done.stdout.count("Version 1. Now served") == 1, done.stdout + done.stderr
    assert done.returncode == 0
    assert [version.number for version in Versions(site).all("lung")] == [1]
    stored, *fitted = map(Weights.load, (site.state / "models/lung/1.safetensors", *tmp_path.glob("?.safetensors")))
    assert len(fitted) == 2
    assert all(tensor.equal(weights.tensors[name]) for weights in fitted for name, tensor in stored.tensors.items())
