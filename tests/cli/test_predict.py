import json
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from ctlabel.imaging.dicom_ct import dicom_slices, write_slices
from ctlabel.imaging.grid import Grid
from tests.support.scans import array, chest, reoriented, small_scan, write


def test_help_does_not_import_torch():
    code = "import sys; from ctlabel.cli.main import app; app(['--help'], standalone_mode=False);"
    code += "assert 'torch' not in sys.modules"
    assert "predict" in subprocess.check_output([sys.executable, "-c", code], encoding="utf-8")


@pytest.mark.parametrize("name", ["lungs.v1.nii.gz", "lungs.v1.NRRD", "lungs.v1.mhd"])
def test_predict_writes_a_label_map_on_the_inputs_grid_and_a_summary(ctlabel_command, tmp_path, name):
    image = reoriented(chest().volume.image(), "ASR")
    out = tmp_path / "new" / name
    status, text = ctlabel_command(
        "predict", "lung", write(image, tmp_path / "ct.mha"), "-o", out, "--option", "method=classical"
    )
    assert (status, "right_lung: " in text) == (0, True)
    result = sitk.ReadImage(str(out), imageIO="NrrdImageIO" if name.endswith("NRRD") else "")
    assert (Grid.of(result).matches(Grid.of(image), tolerance_voxels=1e-3), result.GetPixelID()) == (
        True,
        sitk.sitkUInt8,
    )
    summary = json.loads((out.parent / "lungs.v1.json").read_text(encoding="utf-8"))
    assert (summary["model"], summary["source"], summary["label_names"]) == (
        "lung",
        "classical",
        {"right_lung": 1, "left_lung": 2},
    )
    assert summary["findings"][1]["volume_ml"] == pytest.approx(
        np.sum(array(result) == 2) * chest().volume.grid.voxel_ml
    )


def test_the_preview_shows_the_right_lung_on_the_left(ctlabel_command, tmp_path):
    scan = write(reoriented(chest().volume.image(), "RAI"), tmp_path / "ct.nrrd")
    assert ctlabel_command("predict", "lung", scan, "-o", tmp_path / "o.nrrd", "--preview", tmp_path / "p.png")[0] == 0
    red, green, blue = np.asarray(Image.open(tmp_path / "p.png").convert("RGB"), int)[60:-60, :480].transpose(2, 0, 1)
    assert np.nonzero((blue > green + 5) & (blue > red + 15))[1].mean() < np.nonzero(green > blue + 5)[1].mean() - 100


def test_several_series_are_listed(ctlabel_command, tmp_path):
    slices = dicom_slices(chest().volume, "P")
    write_slices(slices + dicom_slices(small_scan(), "P"), tmp_path / "disc")
    status, text = ctlabel_command("predict", "lung", tmp_path / "disc", "-o", tmp_path / "o.nii")
    assert (status, "--series" in text, slices[0].SeriesInstanceUID in text) == (1, True, True)
    assert (
        ctlabel_command(
            "predict", "lung", tmp_path / "disc", "-o", tmp_path / "o.nii", "--series", slices[0].SeriesInstanceUID
        )[0]
        == 0
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("lung nothing.nii -o o.nii", "nothing.nii does not exist"),
        ("lung broken.nii.gz -o o.nii", "broken.nii.gz is truncated or corrupt"),
        ("lung small.nii -o o.nii --preview p.png", "small.nii has no lungs in view"),
        ("lungs small.nii -o o.nii", "the models are lung, "),
        ("lung small.nii -o o.png", "o.png has no known extension"),
        ("lung small.nii -o o.nii --point 1,2,3", "takes no points"),
        ("lung_nodule_click small.nii -o o.nii", "needs a point"),
        ("lung_nodule_click small.nii -o o.nii --point 1,2", "three whole voxel indices"),
        ("lung_nodule_click small.nii -o o.nii --point 1,2,12", "(1, 2, 12) is outside small.nii"),
        ("lung_nodule_click small.nii -o small.nii --point 1,2,3", "is the input scan"),
        ("lung small.nii -o o.nii --studies nowhere", "nowhere does not exist"),
    ],
)
def test_a_refusal_is_one_message_and_no_file(ctlabel_command, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write(small_scan(), tmp_path / "small.nii")
    (tmp_path / "broken.nii.gz").write_bytes(b"broken")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, text = ctlabel_command("predict", *arguments.split())
    assert (status, text.count("\n")) == (1, 1)
    assert message in text
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
