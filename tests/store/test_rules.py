"""The table of what a submit is recorded as, row by row, on the pure functions."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ctlabel.imaging.mask import EMPTY, Mask, flatten
from ctlabel.store.rules import Base, Reading, Standing, Verdict, interpret, settle
from ctlabel.structures import BY_NAME
from tests.support.scans import SHAPE, block, minus

RIGHT, LEFT = block((1, 11), (2, 14), (1, 9)), block((1, 11), (2, 14), (9, 18))
NODULE, OTHER_NODULE = block((4, 6), (5, 8), (3, 6)), block((7, 9), (9, 11), (12, 14))
EDGE = block((1, 11), (2, 14), (8, 9))


def model(mask):
    return [Base(mask, "model", "lung shipped")]


def saved(mask, complete=True):
    return [Base(mask, "saved", "revision 1", 1, complete)]


def clicks(mask):
    return [Base(mask, "clicks", "click", complete=False)]


def as_viewer_sends(masks):
    labels, names = flatten(masks, SHAPE)
    return {name: Mask.of(labels == value) for value, name in enumerate(names, 1)}


def outcome(submitted, bases, name, **more):
    reading = interpret(as_viewer_sends(submitted), bases, **more)[name]
    return reading.kind, reading.mask


def test_a_segment_that_differs_from_its_base_or_has_none_is_edited():
    assert outcome({"right_lung": minus(RIGHT, EDGE)}, {"right_lung": model(RIGHT)}, "right_lung") == (
        "edited",
        minus(RIGHT, EDGE),
    )
    assert outcome({"right_lung": RIGHT}, {}, "right_lung") == ("edited", RIGHT)
    assert (
        interpret({"right_lung": minus(RIGHT, EDGE)}, {"right_lung": model(RIGHT)})["right_lung"].changed == EDGE.count
    )


def test_an_edit_over_an_unseen_one_by_another_author_is_a_conflict():
    theirs = Standing(7, "edited", "ann", RIGHT.digest)
    assert settle(Reading("edited", LEFT), "bo", theirs) == Verdict(record=True, conflict=True)
    assert settle(Reading("edited", LEFT, seen=frozenset({7})), "bo", theirs) == Verdict(record=True)
    assert settle(Reading("edited", LEFT), "ann", theirs) == Verdict(record=True)


def test_a_segment_equal_to_a_saved_base_records_nothing():
    assert outcome({"right_lung": RIGHT}, {"right_lung": saved(RIGHT)}, "right_lung")[0] is None


def test_a_segment_equal_to_a_models_base_is_accepted():
    assert outcome({"right_lung": RIGHT}, {"right_lung": model(RIGHT)}, "right_lung") == ("accepted", RIGHT)


def test_a_models_result_is_recognised_outside_the_lease_too():
    assert outcome({"right_lung": RIGHT}, {}, "right_lung", model_results={"right_lung": model(RIGHT)})[0] == "accepted"


def test_accepted_supersedes_only_accepted():
    for kind in ("edited", "absent", "partial", "accepted"):
        verdict = settle(Reading("accepted", RIGHT), "ann", Standing(1, kind, "ann", LEFT.digest))
        assert verdict == Verdict(record=True, in_force=kind == "accepted")


def test_an_emptied_or_deleted_lesion_is_absent():
    for base in (model(NODULE), model(EMPTY), saved(NODULE), model(NODULE) + clicks(EMPTY)):
        for submitted in ({"right_lung": RIGHT, "lung_nodule": EMPTY}, {"right_lung": RIGHT}):
            bases = {"right_lung": model(RIGHT), "lung_nodule": base}
            assert outcome(submitted, bases, "lung_nodule") == ("absent", EMPTY)


def test_absent_withdraws_only_the_authors_own_label_in_view():
    label, seen = Standing(1, "edited", "ann", NODULE.digest), Reading("absent", seen=frozenset({1}))
    assert settle(seen, "ann", label) == Verdict(record=True)
    assert settle(seen, "bo", label) == Verdict(record=True, in_force=False, conflict=True)
    assert settle(Reading("absent"), "ann", label) == Verdict(record=True, in_force=False, conflict=True)


def test_any_other_empty_segment_records_nothing():
    for bases in ({}, {"lung_nodule": clicks(NODULE)}, {"lung_nodule": saved(EMPTY)}):
        assert outcome({"lung_nodule": EMPTY}, bases, "lung_nodule")[0] is None
    assert outcome({"right_lung": EMPTY, "lung_nodule": NODULE}, {"right_lung": model(RIGHT)}, "right_lung")[0] is None


def test_what_came_only_from_clicks_or_a_partial_label_is_partial():
    both = NODULE | OTHER_NODULE
    assert outcome({"lung_nodule": NODULE}, {"lung_nodule": clicks(NODULE)}, "lung_nodule") == ("partial", NODULE)
    assert outcome({"lung_nodule": both}, {"lung_nodule": saved(NODULE, complete=False)}, "lung_nodule") == (
        "partial",
        both,
    )
    assert outcome({"lung_nodule": both}, {"lung_nodule": model(NODULE) + clicks(both)}, "lung_nodule") == (
        "edited",
        both,
    )


def test_lung_under_a_nodule_keeps_its_base():
    submitted = {"right_lung": RIGHT, "lung_nodule": NODULE}
    assert outcome(submitted, {"right_lung": model(RIGHT)}, "right_lung") == ("accepted", RIGHT)
    assert outcome(submitted, {"right_lung": model(minus(RIGHT, NODULE))}, "right_lung") == (
        "accepted",
        minus(RIGHT, NODULE),
    )


def test_with_no_base_only_enclosed_holes_are_filled():
    on_the_wall, erased = block((4, 6), (2, 4), (3, 6)), block((8, 9), (8, 9), (4, 5))
    submitted = {"right_lung": minus(RIGHT, erased), "lung_nodule": NODULE | on_the_wall}
    assert outcome(submitted, {}, "right_lung") == ("edited", minus(RIGHT, on_the_wall | erased))


def test_deleting_a_nodule_leaves_no_hole_in_the_lung():
    bases = {"right_lung": saved(RIGHT), "lung_nodule": saved(NODULE)}
    assert outcome({"right_lung": minus(RIGHT, NODULE), "lung_nodule": EMPTY}, bases, "right_lung")[0] is None


def test_painting_one_lung_over_the_other_moves_the_voxels():
    submitted = {"right_lung": minus(RIGHT, EDGE), "left_lung": LEFT | EDGE}
    bases = {"right_lung": model(RIGHT), "left_lung": model(LEFT)}
    assert {name: reading.mask for name, reading in interpret(submitted, bases).items()} == submitted


@st.composite
def overlapping_masks(draw):
    names = draw(st.lists(st.sampled_from([*BY_NAME, "scar", "Clip"]), min_size=2, max_size=5, unique=True))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    return {name: block(*((rng.integers(5), rng.integers(6, 12)) for _ in range(3))) for name in names}


@settings(max_examples=300)
@given(overlapping_masks())
def test_saved_then_submit_changes_nothing_however_segments_overlap(masks):
    readings = interpret(as_viewer_sends(masks), {name: saved(mask) for name, mask in masks.items()})
    assert [reading.reason for reading in readings.values()] == ["unchanged"] * len(masks)


def test_the_same_holds_for_every_pair_with_one_hidden_entirely():
    for first in BY_NAME:
        for second in BY_NAME.keys() - {first}:
            masks = {first: NODULE, second: RIGHT}
            readings = interpret(as_viewer_sends(masks), {name: saved(mask) for name, mask in masks.items()})
            assert all(reading.reason == "unchanged" for reading in readings.values()), (first, second)


@settings(max_examples=150)
@given(overlapping_masks(), overlapping_masks())
def test_no_painted_voxel_is_lost_and_no_erased_voxel_returns(drawn, served):
    sent = as_viewer_sends(drawn)
    shown_as_background = flatten(sent, SHAPE)[0] == 0
    served_labels, served_names = flatten(served, SHAPE)
    for name, reading in interpret(sent, {name: model(mask) for name, mask in served.items()}).items():
        kept = reading.mask.full(SHAPE)
        assert kept[sent.get(name, EMPTY).full(SHAPE)].all()
        if name in served:
            assert not kept[shown_as_background & (served_labels == served_names.index(name) + 1)].any()
