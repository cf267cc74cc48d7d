"""Labels as nnU-Net, the Decathlon and TotalSegmentator keep them, and as people leave them lying about."""

import json

import numpy as np
import pytest

from ctlabel.store.site import Site
from tests.support.scans import SHAPE, block, small_scan, write

SCAN = small_scan()
ORGAN, TUMOUR = block((2, 8), (2, 12), (2, 12)), block((3, 6), (2, 5), (9, 12))


def label(path, *valued):
    voxels = np.zeros(SHAPE, np.uint8)
    for mask, value in valued:
        voxels[mask.full(SHAPE)] = value
    return write(SCAN.grid.image(voxels), path)


@pytest.fixture
def imported(tmp_path, ctlabel_command):
    def run(source, *options, study="case"):
        (tmp_path / "studies").mkdir(exist_ok=True)
        status, text = ctlabel_command("import", source, "-s", tmp_path / "studies", *options)
        assert status == 0, text
        return Site(tmp_path / "studies").saved(study)

    return run


def nnunet(folder, labels, *valued):
    write(SCAN, folder / "imagesTr" / "case_0000.nii.gz")
    label(folder / "labelsTr" / "case.nii.gz", *valued)
    (folder / "dataset.json").write_text(json.dumps({"labels": labels}))
    return folder


def masks(saved):
    return {name: base.mask for name, base in saved.items()}


@pytest.mark.parametrize(
    "labels", [{"0": "background", "1": "liver", "2": "cancer"}, {"background": 0, "liver": [1, 2], "cancer": 2}]
)
def test_a_liver_keeps_the_tumour_at_its_surface(tmp_path, imported, labels):
    assert masks(imported(nnunet(tmp_path / "set", labels, (ORGAN, 1), (TUMOUR, 2)))) == {
        "liver": ORGAN,
        "cancer": TUMOUR,
    }


def test_ignored_slices_are_unknown_and_ignored_surroundings_leave_only_the_outline(tmp_path, imported):
    labels = {"background": 0, "spleen": 1, "lung_nodule": 2, "ignore": 3}
    saved = imported(nnunet(tmp_path / "set", labels, (ORGAN, 1), (block((9, 12), (0, 16), (0, 20)), 3)))
    assert (masks(saved), saved["spleen"].slices) == ({"spleen": ORGAN}, json.dumps(list(range(9))))
    labels = {"background": 0, "pancreas": 1, "ignore": 2}
    saved = imported(nnunet(tmp_path / "set", labels, (block((0, 12), (0, 16), (0, 20)), 2), (TUMOUR, 1)))
    assert (saved["pancreas"].mask, saved["pancreas"].coverage) == (TUMOUR, "lesions")


def test_totalsegmentators_lobes_make_a_lung_and_its_empty_masks_nothing(tmp_path, imported):
    write(SCAN, tmp_path / "set" / "s0001" / "ct.nii.gz")
    parts = {
        "lung_upper_lobe_left": TUMOUR,
        "lung_lower_lobe_left": ORGAN - TUMOUR,
        "rib_left_1": block((0, 1), (0, 2), (0, 2)),
    }
    for name, mask in {**parts, "brain": ORGAN - ORGAN}.items():
        label(tmp_path / "set" / "s0001" / "segmentations" / f"{name}.nii.gz", (mask, 1))
    assert masks(imported(tmp_path / "set", study="s0001")) == {"left_lung": ORGAN, "rib_left_1": parts["rib_left_1"]}


def test_a_folder_of_masks_goes_to_the_named_study_and_its_scan_is_no_label(tmp_path, imported):
    for folder in ("studies", "patient"):
        write(SCAN, tmp_path / folder / "case.nii.gz")
    label(tmp_path / "patient" / "Oesophagus.nii.gz", (ORGAN, 255))
    label(tmp_path / "patient" / "GTV.nii.gz", (TUMOUR, 1))
    saved = imported(tmp_path / "patient", "--study", "case", "--rename", "gtv=lung_nodule")
    assert masks(saved) == {"esophagus": ORGAN, "lung_nodule": TUMOUR}


def test_a_mask_of_255_takes_the_one_name_and_a_folder_of_scans_has_no_labels(tmp_path, imported, ctlabel_command):
    write(SCAN, tmp_path / "studies" / "case.nii.gz")
    path = label(tmp_path / "mask.nii.gz", (TUMOUR, 255))
    assert masks(imported(path, "--study", "case", "--names", "lung_nodule")) == {"lung_nodule": TUMOUR}
    status, text = ctlabel_command("import", tmp_path / "studies", "-s", tmp_path / "studies")
    assert (status, "holds no labels" in text) == (1, True)
