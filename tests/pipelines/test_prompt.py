"""The model `prompt`, on drawn shapes whose right outline is known, and on clinicians' outlines."""

from itertools import islice

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st

import ctlabel
from ctlabel.engine.registry import PROMPTER
from ctlabel.errors import Damaged, Refusal
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.volume import volume_from_array
from ctlabel.pipelines.common.prompts import Prompts
from ctlabel.pipelines.prompt import sam_weights
from ctlabel.pipelines.prompt.outliners import Fill
from ctlabel.pipelines.prompt.prompting import follow
from public_data.scans import upright_labels
from tests.support.annotator import dice_of, rounds
from tests.support.needs import require
from tests.support.scans import array, chest, write

GRID = Grid((120, 110, 90), (1.0, 1.0, 2.0))
Z, Y, X = np.indices(GRID.shape)


def ball(k, j, i, radius_mm):
    return Mask.of((2 * (Z - k)) ** 2 + (Y - j) ** 2 + (X - i) ** 2 <= radius_mm**2)


def block(*ranges):
    return Mask.filling(tuple(slice(*pair) for pair in ranges))


def point(k, j, i):
    return block((k, k + 1), (j, j + 1), (i, i + 1))


def box_at(mask, k):
    return mask.cropped((slice(k, k + 1), *mask.box[1:])).box


def slab(low, high):
    return block((low, high), (0, 110), (0, 120))


MASS, FAR, BESIDE = ball(30, 40, 40, 18), ball(70, 42, 42, 12), ball(30, 40, 72, 7)
TUBE = Mask.of(((Y - 85) ** 2 + (X - 80 - 0.2 * Z) ** 2 <= 64) & (Z > 4) & (Z < 85))
_HU = np.where((MASS | FAR | BESIDE | TUBE).full(GRID.shape), 50, -100) + np.random.default_rng(0).normal(
    0, 12, Z.shape
)
SCAN = volume_from_array(np.where(X < 3, -1000, _HU), GRID, "shapes")


@pytest.fixture(params=["sam", "classical"])
def draw(request):
    if request.param == "sam":
        require(sam_weights.weights_path().exists(), "SAM's weights (ctlabel fetch)")
    return lambda **prompts: PROMPTER.draw(SCAN, Prompts(**prompts), {"method": request.param}).mask


@pytest.mark.parametrize(
    "prompts",
    [
        {"inside": (point(30, 42, 38),)},
        {"inside": (block((30, 31), (40, 41), (30, 50)),)},
        {"boxes": (box_at(MASS, 30),)},
        {"boxes": ((MASS.box[0], slice(40, 41), MASS.box[2]),)},
        {"boxes": ((*MASS.box[:2], slice(40, 41)),)},
        {"boxes": (MASS.box,)},
    ],
    ids=["point", "scribble", "axial", "coronal", "sagittal", "3D"],
)
def test_one_prompt_of_each_kind_draws_a_ball_in_3d(draw, prompts):
    drawn = draw(**prompts)
    assert (dice_of(drawn, MASS) > 0.88, drawn.overlap(BESIDE)) == (True, 0)


def test_boxes_on_one_tube_are_joined_and_those_on_two_lesions_are_not(draw):
    tube = draw(boxes=(box_at(TUBE, 8), box_at(TUBE, 80)))
    assert dice_of(tube, TUBE) > 0.88
    both = draw(boxes=(box_at(MASS, 30), box_at(FAR, 70)))
    assert (len(both.pieces()), dice_of(both, MASS | FAR) > 0.88) == (2, True)


def test_a_box_corrects_its_neighbourhood_and_nothing_else(draw):
    astray = Mask.of(np.roll(TUBE.full(GRID.shape), 6, axis=1))
    previous = (TUBE - slab(34, 47)) | (astray & slab(34, 47)) | MASS | point(40, 100, 10)
    drawn = draw(boxes=(box_at(TUBE, 40),), previous=previous)
    assert dice_of((drawn - MASS) & slab(38, 43), TUBE & slab(38, 43)) > 0.8
    assert (drawn & MASS, drawn.overlap(point(40, 100, 10))) == (MASS, 1)
    assert drawn - slab(23, 58) == previous - slab(23, 58)


