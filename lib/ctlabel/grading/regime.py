"""When the liver grade is trained."""

from collections.abc import Callable, Mapping
from typing import Any

from ctlabel.grading.cohort import check_size, cohort_of
from ctlabel.learning.regimes import Regime
from ctlabel.learning.runs import Run, Runs
from ctlabel.learning.training import Training
from ctlabel.pipelines.common.pipeline import Case, Pipeline
from ctlabel.store.site import Site

COHORT_GROWTH = 0.2  # each look at a grade raises the bar for the next, so one waits for this share of new patients


class CohortRegime(Regime):
    def new_corrections(self, site: Site, pipeline: Pipeline) -> int:
        last, (members, _) = Runs(site).latest(pipeline.learner.name), cohort_of(site)
        new = sum(member.time > (last.started if last else 0) for member in members)
        return new if new >= COHORT_GROWTH * len(members) else 0

    def check_labels(self, site: Site, pipeline: Pipeline, settings: Mapping[str, Any], as_of: int) -> None:
        members, notes = cohort_of(site, approved=bool(settings.get("approved")))
        check_size(members, int(settings["grades"]), notes)

    def training(
        self,
        site: Site,
        pipeline: Pipeline,
        run: Run,
        case_of: Callable[[str], Case],
        needs_of: Callable[[str], object],
    ) -> Training:
        from ctlabel.grading.trainer import GradeTrainer

        return GradeTrainer(site, pipeline, run, case_of)
