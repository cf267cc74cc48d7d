"""Running a teacher over a site's scans. Its answers are kept as a batch's are, and never among the labels."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from ctlabel.engine.batch import Runner, Tally, plan_batch, run_batch
from ctlabel.engine.batch_job import Plan
from ctlabel.engine.engine import Engine
from ctlabel.engine.registry import pipeline_named
from ctlabel.errors import Refusal
from ctlabel.imaging.label_files import read_segments
from ctlabel.imaging.mask import Mask, union
from ctlabel.imaging.volume import Volume
from ctlabel.learning.planning import labelled_studies
from ctlabel.pipelines.common.pipeline import Pipeline
from ctlabel.store.site import Site


@dataclass(frozen=True)
class Answers:
    """What a teacher has drawn so far of a student's structures."""

    site: Site
    student: Pipeline
    teacher: str
    plan: Plan

    @classmethod
    def of(cls, site: Site, student: Pipeline, teacher: str) -> "Answers":
        model = pipeline_named(teacher, site)
        if not set(student.learns) & set(model.labels) or model.learner.name == student.learner.name:
            raise Refusal(
                f"{model.name} cannot teach {student.name}, which needs another model's {', '.join(student.learns)}."
            )
        version = hashlib.sha256(repr(Engine(site).weights_behind(model)).encode()).hexdigest()[:8]
        folder = site.state / "teachers" / f"{model.name}-{version}"
        return cls(site, student, model.name, plan_batch(model.name, site, folder, site, {})[0])

    @property
    def key(self) -> str:
        return self.plan.output.name

    def ask(self, runner: Runner, tick: Callable[[int, int], None]) -> Tally:
        """Run the teacher on each study that nobody has labelled. What it has done before is not done again."""
        labelled, readable = labelled_studies(self.site, self.student), set(self.site.studies.readable())
        return run_batch(
            self.plan, [s for s in self.site.studies.all() if s.id in readable - labelled.keys()], runner, tick
        )

    def studies(self) -> list[str]:
        return [s.id for s in self.site.studies.all() if (record := self.plan.record_of(s)) and record.status == "done"]

    def masks(self, study: str, volume: Volume) -> dict[str, Mask]:
        found = self.site.studies.get(study)
        record, path, catalog = (
            self.plan.record_of(found),
            self.plan.label_path(found),
            self.site.definitions.structures(),
        )
        if record is None or record.status != "done":
            raise Refusal(f"{self.teacher} has not labelled the scan as it now is.")
        names = {value: name for name, value in record.summary["label_names"].items()}
        drawn, searched = (
            read_segments(path, volume.stored_grid, names, path.name),
            record.summary.get("drawn_by", names.values()),
        )
        # A label map hides an organ under its lesions.
        return {
            name: union([mask for top, mask in drawn.items() if top == name or catalog.may_lie_on(top, name)])
            for name in self.student.learns
            if name in searched
        }
