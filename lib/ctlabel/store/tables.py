"""Reading tables as people save them: any delimiter, title rows above the header, any letter case."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path

from dateutil import parser

from ctlabel.catalog.names import name_key
from ctlabel.errors import Refusal
from ctlabel.store.sheets import Sheet, is_excel, sheets_of

MAX_TITLE_ROWS = 50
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
        text = re.sub(r"[年月]", "-", unicodedata.normalize("NFKC", text[:60])).replace("日", " ")
        # Dots are written day first everywhere; with slashes, both orders are in use.
        orders = (False,) if re.match(r"\d{4}", text) else (True,) if re.match(r"\d+\.\d+\.", text) else (True, False)
        try:
            defaults = (datetime(1904, 1, 1), datetime(1908, 3, 2))  # a part that is missing then reads two ways
            readings = {
                parser.parse(text, dayfirst=o, default=d, ignoretz=True).date() for o in orders for d in defaults
            }
        except (ValueError, ArithmeticError):
            readings = set()
        if re.match(r"\d{1,2}[-/]\d{1,2}[-/]\d{2}\b", text) and text[:2].isdigit() and int(text[:2]) > 12:
            readings.add(date.min)  # 24/03/05 has its year first in some countries
        if len(readings) != 1:
            problem = "ambiguous" if readings else "not a date"
            raise Refusal(f"{self.place}: {column} {text[:40]!r} is {problem}; write it as YYYY-MM-DD.")
        return readings.pop()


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
    rows = []
    for number, cells in sheet.lines[start + 1 :]:
        place = f"{sheet.place} {number}"
        if any(cells[len(columns) :]) and sheet.delimiter:
            raise Refusal(
                f"{place} has more cells than the header; put quotes around text that holds {sheet.delimiter!r}."
            )
        if any(cells) and cells != titles:
            padded = zip(columns, [*cells, *[""] * len(columns)], strict=False)
            rows.append(
                Row(place, header_place, {c: cell for c, cell in padded if c}, units, sheet.delimiter not in ("", ","))
            )
    return rows
