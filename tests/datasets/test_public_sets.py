"""CT Lymph Nodes, LNQ2023, ImageCAS and ASOCA, in their own layouts."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from ctlabel.datasets.ct_lymph_nodes import read_nodes
from ctlabel.engine.registry import PIPELINES
from ctlabel.imaging.dicom_ct import dicom_slices, write_slices
from ctlabel.store.site import Site
from tests.support.nodes import chest_with_nodes
from tests.support.scans import SHAPE, block, labelled_site, small_scan, write

NODE, GRID = block((2, 5), (2, 7), (2, 7)), small_scan().grid


def imported(source, tmp_path, ctlabel_command):
    (tmp_path / "site").mkdir(exist_ok=True)
    status, text = ctlabel_command("import", source, "--studies", tmp_path / "site")
    return Site(tmp_path / "site"), status, text


def test_ct_lymph_nodes_with_a_mask_a_misplaced_mask_and_a_list(tmp_path, ctlabel_command):
    root = tmp_path / "set"
    for number in (1, 2, 3, 4):
        case = f"MED_LYMPH_00{number}"
        write_slices(
            dicom_slices(small_scan(number), patient=case), root / "CT Lymph Nodes" / case / "study" / "series"
        )
        if number < 4:
            (lists := root / "MED_ABD_LYMPH_ANNOTATIONS" / case).mkdir(parents=True)
            (lists / f"{case}_lymphnodes_physicalPoints.txt").write_text("{} {} {}\n".format(*GRID.to_lps((4, 4, 3))))
            (lists / f"{case}_lymphnodes_sizes.txt").write_text("6.0\n")
    ids = 7 * NODE.full(SHAPE).astype(np.uint8)
    write(GRID.image(ids), root / "MED_ABD_LYMPH_MASKS/MED_LYMPH_001/MED_LYMPH_001_mask.nii.gz")
    write(
        replace(GRID, origin_lps_mm=(0, 0, 0)).image(ids[::-1]),
        root / "MED_ABD_LYMPH_MASKS/MED_LYMPH_002/MED_LYMPH_002_mask.nii.gz",
    )
    site, status, text = imported(root, tmp_path, ctlabel_command)
    assert (status, "MED_LYMPH_004: It has no mask" in text) == (1, True)
    revisions = [site.labels.current(f"MED_LYMPH_00{number}")["lymph_node"] for number in (1, 2, 3)]
    assert [site.labels.mask(revision) for revision in revisions[:2]] == [NODE, NODE]
    assert site.labels.mask(revisions[2]).indices().mean(axis=0) == pytest.approx((3, 4, 4), abs=0.1)
    assert [bool(revision.outlined) for revision in revisions] == [True, True, False]
    assert site.patients()["MED_LYMPH_003"].known
    assert len(imported(root, tmp_path, ctlabel_command)[0].labels.history()) == 3


def test_the_collections_own_lists_are_read(public_data):
    lists = public_data / "lymph-node-lists"
    with (lists / "nodes.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["case"] == "MED_LYMPH_003"]
    nodes = read_nodes(next(lists.rglob("MED_LYMPH_003*physicalPoints.txt")))
    assert [(*n.center, n.size[0]) for n in nodes] == [
        tuple(float(r[f"{c}_mm"]) for c in (*"xyz", "size")) for r in rows
    ]


def test_lnq_training_cases_are_partial_and_a_mask_may_differ_in_size(tmp_path, ctlabel_command):
    shifted = replace(GRID, origin_lps_mm=tuple(GRID.to_lps((0, 0, -2))))
    masks = {
        "train-0001": shifted.image(np.roll(NODE.full(SHAPE), 2, 0)),
        "val-0002": GRID.image(NODE.full(SHAPE)),
        "val-0003": shifted.image(np.ones(SHAPE, bool)),
    }
    for seed, (case, mask) in enumerate(masks.items()):
        write(small_scan(seed), tmp_path / "set" / case[:-5] / f"lnq2023-{case}-ct.nrrd")
        write(mask, tmp_path / "set" / case[:-5] / f"lnq2023-{case}-seg.nrrd")
    site, _, text = imported(tmp_path / "set", tmp_path, ctlabel_command)
    found = {
        study: (r["lymph_node"].kind, site.labels.mask(r["lymph_node"]))
        for study, r in site.labels.all_current().items()
    }
    assert found == {"lnq2023-train-0001": ("partial", NODE), "lnq2023-val-0002": ("edited", NODE)}
    assert "lnq2023-val-0003-seg.nrrd has labelled voxels outside" in text


@pytest.mark.parametrize(
    ("image", "label", "study"),
    [
        ("1-200/17.img.nii.gz", "1-200/17.label.nii.gz", "imagecas-17"),
        ("Normal/CTCA/Normal_3.nrrd", "Normal/Annotations/Normal_3.nrrd", "asoca-Normal_3"),
    ],
)
def test_coronary_sets(tmp_path, ctlabel_command, image, label, study):
    write(small_scan(), tmp_path / "set" / image)
    write(GRID.image(NODE.full(SHAPE)), tmp_path / "set" / label)
    site, status, _ = imported(tmp_path / "set", tmp_path, ctlabel_command)
    assert (status, site.saved(study)["coronary_artery"].mask) == (0, NODE)


def test_evaluate_gives_the_lymph_node_papers_froc_table(tmp_path, ctlabel_command):
    scan = chest_with_nodes()
    labelled_site(
        tmp_path / "site",
        {"c": (scan.volume, {n: scan.truth[n] for n in (*PIPELINES["lymph_node"].needs, "lymph_node")})},
    )
    assert ctlabel_command("evaluate", "lymph_node", "--studies", tmp_path / "site", "-o", tmp_path / "out")[0] == 0
    rows = [
        line.split(",")[:2] for line in (tmp_path / "out" / "froc.csv").read_text(encoding="utf-8").splitlines()[3:]
    ]
    assert rows == [["3", "1.0"], ["6", "1.0"], ["9", "1.0"]]
