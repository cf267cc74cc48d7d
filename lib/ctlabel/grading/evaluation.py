"""Scoring `liver_grade` on a site's cohort."""

from collections.abc import Callable

import numpy as np

from ctlabel.grading.trainer import cohort_examples
from ctlabel.learning.versions import Versions
from ctlabel.metrics.grades import GradeScores
from ctlabel.pipelines.common.options import parse_options
from ctlabel.pipelines.common.pipeline import Case
from ctlabel.pipelines.liver.comparison import compared
from ctlabel.pipelines.liver.grading import WORDS, GradeLearner
from ctlabel.reports.grading import GradeEvaluation
from ctlabel.store.site import Site


def evaluate_grade(
    site: Site,
    given: dict[str, str],
    case_of: Callable[[str], Case],
    *,
    version: int | None = None,
    approved: bool = False,
    report: Callable[[float], None] = lambda done: None,
) -> GradeEvaluation:
    """By cross-validation with that version's settings, so it needs no trained model."""
    learner, versions = GradeLearner(), Versions(site)
    trained = versions.weights(learner, versions.served(learner.name) if version is None else version).settings
    settings = parse_options(learner.options, {n: v for n, v in trained.items() if n != "test"} | given, learner.name)
    count = int(settings["grades"])
    _, examples, notes = cohort_examples(site, count, case_of, report, approved)
    grades = np.concatenate([example["grade"] for example in examples])
    methods = {name: GradeScores.of(grades, scores) for name, scores in compared(examples, grades, settings)}
    notes += [
        f"{len(grades)} patients, each held out once in five folds; tuning is nested inside the folds.",
        "The best of these rows flatters itself. Only training's test says whether a model beats chance.",
    ]
    return GradeEvaluation(WORDS[count], methods, notes)
