"""Keeping up with the series of a PACS in a few queries a round. DICOMweb cannot say what has changed.

After one full listing, a round looks where new series appear: at both ends of the list, and among the last days'
studies. It also takes one more page of a slow pass through the whole list, which in time finds every other change.
"""

import json
import os
import re
import sqlite3
import threading
import time
from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from typing import Any

from pydicom.datadict import tag_for_keyword

from ctlabel.errors import Refusal
from ctlabel.store.index import Index
from ctlabel.store.pacs.cohort import cohort_size
from ctlabel.store.pacs.connection import PAGE, Pacs, first_value

FILTER_VARIABLE = "MONAI_LABEL_DICOMWEB_SEARCH_FILTER"
EVERY_CT = {"Modality": "CT"}
SMALL = 2 * PAGE  # a PACS with no more series is listed whole in every round
RECENT_DAYS = 2
COHORT_STUDIES_A_ROUND = 5
UID = re.compile(r"\d[\d.]{0,63}")
Entry = Mapping[str, Any]


class Listing:
    def __init__(self, pacs: Pacs, index: Index) -> None:
        self._pacs, self._index, self._lock = pacs, index, threading.Lock()
        # The filter is kept, so that a command run without the variable does not list the whole hospital.
        given = _given_filter()
        with index.connection() as connection:
            stored = connection.execute("SELECT filter FROM pacs_listing").fetchone()
        if stored is None or (given is not None and given != json.loads(stored[0])):
            with index.transaction() as connection:
                connection.execute("DELETE FROM pacs_series")
                connection.execute("DELETE FROM pacs_listing")
                connection.execute("INSERT INTO pacs_listing VALUES (?, 0, 0, 0)", (json.dumps(given or EVERY_CT),))
                connection.execute("UPDATE cohort SET asked = 0")
                if (given or EVERY_CT) != EVERY_CT:
                    connection.execute("UPDATE studies SET present = 0 WHERE key LIKE 'pacs:%'")

    @property
    def filter(self) -> dict[str, Any]:
        return json.loads(self._index.rows("SELECT filter FROM pacs_listing")[0][0])

    def is_narrowed(self) -> bool:
        return self.filter != EVERY_CT or bool(self._index.rows("SELECT 1 FROM cohort LIMIT 1"))

    def series(self) -> list[sqlite3.Row]:
        """Take one round, and return every series that is known."""
        with self._lock:
            (self._round_of_cohort if cohort_size(self._index) else self._round)()
        return self._index.rows("SELECT series, study, instances, patient, date, description FROM pacs_series")

    def has(self, study: str | None = None, series: str | None = None) -> bool:
        """Tell whether a study or a series is among those served. One that is not known yet costs one query."""
        uids = {name: uid for name, uid in (("study", study), ("series", series)) if uid is not None}
        query = f"SELECT 1 FROM pacs_series WHERE {' AND '.join(f'{name} = ?' for name in uids)} LIMIT 1"
        if all(map(UID.fullmatch, uids.values())) and not self._index.rows(query, *uids.values()):
            asked = {f"{name.title()}InstanceUID": uid for name, uid in uids.items()}
            if not asked.keys() & self.filter.keys():
                self._keep(self._pacs.search(self.filter | asked))
        return bool(self._index.rows(query, *uids.values()))

    def served_series(self, uids: Iterable[str]) -> set[str]:
        query = "SELECT series FROM pacs_series WHERE series IN (SELECT value FROM json_each(?))"
        return {row[0] for row in self._index.rows(query, json.dumps(list(uids)))}

    def studies(self) -> list[tuple[str, str]]:
        """List the UID and the patient of each study that is served, the latest first."""
        query = "SELECT study, patient FROM pacs_series GROUP BY study ORDER BY MAX(date) DESC, study"
        return [(study, patient) for study, patient in self._index.rows(query)]

    def _round(self) -> None:
        total, place = self._index.rows("SELECT total, place FROM pacs_listing")[0]
        filters = self.filter
        if total <= SMALL:
            self._end_pass(self._pages(filters, 0, whole=True))
            return
        self._pages(filters, 0)
        total = self._pages(filters, max(total - PAGE // 2, 0))
        if "StudyDate" not in filters:
            self._pages(filters | {"StudyDate": f"{date.today() - timedelta(RECENT_DAYS):%Y%m%d}-"}, 0, whole=True)
        page = self._pacs.search(filters, place)
        self._keep(page)
        if page and place + len(page) < total:
            self._index.change("UPDATE pacs_listing SET total = ?, place = ?", total, place + len(page))
        else:
            self._end_pass(place + len(page))

    def _pages(self, filters: Mapping[str, Any], offset: int, *, whole: bool = False) -> int:
        """Read on while pages bring something new, or to the very end if `whole`. Returns the offset reached."""
        seen: set[str] = set()
        while True:
            page = self._pacs.search(filters, offset)
            fresh = {first_value(entry, "0020000E") for entry in page} - seen  # a PACS may ignore the offset
            seen |= fresh
            offset += len(page) if fresh else 0
            if not (self._keep(page) or whole) or not fresh:
                return offset

    def _end_pass(self, total: int) -> None:
        """Ask for each series that this pass did not see, and forget it if it is gone.

        Not seeing it is no proof: the list can shift during a slow pass, and another process may have begun the next.
        """
        query = "SELECT series FROM pacs_series WHERE pass < (SELECT pass FROM pacs_listing)"
        for (series,) in self._index.rows(query):
            found = self._pacs.search(self.filter | {"SeriesInstanceUID": series})
            self._keep(found)
            if series not in {first_value(entry, "0020000E") for entry in found}:
                self._index.change("DELETE FROM pacs_series WHERE series = ?", series)
        self._index.change("UPDATE pacs_listing SET total = ?, place = 0, pass = pass + 1", total)

    def _round_of_cohort(self) -> None:
        """Ask for every study that is new to the cohort, and for the few that were asked for longest ago."""
        query = "SELECT study FROM cohort ORDER BY asked LIMIT max(?, (SELECT COUNT(*) FROM cohort WHERE asked = 0))"
        for (study,) in self._index.rows(query, COHORT_STUDIES_A_ROUND):
            found = self._pacs.search(self.filter, study=study)
            found = [{"0020000D": {"Value": [study]}, **entry} for entry in found]
            self._keep(found)
            with self._index.transaction() as connection:
                connection.execute(
                    "DELETE FROM pacs_series WHERE study = ? AND series NOT IN (SELECT value FROM json_each(?))",
                    (study, json.dumps([first_value(entry, "0020000E") for entry in found])),
                )
                connection.execute("UPDATE cohort SET asked = ? WHERE study = ?", (time.time(), study))

    def _keep(self, entries: Iterable[Entry]) -> int:
        """Note series as seen in this pass, and return how many were not known before."""
        rows = [
            (
                *(first_value(entry, tag).strip() for tag in ("0020000E", "0020000D", "00201209", "00100020")),
                first_value(entry, "00080021") or first_value(entry, "00080020"),
                first_value(entry, "0008103E"),
            )
            for entry in entries
        ]
        if not (rows := [row for row in rows if UID.fullmatch(row[0]) and UID.fullmatch(row[1])]):
            return 0
        count = "SELECT COUNT(*) FROM pacs_series WHERE series IN (SELECT value FROM json_each(?))"
        uids = (json.dumps([row[0] for row in rows]),)
        with self._index.transaction() as connection:
            before = connection.execute(count, uids).fetchone()[0]
            connection.executemany(
                "INSERT OR REPLACE INTO pacs_series SELECT ?1, ?2, ?3, ?4, ?5, ?6, pass FROM pacs_listing"
                " WHERE ?2 IN (SELECT study FROM cohort) OR NOT EXISTS (SELECT 1 FROM cohort)",
                rows,
            )
            return connection.execute(count, uids).fetchone()[0] - before


def _given_filter() -> dict[str, Any] | None:
    if not (text := os.environ.get(FILTER_VARIABLE, "").strip()):
        return None
    try:
        given = dict(json.loads(text))
    except (ValueError, TypeError) as error:
        raise Refusal(f'{FILTER_VARIABLE} must be JSON such as {{"StudyDescription": "*CHEST*"}}.') from error
    # A PACS ignores a key that it does not know, and would then offer everything.
    for key in given:
        if not all(tag_for_keyword(part) or re.fullmatch("[0-9A-Fa-f]{8}", part) for part in key.split(".")):
            raise Refusal(f"{FILTER_VARIABLE} has {key[:60]!r}, which is no DICOM keyword.")
    return EVERY_CT | given
