import json
import shutil

import numpy as np
import pytest

from ctlabel.datasets.monai_label import read_in
from ctlabel.imaging.mask import EMPTY, flatten
from ctlabel.store.site import Site
from tests.support.scans import SHAPE, array, block, minus, reoriented, small_scan, write
from tests.support.servers import label_info

LUNG, NODULE = block((1, 9), (2, 12), (1, 8)), block((4, 6), (5, 8), (3, 6))
MASKS = {"right_lung": LUNG, "lung_nodule": NODULE}
LABEL = small_scan().grid.image(flatten(MASKS, SHAPE)[0])


def stored(site, study="a"):
    return {name: base.mask for name, base in site.saved(study).items()}


@pytest.fixture
def empty_site(tmp_path):
    (tmp_path / "other").mkdir()
    return Site(tmp_path / "other")


def test_a_label_file_is_imported_listed_and_restored(ctlabel_command, site, tmp_path):
    first, second = write(LABEL, tmp_path / "a.nii.gz"), write(LABEL[:, :, :7], tmp_path / "cropped.nrrd")
    where = ("--studies", site.folder, "--names", "Right Lung,nodule")
    assert ctlabel_command("import", first, *where, "--author", "[bold]Ann")[0] == 0
    assert ctlabel_command("import", second, "--study", "a", *where)[0] == 0
    assert stored(site) != MASKS
    assert "[bold]Ann" in ctlabel_command("history", "a", "--studies", site.folder)[1]
    assert "right_lung (edited)" in ctlabel_command("history", "--studies", site.folder)[1]
    assert ctlabel_command("history", "a", "--restore", 1, "--studies", site.folder)[0] == 0
    assert stored(site) == MASKS


def test_one_bad_label_does_not_stop_the_others(ctlabel_command, site, tmp_path):
    write(LABEL, tmp_path / "drawn" / "b.nii.gz")
    (tmp_path / "drawn" / "a.nii.gz").write_bytes(b"broken")
    status, text = ctlabel_command(
        "import", tmp_path / "drawn", "--studies", site.folder, "--names", "right_lung,lung_nodule"
    )
    assert (status, "a.nii.gz is truncated" in text, "1 of 2" in text) == (1, True, True)
    assert stored(site, "b") == MASKS


@pytest.mark.parametrize("layout", ["monailabel", "nnunet"])
def test_an_export_imports_whole_elsewhere_and_changes_nothing_here(
    ctlabel_command, site, empty_site, tmp_path, layout
):
    site.import_segments("a", MASKS, author="ann", source="test")
    assert ctlabel_command("export", "-o", tmp_path / "out", "--format", layout, "--studies", site.folder)[0] == 0
    for target in (empty_site, site):
        assert ctlabel_command("import", tmp_path / "out", "--studies", target.folder)[0] == 0
        assert stored(target) == MASKS
    assert (len(site.labels.history("a")), len(site.studies.all())) == (2, 2)
    assert np.array_equal(empty_site.studies.volume("a").hu, small_scan().hu)


def test_nnunet_never_gets_an_unannotated_structure_as_background(ctlabel_command, site, tmp_path):
    site.import_segments("a", MASKS, author="ann", source="test")
    site.import_segments("b", {"right_lung": LUNG}, author="ann", source="test")
    status, text = ctlabel_command("export", tmp_path / "out", "--format", "nnunet", "--studies", site.folder)
    assert (status, "Left out b: it has no complete label of lung_nodule" in text) == (1, True)
    assert json.loads((tmp_path / "out" / "dataset.json").read_text(encoding="utf-8"))["numTraining"] == 1
    assert np.array_equal(array(tmp_path / "out" / "labelsTr" / "a.nii.gz"), array(LABEL))
    assert "is not empty" in ctlabel_command("export", tmp_path / "out", "--studies", site.folder)[1]


def test_the_stock_datastore_opens_an_export(ctlabel_command, site, tmp_path):
    from monailabel.datastore.local import LocalDatastore

    site.import_segments("a", MASKS, author="ann", source="test")
    ctlabel_command("export", tmp_path / "out", "--studies", site.folder)
    stock = LocalDatastore(str(tmp_path / "out"), auto_reload=False)
    assert stock.get_label_info("a", "final")["label_info"] == label_info(MASKS)


def test_a_monai_label_folder_is_read_in_once_and_never_over_newer_work(site):
    for study in "ab":
        write(LABEL, site.folder / "labels" / "final" / f"{study}.nii.gz")
    index = {"objects": {"a": {"labels": {"final": {"info": {"label_info": label_info(MASKS)}}}}}}
    (site.folder / "datastore_v2.json").write_text(json.dumps(index))
    read_in(site)
    assert stored(site) == MASKS
    assert stored(site, "b") == {"label_1": minus(LUNG, NODULE), "label_2": NODULE}
    site.import_segments("a", {"right_lung": NODULE}, author="ann", source="test")
    shutil.copy(site.folder / "labels" / "final" / "b.nii.gz", site.folder / "labels" / "final" / "a.nii.gz")
    read_in(site)
    assert stored(site)["right_lung"] == NODULE


def test_luna16(ctlabel_command, empty_site, tmp_path):
    luna, grid = tmp_path / "LUNA16", small_scan().grid
    write(reoriented(small_scan().image(), "RAS"), luna / "subset0" / "1.2.10.mhd")
    write(small_scan(1), luna / "subset1" / "1.2.20.mhd")
    write(LABEL, luna / "seg-lungs-LUNA16" / "1.2.10.mhd")
    header, centre = "seriesuid,coordX,coordY,coordZ,diameter_mm\n", grid.to_lps((5, 6, 4))
    (luna / "annotations.csv").write_text(header)
    assert "names none of the 2 scans" in ctlabel_command("import", luna, "--studies", empty_site.folder)[1]
    (luna / "annotations.csv").write_text(f"{header}1.2.10,{centre[0]},{centre[1]},{centre[2]},6.5\n9.9,0,0,0,5\n")
    (luna / "annotations_excluded.csv").write_text(f"{header}1.2.20,{centre[0]},{centre[1]},{centre[2]},-1\n")
    assert ctlabel_command("import", luna, "--studies", empty_site.folder)[0] == 0
    ball = stored(empty_site, "1.2.10")["lung_nodule"]
    assert np.allclose(ball.indices().mean(axis=0), (4, 6, 5))
    assert ball.count * grid.voxel_ml * 1000 == pytest.approx(np.pi / 6 * 6.5**3, rel=0.15)
    assert not empty_site.labels.current("1.2.10")["lung_nodule"].outlined
    assert empty_site.labels.current("1.2.20")["lung_nodule"].kind == "absent"
    assert stored(empty_site, "1.2.20")["lung_nodule_unsure"] != EMPTY
