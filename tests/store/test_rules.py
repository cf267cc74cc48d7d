"""The table of what a submit is recorded as, row by row, on the pure functions."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ctlabel.catalog.structures import BY_NAME
from ctlabel.imaging.mask import EMPTY, Mask, flatten, visible_parts
from ctlabel.store.bases import Base
from ctlabel.store.conflicts import settle
from ctlabel.store.revisions import Revision
from ctlabel.store.rules import Interpretation, interpret
from tests.support.scans import SHAPE, block, minus

RIGHT, LEFT = block((1, 11), (2, 14), (1, 9)), block((1, 11), (2, 14), (9, 18))
NODULE, OTHER_NODULE = block((4, 6), (5, 8), (3, 6)), block((7, 9), (9, 11), (12, 14))
EDGE = block((1, 11), (2, 14), (8, 9))


def model(mask):
    return [Base(mask, "model", "lung shipped")]


def saved(mask, coverage="whole", flattened=None):
    return [Base(mask, "saved", "revision 1", 1, coverage, flattened=flattened)]


def all_saved(masks):
    visible = visible_parts(masks)
    return {name: saved(mask, flattened=visible[name]) for name, mask in masks.items()}


def clicks(mask):
    return [Base(mask, "clicks", "click", coverage="lesions")]


def as_viewer_sends(masks):
    labels, names = flatten(masks, SHAPE)
    return {name: Mask.of(labels == value) for value, name in enumerate(names, 1)}


def outcome(submitted, bases, name, **more):
    meaning = interpret(as_viewer_sends(submitted), bases, **more)[name]
    standing = {"label": "label", "withdraw": "withdrawn"}.get(meaning.act)
    return standing and revision_of(meaning, standing=standing).kind, meaning.mask


def revision_of(meaning, author="ann", standing="label"):
    facts = (meaning.source, meaning.coverage, None, standing, meaning.absence)
    file = f"scan/{meaning.mask.digest}.nrrd" if meaning.mask else None
    return Revision(7, "scan", "a", "", *facts, file, meaning.mask.count, 1, True, author, 0, None, "", None, None)


def label(mask, source="edit", loaded=None, **more):
    digests = frozenset() if loaded is None else frozenset({loaded.digest})
    return Interpretation("label", mask, source=source, loaded=digests, absence=None if mask else "search", **more)


def settled(name, new, current, author="bo"):
    """The new revision's standing, whether it is a conflict, and its mask."""
    decision = settle(name, new, author, revision_of(current), lambda _: current.mask)
    return decision.standing, decision.conflict is not None, decision.label.mask


def test_a_segment_that_differs_from_its_base_or_has_none_is_edited():
    assert outcome({"right_lung": minus(RIGHT, EDGE)}, {"right_lung": model(RIGHT)}, "right_lung") == (
        "edited",
        minus(RIGHT, EDGE),
    )
    assert outcome({"right_lung": RIGHT}, {}, "right_lung") == ("edited", RIGHT)
    assert (
        interpret({"right_lung": minus(RIGHT, EDGE)}, {"right_lung": model(RIGHT)})["right_lung"].changed == EDGE.count
    )


def test_an_outline_over_a_correction_that_was_not_loaded_is_set_aside_whoever_wrote_that():
    for author in ("ann", "bo"):
        assert settled("heart", label(LEFT), label(RIGHT), author) == ("set_aside", True, LEFT)
        assert settled("heart", label(LEFT, loaded=RIGHT), label(RIGHT), author) == ("label", False, LEFT)
    assert settled("heart", label(LEFT), label(RIGHT, "model")) == ("label", False, LEFT)


def test_a_segment_equal_to_a_saved_base_records_nothing():
    assert outcome({"right_lung": RIGHT}, {"right_lung": saved(RIGHT)}, "right_lung")[0] is None


def test_a_segment_equal_to_a_models_base_is_accepted():
    assert outcome({"right_lung": RIGHT}, {"right_lung": model(RIGHT)}, "right_lung") == ("accepted", RIGHT)


def test_a_models_result_is_recognised_outside_the_lease_too():
    assert outcome({"right_lung": RIGHT}, {}, "right_lung", model_results={"right_lung": model(RIGHT)})[0] == "accepted"


def test_an_auto_label_replaces_a_persons_only_once_that_was_loaded():
    for theirs in (label(LEFT), label(EMPTY), label(LEFT, coverage="lesions")):
        assert settled("lung_nodule", label(RIGHT, "model"), theirs) == ("set_aside", False, RIGHT)
        assert settled("lung_nodule", label(RIGHT, "model", theirs.mask), theirs) == ("label", False, RIGHT)
    assert settled("heart", label(RIGHT, "model"), label(LEFT, "model")) == ("label", False, RIGHT)


