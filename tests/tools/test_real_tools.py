"""Other tools' real packages, in an environment without ctlabel, with weights that are made here."""

import subprocess

import numpy as np
import pytest
import SimpleITK as sitk

import ctlabel
from ctlabel.metrics.overlap import dice
from public_data.scans import chest_scan
from tests.support.needs import require
from tests.support.scans import array, chest, reoriented, write
from tests.support.servers import REPOSITORY, Server, Slicer

pytestmark = pytest.mark.tools
BIN = REPOSITORY / ".venv-tools" / "bin"
LOBES = {"right_lung": [12, 13, 14], "left_lung": [10, 11]}


def alone(program, *arguments, cwd=None):
    done = subprocess.run([BIN / program, *map(str, arguments)], capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    require((BIN / "python").exists(), ".venv-tools")
    folder, scan = tmp_path_factory.mktemp("weights"), chest(1, spacing_mm=(6, 6, 6))
    write(scan.volume, folder / "scan.nii.gz")
    truth = scan.truth["right_lung"] + 2 * scan.truth["left_lung"].astype(np.uint8)
    write(scan.volume.grid.image(truth), folder / "truth.nii.gz")
    alone("python", REPOSITORY / "tests" / "support" / "tool_weights.py", folder)
    return folder


@pytest.fixture
def scan(weights, tmp_path, monkeypatch):
    """A chest whose slices are coronal, and run from the back to the front."""
    monkeypatch.setenv("TOTALSEG_HOME_DIR", str(weights / "totalsegmentator"))
    monkeypatch.setenv("nnUNet_compile", "false")
    image = chest(2, spacing_mm=(5, 6, 7)).volume.image()
    return write(reoriented(image, "RIA"), tmp_path / "studies" / "one_0000.nii.gz")


def assert_same(image, names, answer, values):
    """`values` gives the tool's own values of each structure, all of which it must have drawn."""
    ours, theirs = (array(reoriented(one, "LPS")) for one in (image, sitk.ReadImage(answer)))
    for name, own in values.items():
        assert np.isin(theirs, own).sum() > 100
        assert np.array_equal(ours == names.index(name) + 1, np.isin(theirs, own)), name
    assert np.array_equal(ours > 0, theirs > 0)


def through_ctlabel(command, scan, *how):
    status, said = command("add-model", "theirs", "--python", BIN / "python", "--studies", scan.parent, *how)
    assert status == 0, said
    result = ctlabel.predict("theirs", scan, studies=scan.parent)
    assert result.image().GetDirection() == sitk.ReadImage(scan).GetDirection()
    return said, (result.image(), list(result.label_names))


def test_lungmask_gives_what_it_gives_alone(weights, scan, tmp_path, ctlabel_command):
    write(sitk.ReadImage(scan)[:, 18:26, :], scan)  # eight axial slices
    _, ours = through_ctlabel(
        ctlabel_command, scan, "--from", "lungmask", "--option", f"weights={weights}/lungmask.pth"
    )
    alone("lungmask", scan, tmp_path / "alone.nii.gz", "--modelpath", weights / "lungmask.pth", "--batchsize", 4)
    assert_same(*ours, tmp_path / "alone.nii.gz", {"right_lung": [1], "left_lung": [2]})


def test_totalsegmentator_gives_what_it_gives_alone(scan, tmp_path, ctlabel_command):
    said, ours = through_ctlabel(ctlabel_command, scan, "--from", "totalsegmentator", "--option", "fast=yes")
    assert "downloads a task's weights" in said
    assert "needs no licence" in said
    alone("TotalSegmentator", "-i", scan, "-o", tmp_path / "alone.nii.gz", "--ml", "--fast", "-d", "cpu", "-ns", 1)
    assert_same(*ours, tmp_path / "alone.nii.gz", LOBES)


def test_an_nnunet_gives_what_it_gives_alone_also_in_slicer(weights, scan, tmp_path, ctlabel_command):
    _, ours = through_ctlabel(ctlabel_command, scan, "--from", weights / "results")
    model = next(weights.glob("results/*/*/plans.json")).parent
    how = ("-m", model, "-f", 0, "-device", "cpu", "-npp", 1, "-nps", 1)
    alone("nnUNetv2_predict_from_modelfolder", "-i", scan.parent, "-o", tmp_path / "alone", *how)
    assert_same(*ours, tmp_path / "alone" / "one.nii.gz", LOBES)
    with Server(scan.parent, tmp_path / "log", prelabel=0) as server:
        assert_same(*Slicer(server.url, tmp_path).run("theirs", "one_0000"), tmp_path / "alone" / "one.nii.gz", LOBES)


def run_bundle(bundle, scans, output):
    places = ("--bundle_root", ".", "--dataset_dir", scans, "--output_dir", output)
    alone("python", "-m", "monai.bundle", "run", "--config_file", "configs/inference.json", *places, cwd=bundle)
    return next(output.rglob("*.nii.gz"))


def test_a_bundle_gives_what_it_gives_alone(weights, scan, tmp_path, ctlabel_command):
    _, ours = through_ctlabel(ctlabel_command, scan, "--from", weights / "bundle")
    assert_same(*ours, run_bundle(weights / "bundle", scan.parent, tmp_path / "alone"), {"air": [1], "bone": [2]})


def test_plain_monai_runs_an_exported_model_on_a_real_scan(public_data, tmp_path, ctlabel_command):
    require((BIN / "python").exists(), ".venv-tools")
    assert subprocess.run([BIN / "python", "-I", "-c", "import ctlabel"], capture_output=True).returncode
    scan = write(reoriented(chest_scan("LIDC-IDRI-0001").image(), "RAI"), tmp_path / "scans" / "one.nii.gz")
    assert ctlabel_command("export-model", "mediastinum", "-o", tmp_path / "bundle")[0] == 0
    theirs = array(run_bundle(tmp_path / "bundle", scan.parent, tmp_path / "results"))
    ours = array(ctlabel.predict("mediastinum", scan).image())
    assert min(scores := [dice(theirs == value, ours == value) for value in (1, 2, 3, 4)]) >= 0.99, scores
