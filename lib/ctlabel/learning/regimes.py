"""How a kind of model is trained: when a run is due, whether it can start, and what carries it out."""

from collections.abc import Callable, Mapping
from typing import Any

from ctlabel.learning.planning import corrected_studies, labelled_studies
from ctlabel.learning.runs import Run, Runs
from ctlabel.learning.splits import split_studies
from ctlabel.learning.trainer import Trainer
from ctlabel.learning.training import Training
from ctlabel.pipelines.common.pipeline import Case, Pipeline
from ctlabel.store.site import Site


class Regime:
    """The usual one: a model learns from some patients' labels, and is judged scan by scan on others."""

    def new_corrections(self, site: Site, pipeline: Pipeline) -> int:
        """Count the studies that were corrected since the last run began."""
        last = Runs(site).latest(pipeline.learner.name)
        since, labelled = last.last_revision if last else 0, labelled_studies(site, pipeline).values()
        return sum(any(r.is_correction and r.id > since for r in revisions.values()) for revisions in labelled)

    def check_labels(self, site: Site, pipeline: Pipeline, settings: Mapping[str, Any], as_of: int) -> None:
        """Refuse, with the reason, if the labels up to the revision `as_of` are too few."""
        labelled = labelled_studies(site, pipeline, as_of, approved=bool(settings.get("approved")))
        split_studies(site, pipeline.learner.name, corrected_studies(site, labelled), store=False, structures=labelled)

    def training(
        self,
        site: Site,
        pipeline: Pipeline,
        run: Run,
        case_of: Callable[[str], Case],
        needs_of: Callable[[str], object],
    ) -> Training:
        return Trainer(site, pipeline, run, case_of, needs_of)