def test_a_background_point_cuts_an_end_removes_a_false_lesion_or_trims(draw):
    assert draw(outside=(point(75, 85, 95),), previous=TUBE | MASS) == (TUBE & slab(0, 75)) | MASS
    assert draw(outside=(point(30, 40, 72),), previous=MASS | BESIDE) == MASS
    short = TUBE & slab(0, 65)  # it is as small as a lesion
    assert draw(outside=(point(51, 85, 90),), previous=short) == TUBE & slab(0, 51)
    leak = ball(30, 62, 40, 7) - MASS
    trimmed = draw(outside=(point(30, 64, 40),), previous=MASS | leak)
    assert (trimmed.overlap(leak) < 0.5 * leak.count, trimmed.overlap(MASS) > 0.98 * MASS.count) == (True, True)


def test_a_point_that_the_segment_agrees_with_changes_nothing(draw):
    assert draw(inside=(point(30, 40, 40),), outside=(point(30, 90, 20),), previous=MASS) == MASS


def test_a_limit_and_earlier_prompts_hold(draw):
    limit = block((27, 34), (0, 110), (0, 45))
    drawn = draw(inside=(point(30, 40, 40),), limit=limit.box)
    assert (drawn - limit, drawn.count > 0.8 * MASS.overlap(limit)) == (EMPTY, True)
    earlier = ball(33, 40, 40, 9) & slab(33, 34)
    drawn = draw(
        boxes=(box_at(MASS, 30),), previous=earlier, settled_boxes=(earlier.box,), settled=(point(28, 40, 40),)
    )
    assert (drawn.cropped((slice(33, 34), slice(27, 53), slice(27, 53))), drawn.overlap(point(28, 40, 40))) == (
        earlier,
        0,
    )


PLACES = st.tuples(st.integers(0, 89), st.integers(0, 109), st.integers(0, 119))
NEAR = st.tuples(st.integers(20, 40), st.integers(20, 60), st.integers(20, 80))


@settings(max_examples=30)
@given(
    st.dictionaries(PLACES | NEAR, st.booleans(), max_size=5),
    st.lists(st.tuples(PLACES | NEAR, NEAR, st.integers(0, 3)), max_size=2),
)
def test_no_prompt_is_undone_whatever_the_others(points, corners):
    inside, outside = (tuple(point(*place) for place in points if points[place] == side) for side in (True, False))
    boxes = tuple(
        tuple(
            slice(a, a + 1) if axis == flat else slice(min(a, b), max(a, b) + 1)
            for axis, (a, b) in enumerate(zip(*pair, strict=True))
        )
        for *pair, flat in corners
    )
    drawn = PROMPTER.draw(SCAN, Prompts(inside, outside, boxes, previous=MASS), {"method": "classical"}).mask
    assert [drawn.overlap(one) for one in (*inside, *outside)] == [1] * len(inside) + [0] * len(outside)
    assert drawn - slab(0, 90) == EMPTY
    assert outside or all(drawn.cropped(box) for box in boxes)


def test_filling_keeps_the_drawn_slices_and_joins_only_what_faces():
    drawn = (TUBE & (slab(10, 11) | slab(20, 21) | slab(40, 41))) | point(10, 5, 5)
    filled = PROMPTER.fill_between(SCAN, drawn, 0)
    assert filled & (slab(0, 11) | slab(20, 21) | slab(40, 90)) == drawn
    assert dice_of(filled, TUBE & slab(10, 41)) > 0.93
    with pytest.raises(Refusal, match="nothing to fill"):
        PROMPTER.fill_between(SCAN, MASS, 0)


@pytest.mark.parametrize("orientation", ["LPS", "RAI", "SLA"])
def test_prompts_and_the_previous_segment_are_on_the_inputs_own_grid(orientation):
    image, previous = (sitk.DICOMOrient(one, orientation) for one in (SCAN.image(), GRID.image(FAR.full(GRID.shape))))
    corners = [image.TransformPhysicalPointToIndex(GRID.to_lps(ijk)) for ijk in ((22, 22, 30), (58, 58, 30))]
    options = {"structure": "Lung Tumour", "method": "classical"}
    result = ctlabel.predict("prompt", image, boxes=[(*corners[0], *corners[1])], previous=previous, options=options)
    expected = PROMPTER.draw(SCAN, Prompts(boxes=(box_at(MASS, 30),), previous=FAR), {"method": "classical"}).mask
    assert Mask.of(array(sitk.DICOMOrient(result.image(), "LPS")) == 1) == expected
    assert (result.label_names, Grid.of(result.image()).matches(Grid.of(image))) == (("Lung Tumour",), True)


