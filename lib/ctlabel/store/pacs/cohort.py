"""The list of a PACS's studies that a project is about."""

import re
from collections.abc import Sequence
from pathlib import Path

from ctlabel.errors import Refusal, TooLarge
from ctlabel.store.index import Index
from ctlabel.store.sheets import Sheet, sheets_of

MAX_STUDIES = 100_000
_UID = re.compile(r"(?=.{1,64}$)\d+(\.\d+){3,}")


def read_study_uids(path: Path) -> list[str]:
    """Read the one column of UIDs in a table, or of several the one whose heading says "study"."""
    sheet = max(sheets_of(path, "utf-8-sig"), key=lambda one: len(_uids_by_column(one)))
    columns = _uids_by_column(sheet)
    if len(columns) > 1:
        headed = {n for _, cells in sheet.lines for n, cell in enumerate(cells) if re.search("study.*uid", cell, re.I)}
        columns = {number: uids for number, uids in columns.items() if number in headed}
    if len(columns) != 1:
        raise Refusal(f"{path.name} needs one column of Study Instance UIDs; among several, head it StudyInstanceUID.")
    ((column, uids),) = columns.items()
    cells = [(number, cells[column]) for number, cells in sheet.lines if cells[column:] and cells[column]]
    first = next(number for number, cell in cells if _UID.fullmatch(cell))
    if odd := next(((number, cell) for number, cell in cells if number > first and not _UID.fullmatch(cell)), None):
        raise Refusal(f"{sheet.place} {odd[0]}: {odd[1][:80]!r} is not a Study Instance UID.")
    if len(uids) > MAX_STUDIES:
        raise TooLarge(f"{path.name} lists {len(uids):,} studies; the limit is {MAX_STUDIES:,}.")
    return uids


def _uids_by_column(sheet: Sheet) -> dict[int, list[str]]:
    columns: dict[int, list[str]] = {}
    for _, cells in sheet.lines:
        for number, cell in enumerate(cells):
            if _UID.fullmatch(cell):
                columns.setdefault(number, []).append(cell)
    return columns


def set_cohort(index: Index, study_uids: Sequence[str]) -> None:
    """Replace the cohort; an empty one stands for the whole PACS. What is outside it is hidden at once."""
    with index.transaction() as connection:
        connection.execute("DELETE FROM cohort")
        connection.executemany("INSERT OR IGNORE INTO cohort (study) VALUES (?)", [(uid,) for uid in study_uids])
        connection.execute("UPDATE pacs_listing SET total = 0, place = 0")
        if study_uids:
            connection.execute("DELETE FROM pacs_series WHERE study NOT IN (SELECT study FROM cohort)")
            connection.execute(
                "UPDATE studies SET present = 0 WHERE key LIKE 'pacs:%'"
                " AND json_extract(location, '$.study') NOT IN (SELECT study FROM cohort)"
            )


def cohort_size(index: Index) -> int:
    return index.rows("SELECT COUNT(*) FROM cohort")[0][0]


def studies_not_found(index: Index) -> list[str]:
    return [row[0] for row in index.rows("SELECT study FROM cohort WHERE study NOT IN (SELECT study FROM pacs_series)")]
