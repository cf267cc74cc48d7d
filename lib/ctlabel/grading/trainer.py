"""A training run of `liver_grade`, which is judged on the whole cohort against chance."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np

from ctlabel import __version__
from ctlabel.errors import Refusal, Unavailable
from ctlabel.grading.cohort import Member, check_size, cohort_of
from ctlabel.learning.training import Training
from ctlabel.learning.versions import SHIPPED, Versions
from ctlabel.networks.stored_examples import stored_examples
from ctlabel.pipelines.common.pipeline import Case, Example
from ctlabel.pipelines.common.straightening import straightened
from ctlabel.pipelines.liver.chance import ALPHA, ChanceTest
from ctlabel.pipelines.liver.grading import GradeLearner
from ctlabel.pipelines.liver.pipeline import LIVER, REGION
from ctlabel.store.site import Site

PREPARED = 0.6  # of the progress bar


def cohort_examples(
    site: Site, grades: int, case_of: Callable[[str], Case], report: Callable[[float], None], approved: bool
) -> tuple[list[Member], list[Example], list[str]]:
    """Those whose scan has regions, each with its example; and notes on the others."""
    members, notes = cohort_of(site, approved=approved)
    check_size(members, grades, notes)
    usable, examples = [], list[Example]()
    for number, member in enumerate(members):
        report(number / len(members))
        try:
            examples.append({**_regions(site, member, case_of), "grade": np.array([min(member.grade, grades - 1)])})
            usable.append(member)
        except Unavailable:
            raise
        except Refusal as refusal:
            notes.append(f"Skipped {member.study}: {refusal}")
    check_size(usable, grades, notes[:3])
    return usable, examples, notes


def _regions(site: Site, member: Member, case_of: Callable[[str], Case]) -> Example:
    """A person's regions, or those that they painted with the grade, or the liver model's."""
    placed = site.labels.current(member.study).get(REGION) or member.painted

    def make() -> list[Example]:
        if placed is None:
            return GradeLearner().prepare(straightened(case_of(member.study)), {}, {})
        volume = site.studies.volume(member.study, keep=False)
        if volume.fingerprint != placed.fingerprint:
            raise Refusal("its image was replaced after it was labelled.")
        return GradeLearner().prepare(Case(volume, {REGION: site.labels.mask(placed).full(volume.hu.shape)}), {}, {})

    versions, study = Versions(site), site.studies.get(member.study)
    source = placed.content if placed else versions.checksum(LIVER, versions.served(LIVER))
    key = _digest((__version__, study.id, study.stamp, study.inode, source))
    (stored,) = stored_examples(site.state / "cache" / "regions" / key, make)
    return {name: np.array(array) for name, array in stored.items()}


class GradeTrainer(Training):
    def _train(self) -> str:
        run, versions = self._run, self._versions.all(self._run.model)
        members, examples, notes = cohort_examples(
            self._site,
            int(run.settings["grades"]),
            self._case_of,
            lambda done: self._report(PREPARED * done),
            bool(run.settings.get("approved")),
        )
        for note in notes:
            self._say(note)
        # Asking the same question of the same patients again is no new look.
        question = _question(examples, sorted((o.name, run.settings[o.name]) for o in self._learner.options))
        look = (
            list(dict.fromkeys([*(version.record["question"] for version in versions), question])).index(question) + 1
        )
        self._say(f"Cross-validating on {len(members)} patients, and again with their grades shuffled.")
        weights = self._learner.fit(examples, None, {**run.settings, "look": look}, self._budget(PREPARED, 1))
        test = ChanceTest(**weights.settings["test"])
        evidence = (
            f"AUC {test.auc:.3f} on {len(members)} held-out patients; p = {test.p:.2g} from {test.shuffles} shuffles, "
            f"where look {look} needs {test.bar:.2g} or less"
        )
        verdict = f"{'Now served' if test.passed else 'Not used, as it has not beaten chance'}: {evidence}."
        if test.was_cut_short:
            verdict += " The time ran out; train it again with more seconds."
        elif test.p > ALPHA and self._withdraw_like(weights.settings):
            verdict += " The version that was served is withdrawn, as the patients no longer bear it out."
        record = {"question": question, "evidence": evidence, "auc": test.auc, "held_out": [], "verdict": verdict}
        return self._finish(weights, {**record, "training": {m.study: [m.grade] for m in members}}, promote=test.passed)

    def _withdraw_like(self, settings: dict[str, object]) -> bool:
        served = self._versions.weights(self._learner, self._versions.served(self._run.model)).settings
        if is_same := all(served.get(option.name) == settings[option.name] for option in self._learner.options):
            self._versions.roll_back(self._learner, SHIPPED)
        return is_same


def _question(examples: Sequence[Example], settings: object) -> str:
    return _digest(
        ([(e["grade"].tolist(), hashlib.sha256(e["regions"].tobytes()).hexdigest()) for e in examples], settings)
    )


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]
