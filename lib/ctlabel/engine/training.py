"""Queueing a training run, and carrying it out."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ctlabel.engine.engine import Engine
from ctlabel.engine.registry import regime_of, trained_pipeline
from ctlabel.engine.teaching import Answers
from ctlabel.errors import Busy, Refusal
from ctlabel.imaging.hounsfield import check_unclipped
from ctlabel.learning.planning import corrected_studies, labelled_studies, training_options
from ctlabel.learning.runs import Run, Runs
from ctlabel.learning.splits import split_studies
from ctlabel.learning.taught import TaughtTrainer
from ctlabel.learning.versions import Versions
from ctlabel.pipelines.common.options import parse_options
from ctlabel.pipelines.common.pipeline import Case, Pipeline
from ctlabel.store.site import Site


def training_case(engine: Engine, site: Site, pipeline: Pipeline, study: str) -> Case:
    """Return a study's own slices with what the model needs. Whoever learns from it straightens it first."""
    volume = site.studies.volume(study, keep=False)
    check_unclipped(volume.hu, volume.name)
    try:
        return Case(volume, engine.structures(pipeline, volume, study))
    except Refusal:
        if not pipeline.learner.learns_from_crops:
            raise
        return Case(volume, {name: np.zeros(volume.hu.shape, bool) for name in pipeline.needs})


def _needs_of(engine: Engine, pipeline: Pipeline, study: str) -> object:
    """Identify the labels and weights that supply what the pipeline needs for this study."""
    suppliers = [weights for weights in engine.weights_behind(pipeline) if weights[0] != pipeline.learner.name]
    return suppliers, sorted(label.content for label in engine.labels_behind(pipeline, study).values())


def new_corrections(site: Site, pipeline: Pipeline) -> int:
    """Count what has come since the model's last run, and counts toward the next."""
    return regime_of(pipeline).new_corrections(site, pipeline)


def _teacher_of(site: Site, pipeline: Pipeline) -> str:
    """Name the teacher of the served version, if its answers are still there."""
    versions, model = Versions(site), pipeline.learner.name
    served = versions.served(model)
    teacher = versions.get(model, served).record["settings"].get("teacher", "") if served else ""
    with suppress(Refusal):
        return teacher if teacher and Answers.of(site, pipeline, teacher).studies() else ""
    return ""


def queue_run(
    site: Site, pipeline: Pipeline, given: Mapping[str, Any], *, teacher: str = "", approved: bool = False
) -> Run:
    """Add a run to the queue, or refuse at once if the options are wrong or the labels too few."""
    model, runs = pipeline.learner.name, Runs(site)
    settings = parse_options(training_options(site, pipeline), given, f"Training of {model}")
    # A student goes on learning from its teacher's answers, or a few corrections would be all that it saw.
    teacher = teacher or _teacher_of(site, pipeline)
    if any(run.model == model for run in runs.open()):
        raise Busy(f"{model} is already being trained.")
    last_revision = site.labels.last_revision()
    if teacher:
        taught = dict.fromkeys(Answers.of(site, pipeline, teacher).studies(), False)
        corrected = corrected_studies(site, labelled_studies(site, pipeline, last_revision, approved=approved))
        split_studies(site, model, taught | corrected, store=False, is_taught=True)
    settings |= {key: value for key, value in (("teacher", teacher), ("approved", approved)) if value}
    if not teacher:
        regime_of(pipeline).check_labels(site, pipeline, settings, last_revision)
    return runs.add(model, settings, last_revision, Versions(site).served(model))


def run_to_do(
    site: Site, pipeline: Pipeline, given: Mapping[str, Any], *, teacher: str = "", approved: bool = False
) -> Run:
    """The model's interrupted run, unless other settings are asked for; else a new one. Hold the training lock."""
    runs = Runs(site)
    for run in runs.open():
        if run.model == pipeline.name:
            asked = {**given, **({"teacher": teacher} if teacher else {}), "approved": approved or None}
            if all(str(run.settings.get(name)) == str(value) for name, value in asked.items()):
                return run
            runs.end(run.id, "STOPPED", "Replaced by a run with other settings.")
    return queue_run(site, pipeline, given, teacher=teacher, approved=approved)


def carry_out(site: Site, run_id: int) -> Run:
    """Run a queued training to its end. The caller holds the training lock."""
    runs, engine = Runs(site), Engine(site)
    run = runs.get(run_id)
    if run.status == "RUNNING":
        pipeline = trained_pipeline(run.model, site)
        case_of, needs_of = partial(training_case, engine, site, pipeline), partial(_needs_of, engine, pipeline)
        if teacher := run.settings.get("teacher"):
            TaughtTrainer(site, pipeline, run, case_of, needs_of, Answers.of(site, pipeline, teacher)).train()
        else:
            regime_of(pipeline).training(site, pipeline, run, case_of, needs_of).train()
    return runs.get(run_id)