def test_a_point_on_a_nodule_gets_the_nodule_networks_outline():
    scan = chest(5, nodules_mm=(20, 24))
    points = scan.volume.stored_grid.to_index(scan.nodule_centres_lps_mm[:1]).round()
    prompted = ctlabel.predict("prompt", scan.volume.image(), points, options={"structure": "nodule"})
    assert prompted.masks() == ctlabel.predict("lung_nodule_click", scan.volume.image(), points).masks()


@pytest.mark.parametrize(
    ("model", "arguments", "cause"),
    [
        ("prompt", {}, "nothing to start from"),
        ("prompt", {"boxes": [(1, 2, 3)]}, "six voxel indices"),
        ("prompt", {"boxes": [(1, 2, 90, 5, 6, 95)]}, "outside the image"),
        ("prompt", {"boxes": [(1, 1, 1, 5, 5, 1)] * 101}, "limit is 100"),
        ("prompt", {"points": [(5, 5, 5)], "background_points": [(5, 5, 5)]}, "same voxel"),
        ("prompt", {"previous": GRID.image((X % 3).astype(np.uint8))}, "several values"),
        (
            "prompt",
            {"previous": Grid((9, 9, 9), (1, 1, 1), (900, 0, 0)).image(np.ones((9, 9, 9), bool))},
            "previous segment",
        ),
        ("prompt", {"points": [(5, 5, 5)], "options": {"structure": ""}}, "no usable name"),
        ("lung", {"boxes": [(1, 1, 1, 5, 5, 1)]}, "takes no boxes"),
    ],
)
def test_bad_prompts_are_refused_with_their_cause(model, arguments, cause):
    with pytest.raises(Refusal, match=cause):
        ctlabel.predict(model, SCAN.image(), **arguments)


def test_the_command_corrects_a_mask_and_says_when_the_weights_are_missing(tmp_path, monkeypatch, ctlabel_command):
    monkeypatch.setenv(sam_weights.FOLDER_VARIABLE, str(tmp_path))
    scan, before = write(SCAN, tmp_path / "ct.nrrd"), write(GRID.image(FAR.full(GRID.shape)), tmp_path / "m.nii.gz")
    command = ("predict", "prompt", scan, "--box", "22,22,30,58,58,30", "--previous", before, "-o", tmp_path / "o.nrrd")
    status, text = ctlabel_command(*command)
    assert (status, "Run `ctlabel fetch`" in text) == (0, True)
    assert dice_of(Mask.of(array(sitk.ReadImage(tmp_path / "o.nrrd")) == 1), MASS | FAR) > 0.9
    sam_weights.weights_path().write_bytes(b"other weights")
    with pytest.raises(Damaged, match="ctlabel fetch"):
        ctlabel.predict("prompt", scan, [(40, 40, 30)])


def test_five_boxes_outline_a_real_tumour(public_data):
    require(sam_weights.weights_path().exists(), "SAM's weights (ctlabel fetch)")
    folder = public_data / "scoring-only" / "LUNG1-007"
    volume = read_volume(folder / "ct.nii.gz")
    truth = max(Mask.of(upright_labels(folder / "tumour.nii.gz", volume) > 0).pieces(), key=lambda one: one.count)
    answers = rounds(
        truth, EMPTY, volume.hu.shape, lambda asked: PROMPTER.draw(volume, asked, {"method": "sam"}).mask, 0
    )
    assert list(islice(answers, 5))[-1].dice > 0.83


@pytest.mark.parametrize("previous", [EMPTY, ball(30, 40, 40, 16)], ids=["from nothing", "correcting"])
def test_an_answer_that_is_the_surroundings_of_the_structure_is_turned_round(previous):
    class Inverted(Fill):
        name = "inverted"

        def in_box(self, hu, edges):
            return hu < -25

    box, plane = (slice(30, 31), slice(19, 62), slice(19, 62)), slab(30, 31)
    drawn = follow(SCAN, Prompts(boxes=(box,), previous=previous), Inverted())
    assert dice_of(drawn & plane, MASS & plane) > 0.88
