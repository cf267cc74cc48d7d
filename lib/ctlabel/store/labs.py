"""A site's lab values, and matching them to scans. Rows are only added; the latest for a patient and day counts."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from datetime import date

from ctlabel.store.index import Index
from ctlabel.store.lab_table import LabResult
from ctlabel.store.meld import LabValues
from ctlabel.store.patients import Patient

WINDOW_DAYS = 30


@dataclass(frozen=True)
class Lab:
    id: int
    day: date
    values: LabValues
    window_days: int
    time: float


class Labs:
    def __init__(self, index: Index) -> None:
        self._index = index

    def add(self, results: Sequence[LabResult], window_days: int = WINDOW_DAYS) -> None:
        known = {(p, lab.day, lab.values, lab.window_days) for p, labs in self.by_patient().items() for lab in labs}
        rows = [
            (r.patient, r.day.isoformat(), *astuple(r.values), window_days, r.place, time.time())
            for r in results
            if (r.patient.casefold(), r.day, r.values, window_days) not in known
        ]
        with self._index.transaction() as connection:
            connection.executemany("INSERT INTO labs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def last(self) -> int:
        return self._index.rows("SELECT coalesce(MAX(id), 0) FROM labs")[0][0]

    def by_patient(self) -> dict[str, list[Lab]]:
        """Keyed without regard to case."""
        latest: dict[str, dict[str, Lab]] = defaultdict(dict)
        for row in self._index.rows("SELECT * FROM labs ORDER BY id"):
            lab = Lab(row["id"], date.fromisoformat(row["date"]), LabValues(*row[3:8]), row["window_days"], row["time"])
            latest[row["patient"].casefold()][row["date"]] = lab
        return {patient: list(days.values()) for patient, days in latest.items()}

    def matched(self, patients: Mapping[str, Patient]) -> dict[str, Lab]:
        """By study: its patient's values nearest in date, within their window. Of two as near, the earlier."""
        by_patient, matches = self.by_patient(), {}
        for study, patient in patients.items():
            if patient.known and (day := patient.day):
                labs = [
                    lab
                    for lab in by_patient.get(patient.id.casefold(), ())
                    if abs((lab.day - day).days) <= lab.window_days
                ]
                if labs:
                    matches[study] = min(labs, key=lambda lab: (abs(lab.day - day), lab.day))
        return matches
