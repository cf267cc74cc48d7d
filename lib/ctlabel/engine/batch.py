"""Running a model over many scans, resumably and with one version throughout."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ctlabel.engine.batch_job import Plan, opened
from ctlabel.engine.engine import Engine
from ctlabel.engine.registry import SAVED, pipeline_named
from ctlabel.errors import Busy, NotFound, Refusal
from ctlabel.files import write_text
from ctlabel.pipelines.common.options import parse_options
from ctlabel.reports.batch_tables import write_batch_tables
from ctlabel.store.folder_source import BATCH_FOLDER
from ctlabel.store.patients import TABLE_NAME, patients_of
from ctlabel.store.site import Site
from ctlabel.store.sources import Study

# Calls `label_scan` for each study, in any order, and yields as each ends.
Runner = Callable[[Plan, Sequence[Study]], Iterator[str]]


@dataclass(frozen=True)
class Tally:
    """`statuses` covers earlier runs into the same folder; `ran` is this run's share."""

    statuses: Counter[str]
    ran: int
    notes: list[str]

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {status}" for status, count in sorted(self.statuses.items()))
        return f"{self.statuses.total()} scans: {counts or 'nothing to do'}. This run worked on {self.ran}."


def plan_batch(
    model: str, scans: str | Site, output: Path, site: Site | None, options: Mapping[str, Any]
) -> tuple[Plan, Site]:
    """Also returns where the scans are listed. An input folder is only read: its index is kept with the output."""
    engine, output = Engine(site), output.resolve()
    if model == SAVED:
        if site is None:
            raise Refusal("The model saved needs --studies, the folder whose labels it reads.")
        chosen, versions = parse_options((), options, model), {}
    else:
        pipeline = pipeline_named(model, site)
        if pipeline.kind == "deepgrow":
            raise Refusal(f"{model} needs clicks, so it cannot run in a batch.")
        model, chosen = pipeline.name, parse_options(pipeline.options, options, model)
        engine.check_ready(pipeline, engine.served(pipeline))
        versions = engine.versions_behind(pipeline)
    if output.exists() and not (output / BATCH_FOLDER).is_dir() and (output.is_file() or any(output.glob("[!.]*"))):
        raise Refusal(f"{output} is not empty; choose a new folder, so that nothing is overwritten.")
    if isinstance(scans, str):
        folder = Path(scans).expanduser().resolve()
        if not folder.is_dir():
            raise NotFound(f"{scans} is not a folder.")
        if site and site.folder == folder:
            scans = site
        else:
            (output / BATCH_FOLDER).mkdir(
                parents=True, exist_ok=True
            )  # as open as the output, for other accounts' workers
            scans = Site(folder, output / BATCH_FOLDER)
    place, own = (scans.location, str(scans.state)), (site.location, str(site.state)) if site else None
    return Plan(model, chosen, versions, place, own, output), scans


def run_batch(plan: Plan, studies: Sequence[Study], runner: Runner, tick: Callable[[int, int], None]) -> Tally:
    """The tables are written however it ends."""
    (plan.output / BATCH_FOLDER).mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(plan.output / BATCH_FOLDER / "lock").acquire(timeout=0)
    except Timeout as error:
        raise Busy(f"Another batch is writing to {plan.output}.") from error
    with lock:
        plan, notes = _as_begun(plan)
        # Saved labels change between runs, and are quick to write again.
        waiting = [
            study
            for study in studies
            if plan.model == SAVED or (record := plan.record_of(study)) is None or record.status == "failed"
        ]
        listed_patients = patients_of(studies, opened(plan.scans).folder / TABLE_NAME)
        ran, earlier = 0, len(studies) - len(waiting)
        try:
            tick(earlier, len(studies))
            for ran, _ in enumerate(runner(plan, waiting) if waiting else (), 1):
                tick(earlier + ran, len(studies))
        finally:
            site = opened(plan.site) if plan.site else None
            about = {study.id: (*listed_patients[study.id].cells(), study.description) for study in studies}
            statuses = write_batch_tables(plan.output, lambda: _outcomes(plan, studies), about, Engine(site).catalog())
        return Tally(statuses, ran, notes)


def _as_begun(plan: Plan) -> tuple[Plan, list[str]]:
    """A run that is resumed keeps the versions that it began with."""
    path = plan.output / BATCH_FOLDER / "plan.json"
    fixed = {
        "model": plan.model,
        "options": plan.options,
        "input": plan.scans[0],
        "site": plan.site and plan.site[0],
        "ctlabel": plan.ctlabel,
    }
    if not path.exists():
        write_text(path, json.dumps({**fixed, "versions": plan.versions}))
    begun = json.loads(path.read_bytes())
    if other := next((key for key, value in fixed.items() if begun[key] != value), None):
        raise Refusal(f"{plan.output} holds a batch with another {other} ({begun[other]}); choose a new folder.")
    kept = "A newer version is served, but this folder keeps the one it began with; use a new folder for the new one."
    return replace(plan, versions=begun["versions"]), [kept] * (begun["versions"] != plan.versions)


def _outcomes(plan: Plan, studies: Sequence[Study]) -> Iterator[tuple[str, str, str, dict[str, Any]]]:
    for study in studies:
        record = plan.record_of(study)
        yield (study.id, record.status, record.problem, record.summary) if record else (study.id, "waiting", "", {})
