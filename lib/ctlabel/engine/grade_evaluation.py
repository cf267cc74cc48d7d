"""Scoring `liver_grade` on a site's cohort."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ctlabel.engine.engine import Engine
from ctlabel.engine.registry import pipeline_named
from ctlabel.engine.training import training_case
from ctlabel.learning.grade_trainer import cohort_examples
from ctlabel.metrics.grades import GradeScores
from ctlabel.pipelines.common.options import parse_options
from ctlabel.pipelines.liver.comparison import compared
from ctlabel.pipelines.liver.grading import WORDS, GradeLearner
from ctlabel.reports.grading import GradeEvaluation
from ctlabel.store.site import Site


def evaluate_grade(
    site: Site,
    given: dict[str, str],
    *,
    version: int | None = None,
    report: Callable[[float], None] = lambda done: None,
) -> GradeEvaluation:
    """By cross-validation with that version's settings, so it needs no trained model."""
    engine, pipeline = Engine(site), pipeline_named(GradeLearner.name)
    trained = engine.weights(pipeline, engine.served(pipeline) if version is None else version).settings
    settings = parse_options(
        pipeline.learner.options, {n: v for n, v in trained.items() if n != "test"} | given, pipeline.name
    )
    count = int(settings["grades"])
    _, examples, notes = cohort_examples(site, count, partial(training_case, engine, site, pipeline), report)
    grades = np.concatenate([example["grade"] for example in examples])
    methods = {name: GradeScores.of(grades, scores) for name, scores in compared(examples, grades, settings)}
    notes += [
        f"{len(grades)} patients, each held out once in five folds; tuning is nested inside the folds.",
        "The best of these rows flatters itself. Only training's test says whether a model beats chance.",
    ]
    return GradeEvaluation(WORDS[count], methods, notes)
