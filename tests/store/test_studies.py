import pytest

from ctlabel.errors import NotFound, Refusal
from ctlabel.imaging.dicom_ct import dicom_slices, write_slices
from ctlabel.imaging.volume import volume_from_image
from ctlabel.store.site import Site
from tests.support.scans import reoriented, small_scan, write


def ids(site):
    site.studies.refresh()
    return [study.id for study in site.studies.all()]


def test_what_is_a_study_and_what_is_its_id(site):
    for name in (
        "1.2.3.444.nii.gz",
        "UP.NII.GZ",
        "sub/deep/c.mha",
        "d.mhd",
        "x/ct.nrrd",
        "y/ct.nrrd",
        "a.seg.nrrd",
        "labels/final/z.nii",
    ):
        write(small_scan(), site.folder / name)
    for name in ("._a.nii.gz", "photo.png", "notes.txt"):
        (site.folder / name).write_text("no scan")
    (site.folder / "loop").symlink_to(site.folder)
    slices = dicom_slices(small_scan(), "P7")
    write_slices(slices, site.folder / "disc" / "1")
    uid = slices[0].SeriesInstanceUID
    assert set(ids(site)) == {"a", "b", "1.2.3.444", "UP", "c", "d", "x__ct", "y__ct", uid}
    assert site.patients()[uid].id == "P7"


def test_an_id_stays_when_a_namesake_arrives(site):
    write(small_scan(5), site.folder / "0" / "a.nii.gz")
    assert ids(site) == ["0__a", "a", "b"]
    assert site.studies.volume("a").fingerprint == small_scan(0).fingerprint


def test_a_broken_file_is_noted_until_it_is_replaced(site):
    (site.folder / "a.nii.gz").write_bytes(b"broken")
    with pytest.raises(Refusal, match=r"a\.nii\.gz is truncated"):
        site.studies.volume("a")
    assert site.studies.count() == 1
    write(small_scan(), site.folder / "a.nii.gz")
    site.studies.refresh()
    assert site.studies.count() == 2


@pytest.mark.parametrize("name", ["../studies/a", "a.nii.gz", "", "%"])
def test_an_id_is_never_a_path_or_a_pattern(site, name):
    with pytest.raises(NotFound):
        site.studies.volume(name)


def test_an_upload_of_a_known_scan_is_that_study(site):
    flipped = volume_from_image(reoriented(small_scan(1).image(), "RAI"))
    assert site.studies.add_upload(flipped, "some name") == "b"


def test_an_upload_never_takes_an_id_or_touches_a_file(site):
    before = (site.folder / "a.nii.gz").read_bytes()
    assert site.studies.add_upload(small_scan(7), "a") == "a-2"
    assert site.studies.add_upload(small_scan(8), "3: CHEST 2.5/std") == "3_ CHEST 2.5_std"
    assert (site.folder / "a.nii.gz").read_bytes() == before
    assert Site(site.folder).studies.volume("a-2").fingerprint == small_scan(7).fingerprint


@pytest.mark.parametrize(
    "text",
    [
        "study,patient,date\na,P1,2024-03-01\nb,P1,\n",
        "\ufeffCohort 2024;;\r\n\r\nStudy ID;Patient ID;Scan date\r\nA.nii.gz; P1 ;01.03.2024\r\n;;\r\nb;P1;\r\n",
        "PATIENT\tFile\tDate\nP1\ta\t1 Mar 2024\nP1\tb\n",
    ],
)
def test_patient_tables_as_spreadsheets_save_them(site, text):
    (site.folder / "patients.csv").write_text(text, encoding="utf-8")
    patients = site.patients()
    assert (patients["a"].id, patients["b"].id, patients["a"].date) == ("P1", "P1", "20240301")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("study,patient,date\na,P1,01/02/2024\n", "line 2: date '01/02/2024' is ambiguous"),
        ("study,patient\na,P1\na,P2\n", "line 3 gives study a a second patient"),
        ("study,patient\na,\n", "line 2 has no patient"),
        ("a,P1\n", "no header row"),
    ],
)
def test_an_unclear_patient_table_is_refused(site, text, message):
    (site.folder / "patients.csv").write_text(text)
    with pytest.raises(Refusal, match=message):
        site.patients()


def test_each_file_is_a_patient_but_a_copy_is_the_same_one(site):
    write(small_scan(0), site.folder / "copy.mha")
    for study in ids(site):
        site.studies.volume(study)
    patients = site.patients()
    assert patients["copy"] == patients["a"] != patients["b"]
    assert not patients["a"].known
