import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctlabel.engine.registry import PIPELINES
from ctlabel.errors import Refusal
from ctlabel.learning.appraisals import Appraisals
from ctlabel.learning.planning import new_corrections
from ctlabel.learning.promotion import HeldOutScore, judge
from ctlabel.learning.selection import most_informative
from ctlabel.learning.splits import place_patients, split_studies
from ctlabel.learning.strategies import Chooser, next_unlabelled
from ctlabel.pipelines.common.pipeline import Appraisal
from ctlabel.store.bases import Base
from tests.support.scans import block, small_scan, write

LUNG, MASK = PIPELINES["lung"], block((1, 9), (2, 12), (1, 8))


@pytest.fixture
def six(site):
    for seed, name in enumerate("cdef", 2):
        write(small_scan(seed), site.folder / f"{name}.nii.gz")
    site.studies.refresh()
    return site


@given(st.lists(st.booleans(), min_size=4, max_size=40))
def test_a_patient_never_moves_and_two_are_always_held_out(is_corrected):
    placed = {}
    for count in range(4, len(is_corrected) + 1):
        patients = {str(number) for number in range(count)}
        roles = place_patients(patients, {p for p in patients if is_corrected[int(p)]}, placed)
        assert placed.items() <= roles.items()
        assert 2 <= list(roles.values()).count("held_out") <= max(4, 0.45 * count)
        placed = roles


def test_a_patients_studies_stay_together(six):
    (six.folder / "patients.csv").write_text("study,patient\na,P\nb,P\nc,P\n")
    roles = split_studies(six, "lung", dict.fromkeys("abcdef", True), store=True)
    assert roles["a"] == roles["b"] == roles["c"]
    with pytest.raises(Refusal, match="There are 3: label 1 more"):
        split_studies(six, "lung", dict.fromkeys("abcde", True), store=False)


def test_a_patient_found_on_both_sides_no_longer_judges(six):
    roles = split_studies(six, "lung", dict.fromkeys("abcde", True), store=True)
    trained, held = (next(study for study in roles if roles[study] == role) for role in ("training", "held_out"))
    (six.folder / "patients.csv").write_text(f"study,patient\n{trained},P\n{held},P\n")
    later = split_studies(six, "lung", dict.fromkeys("abcdef", True), store=True)
    assert (later[held], later["f"]) == ("training", "held_out")


def test_accepted_labels_alone_cannot_train(six):
    with pytest.raises(Refusal, match="Correct 2 more"):
        split_studies(six, "lung", dict.fromkeys("abcdef", False), store=False)


@pytest.mark.parametrize(
    ("corrected", "accepted", "promoted"),
    [
        ((0.9, 0.95), (1, 0.995), True),
        ((0.9, 0.95), (1, 0.98), False),
        ((0.9, 0.9005), (1, 1), False),
        ((0.9, 0.8), (0.9, 1), False),
    ],
)
def test_the_promotion_rule(corrected, accepted, promoted):
    scores = [HeldOutScore("a", "A", True, *corrected), HeldOutScore("b", "B", False, *accepted)]
    assert judge(scores, 0.01)[0] is promoted


def test_only_corrections_count_toward_retraining(site):
    for study, base in (("a", MASK), ("b", block((1, 9), (2, 12), (1, 7)))):
        site.openings.add_bases("ann", study, site.studies.volume(study), {"right_lung": Base(base, "model")})
        site.submit(study, site.studies.volume(study), {"right_lung": MASK}, client="ann", author="ann")
    assert (new_corrections(site, LUNG), new_corrections(site, PIPELINES["lung_nodule"])) == (1, 0)


def test_a_doubtful_twin_of_a_labelled_study_loses_to_a_doubtful_stranger():
    doubts, places = np.array([0.9, 0.8, 0.1, 0.2]), np.array([[0.0], [9.0], [8.0], [1.0]])
    assert most_informative(doubts, places, np.empty((0, 1))) == 0
    assert most_informative(doubts, places, np.array([[0.1]])) == 1


def test_the_strategy_uses_appraisals_and_skips_what_the_model_refuses(six):
    assert next_unlabelled(six, "ann", Chooser(LUNG, informative=True)) in "abcdef"
    six.index.change("DELETE FROM leases")
    appraisals = Appraisals(six, "lung")
    for doubt, study in enumerate(six.studies.all()):
        appraisals.put(study, 0, Appraisal(doubt / 10, [1.0]) if study.id != "f" else None)
    assert [next_unlabelled(six, f"annotator {n}", Chooser(LUNG, informative=True)) for n in range(6)] == [
        *"edcba",
        None,
    ]
    assert appraisals.next_due(0, set()) is None
    assert appraisals.next_due(1, set()).id in "abcde"
