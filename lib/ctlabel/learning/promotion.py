"""Whether a new version replaces the served one."""

from collections.abc import Sequence
from dataclasses import dataclass

from ctlabel.metrics.confidence import mean_over_patients

MIN_ERROR_REDUCTION = 0.02  # a smaller gain is within the noise of training


@dataclass(frozen=True)
class HeldOutScore:
    study: str
    patient: str
    corrected: bool
    before: float
    after: float


def mean_scores(scores: Sequence[HeldOutScore], *, corrected: bool) -> tuple[float, float] | None:
    """Before and after, over patients; None if there is no such study."""
    chosen = [score for score in scores if score.corrected == corrected]
    if not chosen:
        return None
    patients = [score.patient for score in chosen]
    return mean_over_patients([s.before for s in chosen], patients).mean, mean_over_patients(
        [s.after for s in chosen], patients
    ).mean


def judge(scores: Sequence[HeldOutScore], accepted_margin: float) -> tuple[bool, str]:
    """Corrected labels must be matched better. Accepted ones favour the model that drew them, and may fall."""
    corrected, accepted = mean_scores(scores, corrected=True), mean_scores(scores, corrected=False)
    if corrected is None:
        return False, "Not served: no held-out patient has a corrected label."
    summary = f"held-out corrected labels went from {corrected[0]:.4f} to {corrected[1]:.4f}"
    if accepted:
        summary += f", and accepted ones from {accepted[0]:.4f} to {accepted[1]:.4f}"
    if not corrected[1] - corrected[0] > MIN_ERROR_REDUCTION * (1 - corrected[0]):
        return False, f"Not served, as it is no better: {summary}."
    if accepted and accepted[0] - accepted[1] > accepted_margin:
        return False, f"Not served, as accepted labels fell by over {accepted_margin}: {summary}."
    return True, f"Now served: {summary}."
