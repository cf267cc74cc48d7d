"""Which study an annotator gets next."""

import random
from collections.abc import Sequence

from ctlabel.errors import Refusal, Unavailable
from ctlabel.learning.appraisals import Appraisals, best_appraised
from ctlabel.pipelines.common.pipeline import Pipeline
from ctlabel.store.site import Site


def labelled_for(site: Site, pipeline: Pipeline | None) -> set[str]:
    """Studies with a complete label of every structure of the model; without a model, studies with any label."""
    if pipeline is None:
        return set(site.labels.all_current())
    current = site.labels.all_current(pipeline.learns)
    # A submit of one lung says that the other is not there to draw.
    return {study for study, revisions in current.items() if any(r.kind != "partial" for r in revisions.values())}


def next_unlabelled(site: Site, client: str, pipeline: Pipeline | None, *, informative: bool) -> str | None:
    """Leases the study to `client`. Until appraisals are ready, the informative choice is a random one."""
    appraisals = Appraisals(site, pipeline.learner.name).all() if pipeline else {}
    unusable = {study for study, appraisal in appraisals.items() if appraisal is None}
    while True:
        labelled = labelled_for(site, pipeline)
        unlabelled = [
            s.id for s in site.studies.all() if not s.problem and s.id not in labelled and s.id not in unusable
        ]

        def choose(
            held: set[str], opened: dict[str, float], pool: Sequence[str] = unlabelled, done: set[str] = labelled
        ) -> str | None:
            free = [study for study in pool if study not in held]
            fresh = [study for study in free if study not in opened]
            if not fresh:  # only studies that this annotator passed over are left
                return min(free, key=lambda study: opened[study], default=None)
            return (informative and best_appraised(fresh, done | held, appraisals)) or random.choice(fresh)

        study = site.leases.claim(client, choose)
        if study is None:
            return None
        try:
            site.studies.volume(study)
        except Unavailable:
            site.leases.release(client, study)
            raise
        except Refusal:
            unusable.add(study)
            continue
        if study not in labelled_for(site, pipeline):  # reading a renamed file brings its labels back
            return study


def resume(site: Site, client: str, author: str, study: str = "") -> str | None:
    """The named study, or the one that this author labelled last, or failing that the one that anyone did."""
    if not study:
        revisions = [r for by_structure in site.labels.all_current().values() for r in by_structure.values()]
        if not revisions:
            return None
        study = max(revisions, key=lambda revision: (revision.author == author, revision.id)).study
    site.studies.volume(study)
    return site.leases.claim(client, lambda held, opened: study)
