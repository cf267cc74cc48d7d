import datetime
from dataclasses import replace

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctlabel.errors import Refusal
from ctlabel.grading.cohort import cohort_of
from ctlabel.imaging.mask import EMPTY
from ctlabel.store.bases import Base
from ctlabel.store.lab_table import read_labs
from ctlabel.store.meld import HIGH, LOW, MEDIUM, LabValues, grade_of
from tests.support.scans import block
from tests.support.servers import REPOSITORY

HEADER = "patient,date,bilirubin (mg/dL),creatinine (mg/dL),INR,cause\n"
VALUES = LabValues(2.0, 1.5, 1.8, False)
REGIONS, MOVED = block((2, 3), (2, 8), (2, 8)), block((2, 3), (4, 10), (4, 10))


def read(tmp_path, text, **more):
    (tmp_path / "labs.csv").write_text(text, more.get("encoding", "utf-8"))
    return read_labs(tmp_path / "labs.csv", **more)


def test_meld_by_hand():
    assert (round(VALUES.meld, 2), VALUES.unos_meld) == (19.51, 20)
    assert replace(VALUES, cholestatic_or_alcoholic=True).meld == pytest.approx(VALUES.meld - 6.4)
    assert replace(VALUES, dialysis=True).unos_meld == replace(VALUES, creatinine_mg_dl=9).unos_meld == 29
    assert (LabValues(0.4, 0.5, 0.9, True).unos_meld, LabValues(40, 5, 6, True).unos_meld) == (6, 40)
    assert LabValues(0.4, 0.5, 0.9, True).meld < 0


def test_the_grade_boundaries():
    assert [grade_of(meld) for meld in (14.99, 15, 18, 18.01)] == [LOW, MEDIUM, MEDIUM, HIGH]


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "P1,2024-03-25,2,1.5,1.8,HBV",
        "Liver unit\n\nPATIENT ID;Lab Date;Total Bilirubin [umol/L];Creatinine, μmol/l;PT-INR;Aetiology\n"
        "P1;25.03.2024;34,2;132,6;1,8;non-alcoholic steatohepatitis",
        "住院号,检验日期,总胆红素(TBIL)（µmol/L）,直接胆红素(µmol/L),肌酐μmol/L,国际标准化比值,病因\n"
        "P1,2024年3月25日,34.2,9,132.6,1.8,乙肝",
        "\ufeffpatient_id\tdate\tbilirubin_mg_dl\tcreatinine_umol_per_l\tinr\tetiology\r\n"
        "P1\t3/25/2024 08:15\t2\t132.6\t1.8\t1\r\n",
        HEADER + "P1,25 Mar 2024,2,1.5,1.8,viral\nP1,20240325,2,1.5,1.8,other",
    ],
)
def test_tables_as_hospitals_save_them(tmp_path, text):
    (result,), problems = read(tmp_path, text)
    assert (result.patient, result.day, problems) == ("P1", datetime.date(2024, 3, 25), [])
    assert result.values.meld == pytest.approx(VALUES.meld)


def test_excel_with_a_title_typed_cells_and_a_padded_id(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Labs")
    for row in (
        ["Export"],
        [],
        HEADER.strip().split(","),
        [17, datetime.datetime(2024, 3, 4), 2, 1.5, 1.8, "HCV"],
        [18],
    ):
        sheet.append(row)
    sheet["A4"].number_format = "00000"
    book.save(tmp_path / "labs.xlsx")
    (result,), problems = read_labs(tmp_path / "labs.xlsx")
    assert (result.patient, result.day, result.values) == ("00017", datetime.date(2024, 3, 4), VALUES)
    assert problems == ["labs.xlsx, sheet Labs, row 5 has no date."]


@given(st.floats(0.2, 40), st.floats(0.3, 10), st.floats(0.8, 6))
def test_both_unit_systems_agree(tmp_path, bilirubin, creatinine, inr):
    (us,), _ = read(tmp_path, f"{HEADER}P,2024-01-01,{bilirubin},{creatinine},{inr},PBC")
    (si,), _ = read(
        tmp_path, f"{HEADER.replace('mg/dL', 'µmol/L')}P,2024-01-01,{bilirubin * 17.1},{creatinine * 88.4},{inr},酒精性"
    )
    assert si.values.meld == pytest.approx(us.values.meld, abs=1e-9)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("P2,03/04/2024,2,1.5,1.8,HBV", "ambiguous"),
        ("P2,2024-03-04,2,132,1.8,HBV", "creatinine of 132 mg/dL is impossible"),
        ("P2,2024-03-04,0,1,1.8,HBV", "bilirubin of 0 mg/dL is impossible"),
        ("P2,2024-03-04,<0.2,1,1.8,HBV", "write a number"),
        ("P2,2024-03-04,2,1,,HBV", "has no INR"),
        ("P2,2094-03-04,2,1,1,HBV", "impossible"),
        ("P2,2024-03-04,2,1,1,alcohol + HBV", "unknown or mixed"),
        ("P2,2024-03-04,2,1,1,no alcohol", "unknown or mixed"),
        ("P2,2024-03-04,2,1,1,HBV\np2,2024-03-04,3,1,1,HBV", "different values"),
    ],
)
def test_a_bad_row_is_named_and_the_others_are_read(tmp_path, row, cause):
    results, (problem,) = read(tmp_path, f"{HEADER}P1,2024-03-25,2,1.5,1.8,HBV\n{row}")
    assert [result.patient for result in results] == ["P1"]
    assert "line 3" in problem
    assert cause in problem


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (HEADER.replace("bilirubin (mg/dL)", "bilirubin"), "line 1: bilirubin has no unit"),
        (HEADER.replace("creatinine (mg/dL)", "creatinine (mmol/L)"), "the unit 'mmol/L'"),
        (HEADER.replace("bilirubin", "bilirubin (direct)"), "lacks bilirubin"),
        (HEADER.replace("cause", "ward"), "no cause column"),
    ],
)
def test_a_bad_header_is_refused(tmp_path, header, cause):
    with pytest.raises(Refusal, match=cause):
        read(tmp_path, header + "P1,2024-03-25,2,1.5,1.8,HBV")


