import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctlabel.engine.registry import PIPELINES
from ctlabel.engine.training import new_corrections
from ctlabel.errors import Refusal
from ctlabel.learning.appraisals import Appraisals
from ctlabel.learning.planning import corrected_studies, labelled_studies
from ctlabel.learning.promotion import Effort, HeldOutScore, Rules, judge
from ctlabel.learning.selection import most_informative
from ctlabel.learning.splits import place_patients, split_studies, stored_roles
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
    assert judge(scores, Rules(0.01), Effort())[0] is promoted


def test_a_version_that_fails_one_patient_is_not_served_however_the_mean_rises():
    scores = [HeldOutScore(f"s{n}", f"P{n}", True, 0.9, 0.99 if n else 0) for n in range(20)]
    promoted, verdict = judge(scores, Rules(0.05), Effort())
    assert (promoted, "s0 fell from 0.900 to 0.000" in verdict) == (False, True)


def test_a_tiny_gain_does_not_pay_for_a_fall_on_accepted_labels():
    scores = [HeldOutScore("a", "A", True, 0.95, 0.953), HeldOutScore("b", "B", False, 1, 0.96)]
    assert judge(scores, Rules(0.05), Effort())[0] is False


def test_the_verdict_names_the_metric_the_patients_the_steps_and_what_to_do():
    scores = [HeldOutScore(name, name, True, 0.9503, 0.9509) for name in "ab"]
    assert judge(scores, Rules(0.05), Effort(3, 3, 60))[1] == (
        "Kept the current model, as the new one is no better. On the corrected labels of 2 patients left out of "
        "training, Dice went from 0.9503 to 0.9509. Training used 3 patients and made 3 steps in 60 s. "
        "Give it more time with --seconds."
    )


@pytest.mark.parametrize(("score", "promoted"), [(0.1, False), (0.6, True)])
def test_a_first_version_must_be_of_some_use(score, promoted):
    assert judge([HeldOutScore("a", "A", True, 0, score)], Rules(0.05), Effort(), is_first=True)[0] is promoted


def test_one_changed_voxel_is_no_correction_unless_it_follows_one(site):
    voxel, wider = block((0, 1), (0, 1), (0, 1)), block((1, 9), (2, 12), (1, 9))
    for study, edits in (("a", [MASK | voxel]), ("b", [wider, wider | voxel])):
        volume = site.studies.volume(study)
        site.openings.add_bases("ann", study, volume, {"right_lung": Base(MASK, "model", "lung x")})
        for mask in edits:
            site.submit(study, volume, {"right_lung": mask}, client="ann", author="ann")
    assert corrected_studies(site, labelled_studies(site, LUNG)) == {"a": False, "b": True}


def test_a_follow_up_of_a_trained_patient_never_judges_after_the_trained_scan_is_removed(six):
    (six.folder / "patients.csv").write_text("study,patient\n" + "".join(f"{s},P{s}\n" for s in "abcde"))
    roles = split_studies(six, "lung", dict.fromkeys("abcde", True), store=True)
    trained = next(study for study in roles if roles[study] == "training")
    (six.folder / f"{trained}.nii.gz").unlink()
    six.studies.refresh()
    assert stored_roles(six, "lung", {"f": f"P{trained}"})[f"P{trained}"] == "training"


@given(st.permutations("abcde"))
def test_most_patients_of_a_rarely_labelled_structure_train(order):
    roles = place_patients(set(order), set(order), {}, [set(order), set(order[:3])])
    assert [roles[patient] for patient in order[:3]].count("training") >= 2
    assert list(roles.values()).count("held_out") == 2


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
