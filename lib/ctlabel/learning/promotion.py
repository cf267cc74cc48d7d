"""Whether a new version replaces the served one, and what to tell the person who asked for it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from ctlabel.metrics.confidence import mean_over_patients

MIN_ERROR_REDUCTION = 0.02  # a smaller gain is within the noise of training
MIN_FIRST_SCORE = 0.3  # below this, a model's result is more work to correct than to draw
NEGLIGIBLE_FALL = 0.005
FEW_STEPS = 100
KEPT = "Kept the current model"
NO_JUDGE = "The new model cannot be tested, so it is not used: no test patient has a corrected label."


@dataclass(frozen=True)
class HeldOutScore:
    study: str
    patient: str
    corrected: bool
    before: float
    after: float


@dataclass(frozen=True)
class Rules:
    """How far the mean score on accepted labels, and any one patient's score, may fall in a promoted version."""

    accepted_margin: float
    patient_margin: float = 0.1
    metric: str = "Dice"


@dataclass(frozen=True)
class Effort:
    """What training did. `steps` is None for a model that is not fitted in steps."""

    patients: int = 0
    steps: int | None = None
    seconds: float = 0


def mean_scores(scores: Sequence[HeldOutScore], *, corrected: bool) -> tuple[float, float] | None:
    """Before and after, over patients; None if there is no such study."""
    chosen = [score for score in scores if score.corrected == corrected]
    if not chosen:
        return None
    patients = [score.patient for score in chosen]
    before, after = ([getattr(score, when) for score in chosen] for when in ("before", "after"))
    return mean_over_patients(before, patients).mean, mean_over_patients(after, patients).mean


def judge(scores: Sequence[HeldOutScore], rules: Rules, effort: Effort, *, is_first: bool = False) -> tuple[bool, str]:
    """Return whether to serve the new version, and the verdict. `is_first` is for a model that has nothing served.

    Corrected labels must be matched better, and no patient much worse. Accepted labels favour the model that drew them,
    so they may fall, but by no more than the corrected ones gain.
    """
    corrected, accepted = mean_scores(scores, corrected=True), mean_scores(scores, corrected=False)
    if corrected is None:
        return False, f"{NO_JUDGE} Correct another patient and train again."
    (before, after), patients = corrected, _patients(len({score.patient for score in scores if score.corrected}))
    digits = 4 if abs(after - before) < 0.01 else 3
    change = f"is {after:.3f}" if is_first else f"went from {before:.{digits}f} to {after:.{digits}f}"
    facts = f"On the corrected labels of {patients} left out of training, {rules.metric} {change}."
    if accepted and not is_first:
        facts += f" On accepted auto-labels it went from {accepted[0]:.3f} to {accepted[1]:.3f}."
    steps = "" if effort.steps is None else f" and made {effort.steps} steps"
    facts += f" Training used {_patients(effort.patients)}{steps} in {effort.seconds:.0f} s."
    needs_time = effort.steps is not None and effort.steps < FEW_STEPS
    advice = "Give it more time with --seconds." if needs_time else "Correct more patients, and train again."
    if is_first:
        if after < MIN_FIRST_SCORE:
            return False, f"The model is not offered yet, as it scores under {MIN_FIRST_SCORE}. {facts} {advice}"
        return True, f"Now served. {facts} Correct its results to improve it."
    if before - after > rules.patient_margin:
        check = "Check that all patients are labelled alike, with right and left the same way round."
        return False, f"{KEPT}, as the new one is much worse. {facts} {check} {advice}"
    if not after - before > MIN_ERROR_REDUCTION * (1 - before):
        return False, f"{KEPT}, as the new one is no better. {facts} {advice}"
    if fallen := _worst_fall(scores, rules.patient_margin):
        advice = f"Check the label of {fallen.study}; if it is right, correct more patients like that one."
        fall = f"{fallen.study} fell from {fallen.before:.3f} to {fallen.after:.3f}"
        return False, f"{KEPT}, as {fall}. {facts} {advice}"
    if accepted and accepted[0] - accepted[1] > min(rules.accepted_margin, max(after - before, NEGLIGIBLE_FALL)):
        advice = "If the accepted labels need the same correction, make it there too and train again."
        return False, f"{KEPT}, as the new one got worse on accepted labels. {facts} {advice}"
    return True, f"Now served. {facts} Correct its results to improve it further."


def _worst_fall(scores: Sequence[HeldOutScore], margin: float) -> HeldOutScore | None:
    """Return the worst study of the patient whose mean score fell most, if that is by over `margin`."""
    by_patient = defaultdict(list)
    for score in scores:
        by_patient[score.patient].append(score)
    fall, own = max((fmean(s.before - s.after for s in own), patient) for patient, own in by_patient.items())
    return max(by_patient[own], key=lambda score: score.before - score.after) if fall > margin else None


def _patients(count: int) -> str:
    return f"{count} patient{'' if count == 1 else 's'}"
