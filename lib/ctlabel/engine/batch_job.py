"""One scan of a batch. It runs wherever the folders can be reached, and leaves its own record."""

import hashlib
import json
import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from ctlabel import __version__
from ctlabel.engine.engine import Engine
from ctlabel.engine.registry import SAVED, pipeline_named
from ctlabel.engine.result import Result, summary_path
from ctlabel.errors import Incomplete, Refusal, ToolFailed, Unavailable
from ctlabel.files import write_text
from ctlabel.store.folder_source import BATCH_FOLDER
from ctlabel.store.site import Site
from ctlabel.store.sources import Study
from ctlabel.store.study_ids import file_safe

Place = tuple[str, str]  # a site's studies and its state folder


@dataclass(frozen=True)
class Record:
    """A scan that was `refused` would be again. One that `failed` is tried again by the next run."""

    stamp: str
    status: Literal["done", "refused", "failed"]
    problem: str = ""
    summary: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    """`scans` is where the input is listed, and `site` whose models and labels are used."""

    model: str
    options: dict[str, Any]
    versions: dict[str, int]
    scans: Place
    site: Place | None
    output: Path
    ctlabel: str = __version__

    def label_path(self, study: Study) -> Path:
        name = file_safe(study.id)
        if name != study.id:  # two ids must never share a file
            name += f"-{hashlib.sha256(study.id.encode()).hexdigest()[:8]}"
        return self.output / f"{name}.nii.gz"

    def record_of(self, study: Study) -> Record | None:
        """None unless it is of the scan as it is now, and its files are still there."""
        try:
            record = Record(**json.loads(self._record_path(study).read_bytes()))
        except (OSError, ValueError):
            return None
        label = self.label_path(study)
        whole = record.status != "done" or (label.exists() and summary_path(label).exists())
        return record if whole and record.stamp == study.stamp else None

    def keep(self, study: Study, record: Record) -> None:
        if record.status != "done":
            for stale in (self.label_path(study), summary_path(self.label_path(study))):
                stale.unlink(missing_ok=True)
        write_text(self._record_path(study), json.dumps(asdict(record)))

    def _record_path(self, study: Study) -> Path:
        return self.output / BATCH_FOLDER / "records" / summary_path(self.label_path(study)).name


def label_scan(plan: Plan, study: Study, also: Callable[[str, Result], None] | None = None) -> str:
    """Returns the status. The record is written last, so a kill at any point leaves the scan still to do."""
    if plan.ctlabel != __version__:
        raise Refusal(f"A worker has ctlabel {__version__}, and the batch needs {plan.ctlabel}.")
    if not (plan.output / BATCH_FOLDER).is_dir():
        raise Refusal(f"A worker cannot see {plan.output}; all need the input and output under the same paths.")
    scans, site = opened(plan.scans), opened(plan.site) if plan.site else None
    try:
        volume, known = scans.studies.read(study), study.id if site is scans else None
        if site and not known and (plan.model == SAVED or pipeline_named(plan.model, site).needs):
            known = site.studies.matching(volume)
        engine = Engine(site, plan.versions)
        if site and plan.model == SAVED:
            bases = {
                name: site.as_base(label) for name, label in site.labels.current_on_scan(volume.fingerprint).items()
            }
            result = engine.saved(known or study.id, volume, bases, list(site.labels.scan_counts()))
        else:
            result = engine.run(plan.model, volume, study=known, options=plan.options)
    except Refusal as refusal:
        record = Record(
            study.stamp,
            "failed" if isinstance(refusal, Unavailable | Incomplete | ToolFailed) else "refused",
            str(refusal),
        )
    except Exception as error:
        logging.getLogger(__name__).exception("%s failed", study.id)
        record = Record(study.stamp, "failed", f"{type(error).__name__}: {error}")
    else:  # an output that cannot be written is no fault of the scan's, and ends the run
        result.save(plan.label_path(study))
        record = Record(study.stamp, "done", summary=result.summary())
        if also:
            also(study.id, result)
    plan.keep(study, record)
    return record.status


@lru_cache(maxsize=4)
def opened(place: Place) -> Site:
    return Site(place[0], Path(place[1]))
