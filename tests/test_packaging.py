"""The package as users install it, away from the checkout: make test-packaging."""

import json
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import requests

from tests.support.scans import chest, write
from tests.support.servers import REPOSITORY, Server

pytestmark = pytest.mark.packaging


def run(*command, **more):
    subprocess.run([str(word) for word in command], check=True, **more)


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_predicts_and_serves(tmp_path, route):
    source = f"git+{REPOSITORY.as_uri()}"
    if route == "wheel":
        copy = shutil.copytree(REPOSITORY / "lib", tmp_path / "source" / "lib").parent
        for name in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(REPOSITORY / name, copy)
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, copy)
        (source,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", with_pip=True)
    bin_folder, packages = tmp_path / "env" / "bin", next(tmp_path.glob("env/lib/*/site-packages"))
    run(bin_folder / "python", "-m", "pip", "install", "--no-deps", source)
    # The dependencies are borrowed, as they take 8 GB. A path listed this way does not bring the checkout along.
    (packages / "dependencies.pth").write_text(site.getsitepackages()[0])
    found = subprocess.check_output([bin_folder / "python", "-c", "import ctlabel; print(ctlabel.__file__)"], text=True)
    assert Path(found.strip()).is_relative_to(packages)
    assert (packages / "ctlabel" / "server" / "viewer" / "ohif" / "main.js").exists()

    scan = write(chest().volume, tmp_path / "studies" / "ct.nii.gz")
    run(bin_folder / "ctlabel", "predict", "lung_nodule", scan, "-o", "out.nii.gz", cwd=tmp_path)
    assert json.loads((tmp_path / "out.json").read_text(encoding="utf-8"))["source"] == "shipped"
    with Server(scan.parent, tmp_path / "log", command=[str(bin_folder / "ctlabel"), "serve"]) as server:
        findings = requests.post(f"{server.url}/infer/lung?image=ct&output=json").json()["findings"]
    assert [finding["label"] for finding in findings] == ["right_lung", "left_lung"]
