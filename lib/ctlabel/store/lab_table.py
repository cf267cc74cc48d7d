"""Reading a hospital's table of lab values. Nothing in it is guessed."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from ctlabel.catalog.names import name_key
from ctlabel.errors import Refusal
from ctlabel.store.meld import LabValues
from ctlabel.store.tables import Row, read_table

_REQUIRED = {
    "patient": (
        "patient id",
        "patient no",
        "patient number",
        "subject",
        "subject id",
        "mrn",
        "id",
        "患者",
        "患者ID",
        "患者编号",
        "病人ID",
        "病人编号",
        "病历号",
        "病案号",
        "住院号",
    ),
    "date": (
        "lab date",
        "test date",
        "sample date",
        "collection date",
        "collected",
        "result date",
        "日期",
        "检验日期",
        "检查日期",
        "化验日期",
        "采样日期",
        "采样时间",
        "检验时间",
        "报告日期",
    ),
    "bilirubin": (
        "total bilirubin",
        "bilirubin total",
        "bilirubin, total",
        "serum bilirubin",
        "bili",
        "tbil",
        "tbili",
        "胆红素",
        "总胆红素",
        "血清总胆红素",
    ),
    "creatinine": ("serum creatinine", "creatinine, serum", "creat", "crea", "cr", "scr", "肌酐", "血肌酐", "血清肌酐"),
    "INR": (
        "pt inr",
        "international normalized ratio",
        "international normalised ratio",
        "国际标准化比值",
        "凝血酶原国际标准化比值",
    ),
}
_CAUSE = {"cause": ("etiology", "aetiology", "cause of liver disease", "病因", "肝病病因")}
_DIALYSIS = {"dialysis": ("on dialysis", "透析", "是否透析")}
# By column: µmol/L in 1 mg/dL, and the range in mg/dL outside which no patient is.
_ANALYTES = {"bilirubin": (17.1, 0.03, 90), "creatinine": (88.4, 0.08, 30)}
_INR_RANGE = (0.5, 20)
_MICROMOLAR = ("μmol/l", "umol/l", "micromol/l", "mcmol/l", "微摩尔/升")
_NOT_ALCOHOL = r"non ?-?alcoholic|非酒精"
_COUNTS_0 = r"^0$|alcohol|ethanol|cholesta|biliary|\b(etoh|ald|pbc|psc)\b|酒精|胆汁|淤胆"
_COUNTS_1 = (
    r"^1$|viral|virus|hep(atitis)? ?[b-e]\b|autoimmune|cryptogenic|wilson|chromatosis|drug|metabolic|other"
    r"|\b(hbv|hcv|hdv|nash|mash|nafld|masld|aih)\b|乙肝|丙肝|[乙丙]型肝炎|病毒|免疫|隐源|药物|其他|其它"
)
_ANSWERS = {
    **dict.fromkeys(("", "0", "no", "n", "false", "否", "无"), False),
    **dict.fromkeys(("1", "yes", "y", "true", "是", "有"), True),
}


@dataclass(frozen=True)
class LabResult:
    patient: str
    day: date
    values: LabValues
    place: str


def read_labs(
    path: Path, *, cause: str | None = None, encoding: str = "utf-8-sig"
) -> tuple[list[LabResult], list[str]]:
    """The sound rows, and what is wrong with each of the others. `cause` stands in where the table gives none."""
    rows = read_table(path, _REQUIRED, _CAUSE | _DIALYSIS, encoding=encoding)
    if not rows:
        raise Refusal(f"{path.name} has a header but no lab values.")
    assumed = None if cause is None else _counts_0(cause, "--cause")
    if assumed is None and any("cause" not in row.cells for row in rows):
        raise Refusal(
            f"{path.name} has no cause column, which the paper's MELD needs. Add one, or give every patient's with "
            "--cause other, --cause alcoholic or --cause cholestatic."
        )
    by_visit, problems = defaultdict(list), []
    for row in rows:
        divisors = {column: _divisor(row, column) for column in _ANALYTES}
        try:
            result = _result(row, divisors, assumed)
            by_visit[result.patient.casefold(), result.day].append(result)
        except Refusal as refusal:
            problems.append(str(refusal))
    results = []
    for first, *others in by_visit.values():
        if clash := next((other for other in others if other.values != first.values), None):
            problems.append(
                f"{first.place} and {clash.place} give {first.patient} different values on {first.day}; keep one."
            )
        else:
            results.append(first)
    return results, problems


def _divisor(row: Row, column: str) -> float:
    unit = name_key(row.units[column])
    if unit in ("mg/dl", "mg%"):
        return 1.0
    if unit in _MICROMOLAR:
        return _ANALYTES[column][0]
    found = f"the unit {row.units[column][:30]!r}" if unit else "no unit"
    raise Refusal(f"{row.header_place}: {column} has {found}; write '{column} (mg/dL)' or '{column} (µmol/L)'.")


def _result(row: Row, divisors: dict[str, float], assumed: bool | None) -> LabResult:
    patient, day = row.text("patient"), row.date("date")
    if day is None or not date(1970, 1, 1) <= day <= date.today():
        raise Refusal(f"{row.place} has no date." if day is None else f"{row.place}: the date {day} is impossible.")
    numbers = []
    for column, (low, high) in (*((c, limits[1:]) for c, limits in _ANALYTES.items()), ("INR", _INR_RANGE)):
        numbers.append(row.number(column) / divisors.get(column, 1))
        if not low <= numbers[-1] <= high:
            stated = f"{row.cells[column]} {row.units[column]}" if column in divisors else row.cells[column]
            raise Refusal(f"{row.place}: {column} of {stated} is impossible; check the value and its unit.")
    dialysis = _ANSWERS.get(name_key(row.cells.get("dialysis", "")))
    if dialysis is None:
        raise Refusal(f"{row.place}: dialysis is {row.cells['dialysis'][:40]!r}; write yes or no.")
    cause = assumed if assumed is not None and not row.cells.get("cause") else _counts_0(row.text("cause"), row.place)
    return LabResult(patient, day, LabValues(numbers[0], numbers[1], numbers[2], cause, dialysis), row.place)


def _counts_0(cause: str, place: str) -> bool:
    """Whether the disease is cholestatic or alcoholic."""
    text = re.sub(
        _NOT_ALCOHOL, " other ", unicodedata.normalize("NFKC", cause[:200]).casefold().replace("_", " ").strip()
    )
    zero, one = (bool(re.search(pattern, text, re.ASCII)) for pattern in (_COUNTS_0, _COUNTS_1))
    if zero == one or re.search(r"\b(no|not|non|without)\b|[非无]", text):
        raise Refusal(f"{place}: the cause {cause[:40]!r} is unknown or mixed; write alcoholic, cholestatic or other.")
    return zero
