"""Carrying out a training run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ctlabel.engine.engine import Engine
from ctlabel.engine.registry import trained_pipeline
from ctlabel.errors import Refusal
from ctlabel.learning.grade_trainer import GradeTrainer
from ctlabel.learning.planning import queue_run
from ctlabel.learning.runs import Run, Runs
from ctlabel.learning.trainer import Trainer
from ctlabel.pipelines.common.pipeline import Case, Pipeline
from ctlabel.pipelines.liver.grading import GradeLearner
from ctlabel.store.site import Site


def training_case(engine: Engine, site: Site, pipeline: Pipeline, study: str) -> Case:
    volume = site.studies.volume(study, keep=False)
    try:
        return Case(volume, engine.structures(pipeline, volume, study))
    except Refusal:
        if not pipeline.learner.learns_from_crops:
            raise
        return Case(volume, {name: np.zeros(volume.hu.shape, bool) for name in pipeline.needs})


def run_to_do(site: Site, pipeline: Pipeline, given: Mapping[str, Any]) -> Run:
    """The model's interrupted run, unless other settings are asked for; else a new one. Hold the training lock."""
    runs = Runs(site)
    for run in runs.open():
        if run.model == pipeline.name:
            if all(str(run.settings.get(name)) == str(value) for name, value in given.items()):
                return run
            runs.end(run.id, "STOPPED", "Replaced by a run with other settings.")
    return queue_run(site, pipeline, given)


def carry_out(site: Site, run_id: int) -> Run:
    """Hold the training lock."""
    runs, engine = Runs(site), Engine(site)
    run = runs.get(run_id)
    if run.status == "RUNNING":
        pipeline = trained_pipeline(run.model)
        trainer = GradeTrainer if isinstance(pipeline.learner, GradeLearner) else Trainer
        trainer(site, pipeline, run, lambda study: training_case(engine, site, pipeline, study)).train()
    return runs.get(run_id)
