"""A training run for a model that is judged scan by scan: prepare, fit, score on held-out patients, and promote."""

import hashlib
import shutil
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np

from ctlabel import __version__
from ctlabel.errors import Refusal, Unavailable
from ctlabel.learning.planning import is_corrected, labelled_studies
from ctlabel.learning.promotion import HeldOutScore, judge
from ctlabel.learning.runs import Run
from ctlabel.learning.splits import split_studies
from ctlabel.learning.together import fit_together
from ctlabel.learning.training import Training
from ctlabel.learning.truth import truth_of
from ctlabel.pipelines.common.pipeline import Case, Example, Pipeline, Truth
from ctlabel.pipelines.common.stored_examples import stored_examples
from ctlabel.pipelines.common.weights import Weights
from ctlabel.store.site import Site

MAX_TRAINING_STUDIES = 120  # half the newest, half a fresh draw of earlier ones; bounds the disk and the preparation
MAX_HELD_OUT_STUDIES = 40
PREPARED, FITTED = 0.15, 0.9  # shares of the progress bar


class Trainer(Training):
    def __init__(self, site: Site, pipeline: Pipeline, run: Run, case_of: Callable[[str], Case]) -> None:
        super().__init__(site, pipeline, run, case_of)
        self._labelled = labelled_studies(site, pipeline, run.last_revision)
        self._cache = site.state / "cache" / "examples" / run.model
        self._examples: dict[str, list[Example]] = {}
        self._scores_before: dict[str, float] = {}

    def _train(self) -> str:
        run = self._run
        parent = self._versions.weights(self._learner, run.parent)
        training, held_out = self._prepare(parent)
        patients = self._site.patients()
        if stranded := len({revision.fingerprint for revision in self._site.labels.stranded()}):
            self._say(f"{stranded} labelled scan(s) are missing, and are left out; `ctlabel check` names them.")
        if unknown := sum(not patients[study].known for study in (*training, *held_out)):
            self._say(f"{unknown} studies have no known patient, and each counts as one; list them in patients.csv.")
        resuming = any(self._runs.checkpoints(run).glob("*.safetensors"))
        self._say(f"{'Resuming' if resuming else 'Fitting'} on {len(training)} studies; {len(held_out)} are held out.")
        # Corrected studies count twice: accepted ones only repeat what a model already does.
        examples = [e for study in training for e in self._examples[study] * (1 + is_corrected(self._labelled[study]))]
        weights = fit_together(self._learner, examples, parent, run.settings, self._budget(PREPARED, FITTED))
        scores = []
        for number, study in enumerate(held_out):
            self._report(FITTED + (1 - FITTED) * number / len(held_out))
            corrected, after = is_corrected(self._labelled[study]), self._score(study, weights)
            scores.append(HeldOutScore(study, patients[study].id, corrected, self._scores_before[study], after))
        promote, verdict = judge(scores, self._learner.accepted_margin)
        record = {
            "training": {study: [r.id for r in self._labelled[study].values()] for study in training},
            "held_out": [asdict(score) for score in scores],
            "verdict": verdict,
        }
        return self._finish(weights, record, promote=promote)

    def _prepare(self, parent: Weights) -> tuple[list[str], list[str]]:
        """A study that cannot be used is named and dropped, and the patients are shared out again without it."""
        while True:
            corrected = {study: is_corrected(revisions) for study, revisions in self._labelled.items()}
            roles = split_studies(self._site, self._run.model, corrected, store=False)
            newest = sorted(roles, key=lambda study: -max(r.id for r in self._labelled[study].values()))
            training = self._with_replay([study for study in newest if roles[study] == "training"])
            held_out = _of_each_kind([study for study in newest if roles[study] == "held_out"], corrected)
            usable = len(self._labelled)
            for number, study in enumerate([*training, *held_out]):
                self._report(PREPARED * number / (len(training) + len(held_out)))
                try:
                    if roles[study] == "training":
                        self._examples[study] = self._examples_of(study)
                    elif study not in self._scores_before:
                        self._scores_before[study] = self._score(study, parent)
                except Unavailable:
                    raise
                except Refusal as refusal:
                    self._say(f"Skipped {study}: {refusal}")
                    del self._labelled[study]
            if len(self._labelled) == usable:
                break
        split_studies(self._site, self._run.model, corrected, store=True)
        for folder in set(self._cache.iterdir()) - {self._cache_folder(study) for study in training}:
            shutil.rmtree(folder, ignore_errors=True)
        return training, held_out

    def _with_replay(self, newest_first: list[str]) -> list[str]:
        half = MAX_TRAINING_STUDIES // 2
        earlier = np.random.default_rng(self._run.id).permutation(newest_first[half:])[:half]
        return [*newest_first[:half], *map(str, earlier)]

    def _examples_of(self, study: str) -> list[Example]:
        return stored_examples(
            self._cache_folder(study), lambda: self._learner.prepare(*self._labelled_case(study), self._run.settings)
        )

    def _score(self, study: str, weights: Weights) -> float:
        return self._learner.score(*self._labelled_case(study), weights)

    def _labelled_case(self, study: str) -> tuple[Case, dict[str, Truth]]:
        case, revisions = self._case_of(study), self._labelled[study]
        if any(revision.fingerprint != case.volume.fingerprint for revision in revisions.values()):
            raise Refusal("its image was replaced after it was labelled.")
        return case, truth_of(self._site, revisions, case.volume.hu.shape)

    def _cache_folder(self, study: str) -> Path:
        settings = {name: value for name, value in self._run.settings.items() if name not in ("seconds", "steps")}
        key = (__version__, sorted(r.content for r in self._labelled[study].values()), sorted(settings.items()))
        return self._cache / hashlib.sha256(repr(key).encode()).hexdigest()[:24]


def _of_each_kind(newest_first: list[str], corrected: Mapping[str, bool]) -> list[str]:
    kinds = ([study for study in newest_first if corrected[study] == kind] for kind in (True, False))
    return [study for studies in kinds for study in studies[: MAX_HELD_OUT_STUDIES // 2]]
