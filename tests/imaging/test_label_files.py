import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st

from ctlabel.errors import Refusal
from ctlabel.imaging.label_files import read_segments
from ctlabel.imaging.mask import EMPTY, flatten
from ctlabel.imaging.writing import write_labels
from tests.support.scans import ORIENTATIONS, SHAPE, block, reoriented, small_scan, write
from tests.support.servers import label_info

GRID = small_scan().grid
MASKS = {"right_lung": block((2, 9), (3, 12), (2, 8)), "left_lung": block((3, 8), (4, 11), (11, 17))}
LABELS, NAMES = flatten(MASKS, SHAPE)


def read(image, folder, names=None):
    return read_segments(
        write(image, folder / "label.nrrd"), GRID, label_info(NAMES) if names is None else names, "label.nrrd"
    )


@settings(max_examples=20)
@given(st.sampled_from(ORIENTATIONS), st.booleans())
def test_flipped_and_cropped_labels_land_on_the_same_voxels(tmp_path_factory, code, cropped):
    image = GRID.image(LABELS)[1:18, 2:13, 2:10] if cropped else GRID.image(LABELS)
    assert read(reoriented(image, code), tmp_path_factory.mktemp("label")) == MASKS


def test_an_oversampled_label_is_resampled(tmp_path):
    assert read(sitk.Expand(GRID.image(LABELS), [2] * 3, sitk.sitkNearestNeighbor), tmp_path) == MASKS


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image.SetOrigin((-40 + 7 * 0.7, 12.5, 100)),
        lambda image: image.SetOrigin((-40.3, 12.5, 100)),
        lambda image: image.SetSpacing((1, 1, 1)),
        lambda image: image.SetDirection((0.8, -0.6, 0, 0.6, 0.8, 0, 0, 0, 1)),
    ],
)
def test_another_scans_grid_is_refused(tmp_path, change):
    image = GRID.image(LABELS)
    change(image)
    with pytest.raises(Refusal, match=r"label\.nrrd is on another scan's grid"):
        read(image, tmp_path)


@pytest.mark.parametrize(
    "entries",
    [
        [("Right Lung", 1), ("LEFT-LUNG", 2)],
        [("右肺", 1), (" lung_left ", 2)],
        [("right_lung", 2), ("left_lung", 3)],  # Slicer, after a segment called background
        [("background", 0), ("right_lung", 1), ("left_lung", 2)],
        [("left_lung", 2), ("right_lung", 1)],
    ],
)
def test_names_and_values(tmp_path, entries):
    assert read(GRID.image(LABELS), tmp_path, [{"name": name, "idx": idx} for name, idx in entries]) == MASKS


def test_unknown_and_empty_segments_are_kept(tmp_path):
    segments = read(GRID.image(LABELS), tmp_path, label_info(["right_lung", "<b>Scar</b>", "heart"]))
    assert segments == {"right_lung": MASKS["right_lung"], "<b>Scar</b>": MASKS["left_lung"], "heart": EMPTY}


@pytest.mark.parametrize("name", ["out.seg.nrrd", "out.nrrd", "out.mha"])
def test_written_files_carry_their_names(tmp_path, name):
    write_labels(LABELS, GRID, NAMES, tmp_path / name)
    assert read_segments(tmp_path / name, GRID, None, name) == MASKS


@pytest.mark.parametrize(
    ("voxels", "names", "message"),
    [
        (LABELS, [], "no segment names"),
        (LABELS, label_info(["right_lung"]), "value 2, for which no segment name"),
        (LABELS, label_info(["right_lung", " "]), "no usable name"),
        (LABELS, label_info(["right_lung", "x" * 101]), "over 100 characters"),
        (LABELS * np.float32(0.4), None, "fractional values"),
        (small_scan().hu, None, "not a label map"),
    ],
)
def test_what_cannot_be_understood_is_refused(tmp_path, voxels, names, message):
    with pytest.raises(Refusal, match=message):
        read(GRID.image(voxels), tmp_path, names)
