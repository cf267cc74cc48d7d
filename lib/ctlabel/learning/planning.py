"""What a run takes: its options, and the labels that it learns from."""

import re
from collections.abc import Mapping
from dataclasses import replace

from ctlabel.catalog.structures import BOXED, BOXES
from ctlabel.errors import Damaged
from ctlabel.learning.versions import Versions
from ctlabel.pipelines.common.options import Option
from ctlabel.pipelines.common.pipeline import Pipeline
from ctlabel.store.revisions import Revision
from ctlabel.store.site import Site

MIN_CHANGED_VOXELS, MIN_CHANGED_SHARE = 5, 0.0005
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


def labelled_studies(
    site: Site, pipeline: Pipeline, as_of: int | None = None, *, approved: bool = False
) -> dict[str, dict[str, Revision]]:
    """By study, the current revisions that the pipeline's learner reads. A rejected one is never among them."""
    current = site.labels.all_current((*pipeline.learns, *pipeline.learner.also_reads), as_of=as_of)
    current = site.reviews.usable(current, approved=approved)
    for revisions in current.values():
        for name, revision in list(revisions.items()):
            # Other learners would take the slices that nobody saw for background.
            if revision.coverage == "slices" and not (pipeline.learner.learns_from_slices and revision.slices != "[]"):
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


def corrected_studies(site: Site, labelled: Mapping[str, Mapping[str, Revision]]) -> dict[str, bool]:
    """Tell for each study whether its labels differ enough from a model's to show that another model is better."""
    return {study: any(is_substantial(site, r) for r in revisions.values()) for study, revisions in labelled.items()}


def is_substantial(site: Site, label: Revision) -> bool:
    """Tell whether a person made more of a label than a voxel or two, in this revision and those it grew from."""
    changed, needed, step = 0, max(MIN_CHANGED_VOXELS, MIN_CHANGED_SHARE * label.voxels), label
    while step.source == "edit":
        changed, earlier = changed + step.changed, re.fullmatch(r"(?:restored )?revision (\d+)", step.base)
        if (
            changed >= needed
            or not earlier
            or (before := site.labels.get(int(earlier[1]))) is None
            or before.id >= step.id
        ):
            return changed >= needed
        step = before
    return step.source == "import"
