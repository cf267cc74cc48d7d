"""Deciding that a run is due and possible, and queueing it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ctlabel.errors import Busy, Damaged
from ctlabel.learning.cohort import check_size, cohort_of
from ctlabel.learning.runs import Run, Runs
from ctlabel.learning.splits import split_studies
from ctlabel.learning.versions import Versions
from ctlabel.pipelines.common.options import Option, parse_options
from ctlabel.pipelines.common.pipeline import Pipeline
from ctlabel.pipelines.liver.grading import GradeLearner
from ctlabel.store.revisions import Revision
from ctlabel.store.site import Site
from ctlabel.structures import BOXED, BOXES

COHORT_GROWTH = 0.2  # each look at a grade raises the bar for the next, so one waits for this share of new patients
STEPS = Option("steps", 0, "End sooner, after this many steps; 0 for no limit", limits=(0, 10**8))


def training_options(site: Site, pipeline: Pipeline) -> tuple[Option, ...]:
    """The network's options default to those of the served version, which training then continues from."""
    learner, versions = pipeline.learner, Versions(site)
    try:
        served = versions.weights(learner, versions.served(learner.name)).settings
    except Damaged:  # the model says so when it is run or trained; its options are listed on every request
        served = {}
    seconds = Option("seconds", learner.default_seconds, "Time budget for fitting", limits=(1, 7 * 24 * 3600))
    return (seconds, STEPS, *(replace(o, default=o.parse(served.get(o.name, o.default))) for o in learner.options))


def labelled_studies(site: Site, pipeline: Pipeline, as_of: int | None = None) -> dict[str, dict[str, Revision]]:
    """By study, the current revisions that the pipeline's learner reads."""
    current = site.labels.all_current((*pipeline.learns, *pipeline.learner.also_reads), as_of=as_of)
    for revisions in current.values():
        # The learners would take the slices that nobody saw for background.
        for name in [name for name, revision in revisions.items() if revision.coverage == "slices"]:
            del revisions[name]
        # Accepting the outlines does not bring back a box that was deleted, nor the other way round.
        if {BOXED, BOXES} <= revisions.keys() and is_corrected(revisions):
            for name in [name for name in (BOXED, BOXES) if revisions[name].kind == "accepted"]:
                del revisions[name]
    return {
        study: revisions for study, revisions in current.items() if revisions.keys() - set(pipeline.learner.also_reads)
    }


def is_corrected(revisions: Mapping[str, Revision]) -> bool:
    return any(revision.is_correction for revision in revisions.values())


def new_corrections(site: Site, pipeline: Pipeline) -> int:
    """Studies corrected since the last run began."""
    last = Runs(site).latest(pipeline.learner.name)
    if isinstance(pipeline.learner, GradeLearner):
        members, _ = cohort_of(site)
        new = sum(member.time > (last.started if last else 0) for member in members)
        return new if new >= COHORT_GROWTH * len(members) else 0
    since = last.last_revision if last else 0
    labelled = labelled_studies(site, pipeline).values()
    return sum(any(r.is_correction and r.id > since for r in revisions.values()) for revisions in labelled)


def queue_run(site: Site, pipeline: Pipeline, given: Mapping[str, Any]) -> Run:
    """Refuses at once, with the reason, if the options are wrong or the labels too few."""
    model, runs = pipeline.learner.name, Runs(site)
    settings = parse_options(training_options(site, pipeline), given, f"Training of {model}")
    if any(run.model == model for run in runs.open()):
        raise Busy(f"{model} is already being trained.")
    last_revision = site.labels.last_revision()
    if isinstance(pipeline.learner, GradeLearner):
        members, notes = cohort_of(site)
        check_size(members, int(settings["grades"]), notes)
    else:
        labelled = labelled_studies(site, pipeline, last_revision)
        split_studies(
            site, model, {study: is_corrected(revisions) for study, revisions in labelled.items()}, store=False
        )
    return runs.add(model, settings, last_revision, Versions(site).served(model))
