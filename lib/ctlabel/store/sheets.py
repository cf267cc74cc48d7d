"""The cells of a CSV or Excel file, as text."""

import csv
import io
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from ctlabel.errors import NotFound, Refusal, TooLarge

MAX_BYTES = 100_000_000
MAX_ROWS, MAX_COLUMNS = 1_048_576, 500
DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Sheet:
    """`lines` pairs each line's number with its cells, and `place` is what goes before that number in a message."""

    place: str
    lines: list[tuple[int, list[str]]]
    delimiter: str = ""


def is_excel(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def sheets_of(path: Path, encoding: str) -> Iterator[Sheet]:
    """Each sheet of a workbook, or a CSV file as each delimiter splits it."""
    if not path.is_file():
        raise NotFound(f"{path} does not exist.")
    if path.stat().st_size > MAX_BYTES:
        raise TooLarge(f"{path.name} is over the limit of 100 MB for a table.")
    if path.suffix.lower() in (".xls", ".ods"):
        raise Refusal(f"{path.name} is in a format that is not read; save it as .xlsx or 'CSV UTF-8'.")
    return iter(_workbook(path)) if is_excel(path) else _csv(path, encoding)


def _csv(path: Path, encoding: str) -> Iterator[Sheet]:
    try:
        text = path.read_text(encoding=encoding)
    except UnicodeError as error:
        stated = "UTF-8" if encoding == "utf-8-sig" else encoding
        raise Refusal(f"{path.name} is not {stated} text; save it as 'CSV UTF-8'.") from error
    except LookupError as error:
        raise Refusal(f"There is no encoding {encoding[:40]!r}.") from error
    for delimiter in DELIMITERS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip("\0").strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise Refusal(f"{path.name}, line {reader.line_num}: {error}.") from error
        yield Sheet(f"{path.name}, line", lines, delimiter)


def _workbook(path: Path) -> list[Sheet]:
    import openpyxl  # slow to import, and seldom needed

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise TooLarge(f"{path.name} unpacks to over the limit of 100 MB for a table.")
        with path.open("rb") as file:
            sheets = []
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()
                rows = zip(range(1, MAX_ROWS + 1), sheet.iter_rows(), strict=False)
                lines = [(n, [_text(cell.value, cell.number_format) for cell in row[:MAX_COLUMNS]]) for n, row in rows]
                sheets.append(Sheet(f"{path.name}, sheet {sheet.title}, row", lines))
            return sheets
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, SyntaxError) as error:
        raise Refusal(f"{path.name} is corrupt, has a password, or is no Excel workbook.") from error


def _text(value: object, number_format: str | None) -> str:
    if isinstance(value, date):
        return f"{value:%Y-%m-%d}"
    if isinstance(value, int | float) and value == int(value):
        # An id that Excel holds as a number shows its leading zeros through its format.
        return str(int(value)).zfill(len(number_format) if number_format and not number_format.strip("0") else 0)
    return "" if value is None else str(value).strip()