def test_lesions_are_added_to_those_that_were_not_loaded_and_none_is_dropped():
    click, both, larger = label(OTHER_NODULE, coverage="lesions"), NODULE | OTHER_NODULE, block((4, 7), (5, 8), (3, 6))
    for source in ("model", "edit"):
        assert settled("lung_nodule", click, label(NODULE, source)) == ("label", False, both)
        searched = label(OTHER_NODULE, began_from="model")
        assert settled("lung_nodule", searched, label(NODULE, source)) == ("set_aside", True, OTHER_NODULE)
    assert settled("lung_nodule", label(larger), label(both, "model")) == ("label", False, larger | OTHER_NODULE)
    assert settled("lung_nodule", label(larger), label(both)) == ("set_aside", True, larger)
    assert settled("lung_nodule", click, label(EMPTY)) == ("label", True, OTHER_NODULE)


def test_an_emptied_or_deleted_lesion_is_absent():
    for base in (model(NODULE), model(EMPTY), saved(NODULE), model(NODULE) + clicks(EMPTY)):
        for submitted in ({"right_lung": RIGHT, "lung_nodule": EMPTY}, {"right_lung": RIGHT}):
            bases = {"right_lung": model(RIGHT), "lung_nodule": base}
            assert outcome(submitted, bases, "lung_nodule") == ("absent", EMPTY)


def test_absent_replaces_only_a_label_that_was_loaded():
    for author in ("ann", "bo"):
        assert settled("lung_nodule", label(EMPTY, loaded=NODULE), label(NODULE), author) == ("label", False, EMPTY)
        assert settled("lung_nodule", label(EMPTY), label(NODULE), author) == ("set_aside", True, EMPTY)


def test_an_emptied_organ_is_withdrawn():
    bases = {"right_lung": saved(RIGHT), "left_lung": saved(LEFT)}
    for submitted in ({"right_lung": RIGHT, "left_lung": EMPTY}, {"right_lung": RIGHT}):
        assert outcome(submitted, bases, "left_lung") == ("withdrawn", EMPTY)


def test_a_program_that_sends_one_structure_removes_no_other():
    bases = {name: saved(EMPTY) for name in BY_NAME} | all_saved({"left_lung": LEFT, "lung_nodule": NODULE})
    meanings = interpret({"heart": RIGHT}, bases)
    assert [name for name, meaning in meanings.items() if meaning.act != "nothing"] == ["heart"]


def test_a_structure_of_ones_own_takes_the_voxels_that_it_is_painted_over_unless_it_is_enclosed():
    half = block((1, 11), (2, 14), (5, 9))
    assert outcome({"liver": RIGHT, "spleen": half}, {"liver": model(RIGHT)}, "liver") == ("edited", RIGHT - half)
    assert outcome({"liver": RIGHT, "cyst": NODULE}, {"liver": model(RIGHT)}, "liver") == ("accepted", RIGHT)


def test_a_body_contour_stays_whole_when_an_organ_in_it_grows_or_shrinks():
    body = block((0, 12), (1, 15), (0, 19))
    bases = all_saved({"right_lung": RIGHT, "Body": body})
    for lung in (RIGHT - EDGE, RIGHT | LEFT):
        meanings = interpret({"right_lung": lung, "Body": body - RIGHT - lung}, bases)
        assert (meanings["right_lung"].mask, meanings["Body"].reason) == (lung, "unchanged")


def test_any_other_empty_segment_records_nothing():
    for bases in ({}, {"lung_nodule": clicks(NODULE)}, {"lung_nodule": saved(EMPTY)}):
        assert outcome({"lung_nodule": EMPTY}, bases, "lung_nodule")[0] is None
    assert outcome({"right_lung": EMPTY, "lung_nodule": NODULE}, {"right_lung": model(RIGHT)}, "right_lung")[0] is None


def test_what_came_only_from_clicks_or_a_partial_label_is_partial():
    both = NODULE | OTHER_NODULE
    assert outcome({"lung_nodule": NODULE}, {"lung_nodule": clicks(NODULE)}, "lung_nodule") == ("partial", NODULE)
    assert outcome({"lung_nodule": both}, {"lung_nodule": saved(NODULE, "lesions")}, "lung_nodule") == (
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
    flattened = all_saved({"right_lung": RIGHT, "lung_nodule": NODULE})
    for bases in (flattened, {"right_lung": saved(RIGHT), "lung_nodule": saved(NODULE)}):
        assert outcome({"right_lung": minus(RIGHT, NODULE), "lung_nodule": EMPTY}, bases, "right_lung")[0] is None
        edited = {"right_lung": RIGHT - NODULE - EDGE, "lung_nodule": EMPTY}
        assert outcome(edited, bases, "right_lung") == ("edited", RIGHT - EDGE)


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
    readings = interpret(as_viewer_sends(masks), all_saved(masks))
    assert [reading.reason for reading in readings.values()] == ["unchanged"] * len(masks)


def test_the_same_holds_for_every_pair_with_one_hidden_entirely():
    for first in BY_NAME:
        for second in BY_NAME.keys() - {first}:
            masks = {first: NODULE, second: RIGHT}
            readings = interpret(as_viewer_sends(masks), all_saved(masks))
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
