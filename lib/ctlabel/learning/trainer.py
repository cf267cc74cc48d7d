"""A training run for a model that is judged scan by scan: prepare, fit, score on held-out patients, and promote."""

import hashlib
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from ctlabel import __version__
from ctlabel.errors import Refusal, Unavailable
from ctlabel.learning.conventions import convention_notes
from ctlabel.learning.planning import corrected_studies, is_substantial, labelled_studies
from ctlabel.learning.promotion import Effort, HeldOutScore, Rules, judge
from ctlabel.learning.runs import Run
from ctlabel.learning.splits import Role, split_studies
from ctlabel.learning.together import fit_together
from ctlabel.learning.training import Training
from ctlabel.learning.truth import truth_of
from ctlabel.learning.versions import SHIPPED
from ctlabel.networks.stored_examples import stored_examples
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.pipeline import Case, Example, Pipeline, Truth
from ctlabel.pipelines.common.straightening import straightened
from ctlabel.store.site import Site

MIN_STUDY_LIMIT = 120
MAX_HELD_OUT_STUDIES = 40
PLANNED_FROM = 8  # studies
PREPARED, FITTED = 0.15, 0.9  # shares of the progress bar


class Trainer(Training):
    """`needs_of` identifies what supplies a study's other structures, as its examples depend on that too."""

    def __init__(
        self,
        site: Site,
        pipeline: Pipeline,
        run: Run,
        case_of: Callable[[str], Case],
        needs_of: Callable[[str], object],
    ) -> None:
        super().__init__(site, pipeline, run, case_of)
        self._labelled = labelled_studies(
            site, pipeline, run.last_revision, approved=bool(run.settings.get("approved"))
        )
        self._needs_of = needs_of
        self._corrected = corrected_studies(site, self._labelled)
        self._cache, self._settings = site.state / "cache" / "examples" / run.model, run.settings
        self._is_first = run.parent == SHIPPED and self._learner.shipped is None
        self._examples: dict[str, list[Example]] = {}
        self._scores_before: dict[str, float] = {}

    def _train(self) -> str:
        run, learner = self._run, self._learner
        parent = self._versions.weights(learner, run.parent)
        training, held_out = self._prepare(parent)
        patients = self._site.patients()
        for note in convention_notes(self._site, self._labelled):
            self._say(note)
        for note in self._site.patient_notes():
            self._say(note)
        if stranded := len({revision.fingerprint for revision in self._site.labels.stranded()}):
            self._say(f"{stranded} labelled scan(s) are missing, and are left out; `ctlabel check` names them.")
        if unknown := sum(not patients[study].known for study in (*training, *held_out)):
            self._say(f"{unknown} studies have no known patient, and each counts as one; list them in patients.csv.")
        resuming = any(self._runs.checkpoints(run).glob("*.safetensors"))
        doing = "Resuming" if resuming else "Training"
        self._say(f"{doing} on {len(training)} studies; {len(held_out)} others are kept to test the result.")
        examples = [
            example for study in training for example in self._examples[study] * self._weight_of(study, training)
        ]
        budget, started = self._budget(PREPARED, FITTED), time.monotonic()
        weights = fit_together(learner, examples, parent, self._settings, budget)
        steps = sum(budget.steps_taken.values()) if budget.steps_taken else None
        effort = Effort(len({patients[study].id for study in training}), steps, time.monotonic() - started)
        scores = []
        for number, study in enumerate(held_out):
            self._report(FITTED + (1 - FITTED) * number / len(held_out))
            before, after = self._scores_before[study], self._score_of_new(study, weights)
            scores.append(HeldOutScore(study, patients[study].id, self._corrected[study], before, after))
        promote, record = self._judged(scores, effort)
        record["training"] = {study: [r.id for r in self._labelled[study].values()] for study in training}
        return self._finish(weights, record, promote=promote)

    def _weight_of(self, study: str, training: Sequence[str]) -> int:
        """A corrected study counts twice, as an accepted one only repeats what a model already does."""
        return 1 + self._corrected[study]

    def _judged(self, scores: list[HeldOutScore], effort: Effort) -> tuple[bool, dict[str, Any]]:
        """Return whether to serve the new version, and what to record of that."""
        rules = Rules(self._learner.accepted_margin, self._learner.patient_margin, self._learner.metric)
        promote, verdict = judge(scores, rules, effort, is_first=self._is_first)
        return promote, {"held_out": [asdict(score) for score in scores], "verdict": verdict}

    def _prepare(self, parent: Weights) -> tuple[list[str], list[str]]:
        """A study that cannot be used is named and dropped, and the patients are shared out again without it."""
        while True:
            roles = self._split(store=False)
            newest = sorted(roles, key=lambda study: -max((r.id for r in self._labelled[study].values()), default=0))
            training = self._with_replay([study for study in newest if roles[study] == "training"])
            held_out = _of_each_kind([study for study in newest if roles[study] == "held_out"], self._corrected)
            self._settings = self._learner.planned(self._run.settings, parent, self._sample_of(training))
            usable = len(self._labelled)
            for number, study in enumerate([*training, *held_out]):
                self._report(PREPARED * number / (len(training) + len(held_out)))
                try:
                    if roles[study] == "training":
                        self._examples[study] = self._examples_of(study, parent)
                    elif study not in self._scores_before:
                        case = self._labelled_case(study)
                        self._scores_before[study] = 0 if self._is_first else self._learner.score(*case, parent)
                except Unavailable:
                    raise
                except Refusal as refusal:
                    self._say(f"Skipped {self._site.studies.title(study)}: {refusal}")
                    del self._labelled[study], self._corrected[study]
            if len(self._labelled) == usable:
                break
        self._split(store=True)
        for folder in set(self._cache.iterdir()) - {self._cache_folder(study) for study in training}:
            shutil.rmtree(folder, ignore_errors=True)
        return training, held_out

    def _split(self, *, store: bool) -> dict[str, Role]:
        return split_studies(self._site, self._run.model, self._corrected, store=store, structures=self._labelled)

    def _with_replay(self, newest_first: list[str]) -> list[str]:
        """Take a study for each second of the budget, which is about as many as it can look at.

        Of more, half are the newest and half a fresh draw of the earlier ones.
        """
        half = max(MIN_STUDY_LIMIT, int(self._run.settings["seconds"])) // 2
        earlier = np.random.default_rng(self._run.id).permutation(newest_first[half:])[:half]
        return [*newest_first[:half], *map(str, earlier)]

    def _sample_of(self, training: list[str]) -> Iterator[tuple[Case, dict[str, Truth]]]:
        """Yield a few studies with each structure, corrected and not. One that cannot be read is named later."""
        counts = Counter[tuple[str, bool]]()
        for study in training:
            labels = self._labelled[study].items()
            drawn = [(name, is_substantial(self._site, label)) for name, label in labels if label.voxels]
            if any(counts[kind] < PLANNED_FROM for kind in drawn):
                with suppress(Refusal):
                    yield self._labelled_case(study)
                    counts.update(drawn)

    def _examples_of(self, study: str, parent: Weights) -> list[Example]:
        def make() -> list[Example]:
            case, truth = self._labelled_case(study)
            return self._learner.prepare(
                replace(case, parent=None if self._is_first else parent), truth, self._settings
            )

        return stored_examples(self._cache_folder(study), make)

    def _score_of_new(self, study: str, weights: Weights) -> float:
        """A scan that the new version refuses scores 0, which judges the version and does not end the run."""
        case = self._labelled_case(study)
        try:
            return self._learner.score(*case, weights)
        except Unavailable:
            raise
        except Refusal as refusal:
            self._say(f"The new version refuses {study}, which scores 0: {refusal}")
            return 0.0

    def _labelled_case(self, study: str) -> tuple[Case, dict[str, Truth]]:
        case, revisions = self._case_of(study), self._labelled[study]
        if any(revision.fingerprint != case.volume.fingerprint for revision in revisions.values()):
            raise Refusal("its image was replaced after it was labelled.")
        return straightened(case), truth_of(self._site, revisions, case.volume, straight=True)

    def _cache_folder(self, study: str) -> Path:
        run, labels = self._run, sorted(revision.content for revision in self._labelled[study].values())
        settings = {name: value for name, value in self._settings.items() if name not in ("seconds", "steps")}
        parent = self._versions.checksum(run.model, run.parent) if self._learner.reads_its_parent else None
        key = (
            __version__,
            labels,
            self._site.studies.get(study).grid,
            self._needs_of(study),
            parent,
            sorted(settings.items()),
        )
        return self._cache / hashlib.sha256(repr(key).encode()).hexdigest()[:24]


def _of_each_kind(newest_first: list[str], corrected: Mapping[str, bool]) -> list[str]:
    kinds = ([study for study in newest_first if corrected[study] == kind] for kind in (True, False))
    return [study for studies in kinds for study in studies[: MAX_HELD_OUT_STUDIES // 2]]
