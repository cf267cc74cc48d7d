"""Which patient each study belongs to: from patients.csv, else DICOM, else the study by itself."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ctlabel.errors import Refusal
from ctlabel.imaging.formats import split_extension
from ctlabel.store.sources import Study
from ctlabel.store.tables import Row, read_table

TABLE_NAME = "patients.csv"
MAX_NAMED = 10
_REQUIRED = {"study": ("study id", "file", "file name", "image", "case"), "patient": ("patient id", "subject", "mrn")}
_OPTIONAL = {"date": ("study date", "scan date")}


@dataclass(frozen=True)
class Patient:
    """If not `known`, the study stands for its own patient."""

    id: str
    date: str = ""
    known: bool = True

    @property
    def day(self) -> datetime.date | None:
        try:
            return datetime.date.fromisoformat(self.date)
        except ValueError:
            return None

    def cells(self) -> tuple[str, str]:
        """Return the patient and the date as a table shows them."""
        return self.id if self.known else "", f"{self.day or self.date}"


def unmatched_rows(studies: Sequence[Study], table: Path) -> list[str]:
    """Say which rows of the table name no study, as their patient's scans would then count as strangers."""
    ids = {study.id.casefold() for study in studies}
    rows = read_table(table, _REQUIRED, _OPTIONAL) if table.exists() else []
    stray = [f"{row.place} ({row.text('study')[:80]})" for row in rows if _study_in(row) not in ids]
    more = f" and {len(stray) - MAX_NAMED} more" * (len(stray) > MAX_NAMED)
    return [f"{len(stray)} row(s) match no study, and have no effect: {'; '.join(stray[:MAX_NAMED])}{more}."] * bool(
        stray
    )


def _study_in(row: Row) -> str:
    return split_extension(row.text("study"))[0].casefold().removesuffix(".zip")


def patients_of(studies: Sequence[Study], table: Path) -> dict[str, Patient]:
    listed = read_patient_table(table) if table.exists() else {}
    patients: dict[str, Patient] = {}
    by_voxels: dict[str, Patient] = {}
    for study in studies:
        stated = listed.get(study.id.casefold())
        patients[study.id] = stated or (
            Patient(study.patient, study.date) if study.patient else Patient(f"study {study.id}", known=False)
        )
    # A copy of a scan under another name is the same person.
    for study in sorted(studies, key=lambda study: not patients[study.id].known):
        first = by_voxels.setdefault(study.fingerprint or study.id, patients[study.id])
        if not patients[study.id].known:
            patients[study.id] = first
    return patients


def read_patient_table(path: Path) -> dict[str, Patient]:
    listed: dict[str, Patient] = {}
    for row in read_table(path, _REQUIRED, _OPTIONAL):
        day = row.date("date")
        patient = Patient(row.text("patient"), f"{day:%Y%m%d}" if day else "")
        if listed.setdefault(_study_in(row), patient).id != patient.id:
            raise Refusal(f"{row.place} gives study {row.text('study')} a second patient.")
    return listed