def test_a_stated_encoding_and_cause(tmp_path):
    text = "患者,日期,胆红素(mg/dL),肌酐(mg/dL),INR\n甲,2024/3/5,2,1.5,1.8"
    assert read(tmp_path, text, encoding="gb18030", cause="other")[0][0].values == VALUES


def test_the_command_matches_the_nearest_values_in_the_window(site, ctlabel_command):
    (site.folder / "patients.csv").write_text("study,patient,date\na,syn-1,2024-09-01\nb,SYN-2,2024-07-30")
    for _ in range(2):
        status, text = ctlabel_command("labs", REPOSITORY / "sample-data" / "labs.csv", "--studies", site.folder)
    rows = [line.split() for line in text.splitlines() if "SYN" in line]
    assert (status, site.labs.last()) == (0, 3)
    assert rows[1] == ["SYN-1", "2024-09-16", "14.27", "low", "14", "a"]
    assert rows[0][5] == rows[2][5] == "none:"
    ctlabel_command("labs", REPOSITORY / "sample-data" / "labs.csv", "--studies", site.folder, "--window", 90)
    assert {member.study: member.grade for member in cohort_of(site)[0]} == {"a": LOW, "b": HIGH}


def submit_grade(site, grade, mask, predicted=None):
    volume, empty = (
        site.studies.volume("a"),
        dict.fromkeys(("liver_low_risk", "liver_medium_risk", "liver_high_risk"), EMPTY),
    )
    site.openings.open("ann", "a", volume)
    shown = (
        {n: Base(m, "model", "liver_grade site-1") for n, m in {**empty, predicted: REGIONS}.items()}
        if predicted
        else site.saved("a")
    )
    site.openings.add_bases("ann", "a", volume, shown)
    site.submit("a", volume, {**empty, grade: mask}, client="ann", author="ann")
    return [member.grade for member in cohort_of(site)[0]]


def test_only_a_grade_that_a_person_set_is_a_label(site):
    (site.folder / "patients.csv").write_text("study,patient\na,P1")
    assert submit_grade(site, "liver_high_risk", REGIONS, "liver_high_risk") == []
    assert submit_grade(site, "liver_high_risk", MOVED) == []
    assert submit_grade(site, "liver_high_risk", MOVED, "liver_high_risk") == []
    assert submit_grade(site, "liver_low_risk", REGIONS, "liver_high_risk") == [LOW]
    assert submit_grade(site, "liver_medium_risk", REGIONS, "liver_medium_risk") == [LOW]
    assert [name for name, base in site.saved("a").items() if base.mask] == ["liver_low_risk"]
    assert submit_grade(site, "liver_high_risk", REGIONS) == [HIGH]
    assert submit_grade(site, "liver_low_risk", REGIONS) == [LOW]


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (("01/03/2024", "16/09/2024"), (2024, 3, 1)),
        (("01/03/2024 08:15", "9/16/2024 14:00"), (2024, 1, 3)),
        (("01-03-24", "16-09-99"), (2024, 3, 1)),
        (("45352", "45551,5"), (2024, 3, 1)),
        (("01/03/2024", "02/09/2024"), None),
        (("01/03/2024", "16/09/2024", "9/17/2024"), None),
    ],
)
def test_a_column_settles_the_order_of_its_dates_or_they_are_refused(tmp_path, cells, first):
    path = tmp_path / "labs.csv"
    path.write_text(HEADER + "".join(f'P{n},"{cell}",2,1.5,1.8,HCV\n' for n, cell in enumerate(cells)))
    results, problems = read_labs(path)
    assert {one.patient: one.day for one in results}.get("P0") == (first and datetime.date(*first))
    assert ("is ambiguous" in " ".join(problems)) == (first is None)
