"""Reading tables as people save them: any delimiter, title rows above the header, any letter case."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cache
from pathlib import Path

from dateutil import parser

from ctlabel.catalog.names import name_key
from ctlabel.errors import Refusal
from ctlabel.store.sheets import Sheet, is_excel, sheets_of

MAX_TITLE_ROWS = 50
EXCEL_EPOCH = date(1899, 12, 30)
_UNIT = re.compile(
    r"(?:\b|(?<=[_\u4e00-\u9fff]))(?:[a-zμ]*mol|[mμu]?g)[/_ ](?:per[_ ])?[dm]?l\b|mg%|微摩尔/升", re.IGNORECASE
)


@dataclass(frozen=True)
class Row:
    """`units` are the header's, by column."""

    place: str
    header_place: str
    cells: dict[str, str]
    units: dict[str, str]
    decimal_comma: bool
    orders: Callable[[str], frozenset[str]]  # in which the dates of a column can all be read

    def text(self, column: str) -> str:
        if not self.cells[column]:
            raise Refusal(f"{self.place} has no {column}.")
        return self.cells[column]

    def number(self, column: str) -> float:
        text = unicodedata.normalize("NFKC", self.text(column)).replace("−", "-")
        text = text.replace(",", ".") if self.decimal_comma or not re.search(r",\d{3}$", text) else text
        if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", text):
            raise Refusal(f"{self.place}: {column} is {self.cells[column][:40]!r}; write a number such as 12.5.")
        return float(text)

    def date(self, column: str) -> date | None:
        text = self.cells.get(column, "")
        if not text:
            return None
        readings = _readings(text)
        if len(readings) > 1 and len(settled := self.orders(column) & readings.keys()) == 1:
            return readings[next(iter(settled))]
        if len(set(readings.values())) != 1:
            problem = "ambiguous" if readings else "not a date"
            raise Refusal(f"{self.place}: {column} {text[:40]!r} is {problem}; write it as YYYY-MM-DD.")
        return next(iter(readings.values()))


def _readings(text: str) -> dict[str, date]:
    """Return the dates that a cell could mean, by the order of their parts."""
    text = re.sub(r"[年月]", "-", unicodedata.normalize("NFKC", text[:60])).replace("日", " ")
    if re.fullmatch(r"[1-5]\d{4}([.,]\d+)?", text):  # Excel counts days
        return {"any": EXCEL_EPOCH + timedelta(int(text[:5]))}
    if parts := re.match(r"(\d{1,2})[-/](\d{1,2})[-/](\d{4}|\d{2})\b", text):
        readings = {}
        # 24/03/05 has its year first in some countries.
        for order in ("%d %m %Y", "%m %d %Y") if len(parts[3]) == 4 else ("%d %m %y", "%m %d %y", "%y %m %d"):
            with suppress(ValueError):
                day = datetime.strptime(" ".join(parts.groups()), order).date()
                if order[1] != "y" or (int(parts[1]) > 12 and day <= date.today()):
                    readings[order.lower()] = day
        return readings
    try:  # dots are written day first everywhere
        defaults = (datetime(1904, 1, 1), datetime(1908, 3, 2))  # a part that is missing then reads two ways
        day_first = not re.match(r"\d{4}", text)
        return {str(d): parser.parse(text, dayfirst=day_first, default=d, ignoretz=True).date() for d in defaults}
    except (ValueError, ArithmeticError):
        return {}


def _orders_fitting(cells: Iterable[str]) -> frozenset[str]:
    """Return the orders of day, month and year that every date of a column can be read in."""
    orders = [set(readings) for readings in map(_readings, set(cells)) if any("%" in order for order in readings)]
    return frozenset(set.intersection(*orders)) if orders else frozenset()


def read_table(
    path: Path,
    required: Mapping[str, Sequence[str]],
    optional: Mapping[str, Sequence[str]] | None = None,
    *,
    encoding: str = "utf-8-sig",
) -> list[Row]:
    """Columns are given with their other spellings. Every sheet that has them is read."""
    spellings = {
        name_key(s): column for column, others in {**required, **(optional or {})}.items() for s in (column, *others)
    }
    tables, missing = [], list(required)
    for sheet in sheets_of(path, encoding):
        for start, (_, cells) in enumerate(sheet.lines[:MAX_TITLE_ROWS]):
            header = [_heading(cell, spellings) for cell in cells]
            absent = [column for column in required if column not in dict(header)]
            missing = min(missing, absent, key=len)
            if not absent:
                tables.append(_rows(sheet, start, header))
                break
        if tables and not is_excel(path):
            break
    if not tables:
        lacks = f"; the nearest lacks {', '.join(missing)}" if len(missing) < len(required) else ""
        raise Refusal(f"{path.name} has no header row with the columns {', '.join(required)}{lacks}.")
    return [row for rows in tables for row in rows]


def _heading(cell: str, spellings: Mapping[str, str]) -> tuple[str | None, str]:
    """The column and its unit, from such as "Total bilirubin (TBIL), mg/dL"."""
    text = unicodedata.normalize("NFKC", cell[:200])
    unit = _UNIT.search(text)
    name, *bracketed = (part.strip(" ,/") for part in re.split(r"[][()]", _UNIT.sub("", text)))
    column = spellings.get(name_key(name))
    others = [part for part in bracketed if part and spellings.get(name_key(part)) != column]
    if any(re.search(r"direct|conjugated|urine|birth|[直间]接|尿", part, re.IGNORECASE) for part in others):
        return None, ""
    return column, re.sub(r"[_ ](per[_ ])?", "/", unit[0]) if unit else " ".join(others)


def _rows(sheet: Sheet, start: int, header: Sequence[tuple[str | None, str]]) -> list[Row]:
    columns, (number, titles) = [column for column, _ in header], sheet.lines[start]
    header_place, units = f"{sheet.place} {number}", {column: unit for column, unit in header if column}
    if twice := [column for column in columns if column and columns.count(column) > 1]:
        raise Refusal(f"{header_place} has more than one {twice[0]} column.")
    rows: list[Row] = []
    orders = cache(lambda column: _orders_fitting(row.cells[column] for row in rows))
    for number, cells in sheet.lines[start + 1 :]:
        place = f"{sheet.place} {number}"
        if any(cells[len(columns) :]) and sheet.delimiter:
            raise Refusal(
                f"{place} has more cells than the header; put quotes around text that holds {sheet.delimiter!r}."
            )
        if any(cells) and cells != titles:
            padded = zip(columns, [*cells, *[""] * len(columns)], strict=False)
            rows.append(
                Row(
                    place,
                    header_place,
                    {c: cell for c, cell in padded if c},
                    units,
                    sheet.delimiter not in ("", ","),
                    orders,
                )
            )
    return rows
