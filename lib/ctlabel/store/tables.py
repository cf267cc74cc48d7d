"""Reading CSV files as spreadsheets save them: any delimiter, title rows above the header, any letter case."""

import csv
import io
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path

from dateutil import parser

from ctlabel.errors import NotFound, Refusal, TooLarge
from ctlabel.structures import name_key

MAX_BYTES = 100_000_000
DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Row:
    place: str
    cells: dict[str, str]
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
        # Dots are written day first everywhere; with slashes, both orders are in use.
        orders = (False,) if re.match(r"\d{4}", text) else (True,) if re.match(r"\d+\.\d+\.", text) else (True, False)
        try:
            defaults = (datetime(1904, 1, 1), datetime(1908, 3, 2))  # a part that is missing then reads two ways
            readings = {
                parser.parse(text, dayfirst=o, default=d, ignoretz=True).date() for o in orders for d in defaults
            }
        except (ValueError, OverflowError):
            readings = set()
        if len(readings) != 1:
            problem = "ambiguous" if readings else "not a date"
            raise Refusal(f"{self.place}: {column} {text[:40]!r} is {problem}; write it as YYYY-MM-DD.")
        return readings.pop()


def read_table(
    path: Path, required: Mapping[str, Sequence[str]], optional: Mapping[str, Sequence[str]] | None = None
) -> list[Row]:
    """Columns are given with their other spellings."""
    text = _text_of(path)
    spellings = {
        name_key(s): column for column, others in {**required, **(optional or {})}.items() for s in (column, *others)
    }
    for delimiter in DELIMITERS:
        lines = _split(text, delimiter, path)
        for start, (_, header) in enumerate(lines[:50]):
            columns = [spellings.get(name_key(cell)) for cell in header]
            if required.keys() <= set(columns):
                if twice := [column for column in columns if column and columns.count(column) > 1]:
                    raise Refusal(f"{path.name} has more than one {twice[0]} column.")
                return [
                    _row(f"{path.name}, line {number}", columns, cells, delimiter)
                    for number, cells in lines[start + 1 :]
                    if any(cells) and cells != header
                ]
    raise Refusal(f"{path.name} has no header row with the columns {', '.join(required)}.")


def _text_of(path: Path) -> str:
    if not path.is_file():
        raise NotFound(f"{path} does not exist.")
    if path.stat().st_size > MAX_BYTES:
        raise TooLarge(f"{path.name} is over the limit of 100 MB for a table.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise Refusal(f"{path.name} is not UTF-8 text; save it as 'CSV UTF-8'.") from error


def _split(text: str, delimiter: str, path: Path) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        return [(reader.line_num, [cell.strip("\0").strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise Refusal(f"{path.name}, line {reader.line_num}: {error}.") from error


def _row(place: str, columns: Sequence[str | None], cells: list[str], delimiter: str) -> Row:
    if any(cells[len(columns) :]):
        raise Refusal(f"{place} has more cells than the header; put quotes around text that holds {delimiter!r}.")
    padded = zip(columns, [*cells, *[""] * len(columns)], strict=False)
    return Row(place, {column: cell for column, cell in padded if column}, delimiter != ",")
