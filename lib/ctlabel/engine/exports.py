"""The formats that labels are exported in, and the two tables of measurements among them."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from ctlabel.datasets import dicom, monai_label, nnunet
from ctlabel.datasets.exporting import Chosen, Exporter
from ctlabel.engine.engine import Engine
from ctlabel.errors import Refusal
from ctlabel.imaging.dicom_rtstruct import make_rtstruct
from ctlabel.imaging.dicom_seg import make_seg
from ctlabel.reports.batch_tables import ABOUT, flat, measurements
from ctlabel.store.revisions import Revision
from ctlabel.store.site import Site
from ctlabel.store.spreadsheet import write_csv

TABLES = "csv"


def export_tables(site: Site, studies: Chosen, folder: Path) -> Iterator[tuple[str, str]]:
    """Write patients.csv, with a row for each scan of a patient, and findings.csv, with one for each finding."""
    engine, patients, scans, findings = Engine(site), site.patients(), [], []
    for study in sorted(studies.file_names, key=lambda study: patients[study].cells()):
        row = {
            **dict(zip(ABOUT, (*patients[study].cells(), site.studies.get(study).description), strict=True)),
            "study": study,
        }
        try:
            volume, labels = site.studies.volume(study, keep=False), studies.labels[study]
            if any(label.fingerprint != volume.fingerprint for label in labels.values()):
                raise Refusal("its image was replaced after it was labelled.")
            measured = {
                name: engine.findings(name, site.labels.mask(labels[name]), volume, study, wait=True)
                for name in studies.structures
                if name in labels
            }
        except Refusal as refusal:
            yield study, str(refusal)
            continue
        scans.append(dict[str, object](row))
        for name, own in measured.items():
            origin = _origin(site, labels[name])
            findings += [{**row, **flat(finding), **origin} for finding in own]
            scans[-1] |= measurements([name], own, engine.catalog())
            scans[-1] |= {f"{name}_{column}": origin[column] for column in ("author", "state", "review")}
        yield study, ""
    for name, rows in (("patients.csv", scans), ("findings.csv", findings)) if scans else ():
        header = list(dict.fromkeys([*ABOUT, "study", *(column for one in rows for column in one)]))
        write_csv(folder / name, header, ([one.get(column) for column in header] for one in rows))


def _origin(site: Site, label: Revision) -> dict[str, Any]:
    return {
        "author": label.author,
        "state": label.kind,
        "review": site.reviews.verdicts(label.fingerprint).word_for(label),
        "source": label.source,
        "revision": label.id,
        "labelled": f"{datetime.fromtimestamp(label.time):%Y-%m-%d %H:%M}",
    }


EXPORTERS: dict[str, Exporter] = {
    "monailabel": monai_label.export,
    "nnunet": nnunet.export,
    "seg": partial(dicom.export, make_seg),
    "rtstruct": partial(dicom.export, make_rtstruct),
    TABLES: export_tables,
}


def exporter_named(name: str) -> Exporter:
    if name not in EXPORTERS:
        raise Refusal(f"There is no format {name!r}; choose {', '.join(EXPORTERS)}.")
    return EXPORTERS[name]
