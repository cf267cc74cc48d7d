"""A training run that also learns from another model's answers. People's labels count for more, and alone judge it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Protocol

from ctlabel.errors import Refusal
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.volume import Volume
from ctlabel.learning.promotion import MIN_FIRST_SCORE, NO_JUDGE, Effort, HeldOutScore, mean_scores
from ctlabel.learning.runs import Run
from ctlabel.learning.splits import Role, split_studies
from ctlabel.learning.trainer import PLANNED_FROM, Trainer
from ctlabel.pipelines.common.pipeline import Case, Pipeline, Truth
from ctlabel.pipelines.common.straightening import straightened
from ctlabel.store.site import Site

MIN_PEOPLES_WEIGHT, MAX_PEOPLES_WEIGHT = 4, 30  # against a teacher's label; within these, they are half of training
MAX_NAMED = 8


class Lessons(Protocol):
    @property
    def teacher(self) -> str: ...

    @property
    def key(self) -> str:
        """Changes whenever the teacher does."""

    def studies(self) -> list[str]: ...

    def masks(self, study: str, volume: Volume) -> dict[str, Mask]: ...


class TaughtTrainer(Trainer):
    """A study that only the teacher has labelled is one with no revisions."""

    def __init__(
        self,
        site: Site,
        pipeline: Pipeline,
        run: Run,
        case_of: Callable[[str], Case],
        needs_of: Callable[[str], object],
        lessons: Lessons,
    ) -> None:
        super().__init__(site, pipeline, run, case_of, lambda study: (needs_of(study), study, lessons.key))
        scans = {label.fingerprint for labels in self._labelled.values() for label in labels.values()}
        self._lessons, self._taught = lessons, set[str]()
        for study in lessons.studies():
            with suppress(Refusal):  # a copy of a scan counts once
                scan = site.studies.get(study).fingerprint or site.studies.volume(study, keep=False).fingerprint
                if scan not in scans:
                    scans.add(scan)
                    self._taught.add(study)
                    self._labelled[study], self._corrected[study] = {}, False

    def _split(self, *, store: bool) -> dict[str, Role]:
        return split_studies(self._site, self._run.model, self._corrected, store=store, is_taught=True)

    def _weight_of(self, study: str, training: Sequence[str]) -> int:
        if not self._corrected[study]:
            return 1
        corrected = sum(self._corrected[one] for one in training)
        return min(max((len(training) - corrected) // corrected, MIN_PEOPLES_WEIGHT), MAX_PEOPLES_WEIGHT)

    def _sample_of(self, training: list[str]) -> Iterator[tuple[Case, dict[str, Truth]]]:
        yield from super()._sample_of(training)
        for study in [study for study in training if study in self._taught][:PLANNED_FROM]:
            with suppress(Refusal):
                yield self._labelled_case(study)

    def _labelled_case(self, study: str) -> tuple[Case, dict[str, Truth]]:
        if study not in self._taught:
            return super()._labelled_case(study)
        case = self._case_of(study)
        volume, masks = case.volume, self._lessons.masks(study, case.volume)
        if not masks:
            raise Refusal(f"{self._lessons.teacher} left it out.")
        return straightened(case), {
            name: Truth(volume.straightened(mask.full(volume.hu.shape))) for name, mask in masks.items()
        }

    def _judged(self, scores: list[HeldOutScore], effort: Effort) -> tuple[bool, dict[str, Any]]:
        people, teacher = [score for score in scores if score.study not in self._taught], self._lessons.teacher
        taught = [score for score in scores if score.study in self._taught]
        if any(score.corrected for score in people) or not (agreement := mean_scores(taught, corrected=False)):
            return super()._judged(people, effort)
        (before, after), count = agreement, len({score.patient for score in taught})
        facts = f"{self._learner.metric} with {teacher} is {after:.3f} on {count} patient(s) left out of training"
        judges = "; ".join(self._site.studies.title(score.study) for score in taught[:MAX_NAMED])
        advice = f"For people's labels to judge it, correct a patient that it has not trained on, such as {judges}."
        if any(self._corrected.values()) and not self._is_first:
            return False, {
                "held_out": [],
                "verdict": f"{NO_JUDGE} {facts}. {advice}",
            }
        if after < MIN_FIRST_SCORE or after <= before:
            advice = "Give it more time with --seconds, or more scans."
            verdict = f"The new model is not used: {facts}, against {before:.3f} before. {advice}"
            return False, {"held_out": [], "verdict": verdict}
        validation = (
            f"A copy of its teacher: {facts}. No person's label has judged it, and it repeats the teacher's faults."
        )
        return True, {"held_out": [], "verdict": f"Now served. {validation} {advice}", "validation": validation}
