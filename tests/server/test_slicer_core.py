"""Slicer's real import and export code between the server's results and its store: make test-slicer."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from ctlabel.imaging.boxes import LesionBox, from_markups, to_markups
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.mask import flatten
from ctlabel.imaging.writing import write_labels
from tests.support.needs import require
from tests.support.scans import SHAPE, block, reoriented, small_scan, write
from tests.support.servers import REPOSITORY, get_result, in_process

pytestmark = pytest.mark.slicer
PYTHON = REPOSITORY / ".venv-slicer" / "bin" / "python"
MASKS = {
    "right_lung": block((1, 11), (2, 14), (1, 9)),
    "left_lung": block((2, 10), (3, 13), (11, 18)),
    "lung_nodule": block((4, 6), (5, 8), (3, 6)) | block((4, 6), (3, 5), (16, 18)),
    "Old scar": block((7, 9), (9, 12), (2, 4)),
}
BODY = block((0, 12), (1, 15), (0, 19))


@pytest.fixture(scope="module")
def slicer():
    require(PYTHON.exists(), "slicer-core")
    script = Path(__file__).parents[1] / "support" / "slicer_scene.py"
    with subprocess.Popen([PYTHON, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def call(command, *arguments):
            print(json.dumps([command, arguments], default=str), file=process.stdin, flush=True)
            return json.loads(next(line for line in process.stdout if line.startswith("reply "))[6:])

        yield call


@pytest.fixture(params=["LPS", "RAS", "LAS", "PIR"])
def client(request, site, slicer):
    """Study `a` in one orientation, open in Slicer."""
    client = in_process(site.folder)
    client.scan = write(reoriented(small_scan().image(), request.param), site.folder / "a.nii.gz")
    slicer("open", client.scan, client.get("/info/").json()["labels"])
    return client


def submit(client, slicer, path):
    params = json.dumps({"label_info": slicer("save", path), "client_id": "ann"})
    reply = client.put(
        "/datastore/label?image=a", data={"params": params}, files={"label": (path.name, path.read_bytes())}
    )
    assert reply.status_code == 200, reply.text
    return reply.json()["recorded"]


def show_saved(client, slicer, site, folder):
    site.import_segments("a", MASKS, author="ann@127.0.0.1", source="test")
    names = json.loads(get_result(client, "saved", "a", folder).GetMetaData("ctlabel_names"))
    slicer("show", folder / "result.nrrd", names)


def stored(site):
    return {name: base.mask for name, base in site.saved("a").items()}


@pytest.mark.parametrize("extension", [".nii.gz", ".nrrd", ".seg.nrrd"])
def test_saved_then_submit_changes_nothing(client, slicer, site, tmp_path, extension):
    show_saved(client, slicer, site, tmp_path)
    labels, names = flatten(MASKS, SHAPE)
    filled = {name: count for name, count in slicer("counts").items() if count}
    assert filled == {name: int(np.sum(labels == n)) for n, name in enumerate(names, 1)}
    assert submit(client, slicer, tmp_path / f"label{extension}") == {}


@pytest.mark.parametrize("extension", [".nii.gz", ".seg.nrrd"])
def test_names_and_voxels_survive_a_deleted_segment(client, slicer, site, tmp_path, extension):
    labels, names = flatten({name: MASKS[name] for name in ("right_lung", "left_lung")}, SHAPE)
    write_labels(labels, site.studies.volume("a").stored_grid, names, tmp_path / "drawn.nrrd")
    slicer("show", tmp_path / "drawn.nrrd", names)
    slicer("delete", "right_lung")
    assert submit(client, slicer, tmp_path / f"label{extension}") == {"left_lung": "edited"}
    assert stored(site) == {"left_lung": MASKS["left_lung"]}


def test_a_segment_called_background_does_not_shift_the_names(client, slicer, site, tmp_path):
    slicer("open", client.scan, ["background", "right_lung", "left_lung", "lung_nodule"])
    show_saved(client, slicer, site, tmp_path)
    assert submit(client, slicer, tmp_path / "label.nii.gz") == {}


def test_overlapping_segments_keep_their_overlap(client, slicer, site, tmp_path):
    for name, mask in MASKS.items():
        write_labels(mask.full(SHAPE), site.studies.volume("a").stored_grid, [name], tmp_path / "drawn.nrrd")
        slicer("show", tmp_path / "drawn.nrrd", [name])
    submit(client, slicer, tmp_path / "label.seg.nrrd")
    assert b"dimension: 4" in (tmp_path / "label.seg.nrrd").read_bytes()
    assert stored(site) == MASKS


@pytest.mark.parametrize("extension", [".nii.gz", ".seg.nrrd"])
def test_a_body_contour_hides_nothing_and_changes_nothing(client, slicer, site, tmp_path, extension):
    site.import_segments("a", {"Body": BODY}, author="clinician", source="test")
    show_saved(client, slicer, site, tmp_path)
    counts = slicer("counts")
    assert (counts["lung_nodule"], counts["Body"] > 0) == (MASKS["lung_nodule"].count, True)
    assert submit(client, slicer, tmp_path / f"label{extension}") == {}
    assert stored(site) == {**MASKS, "Body": BODY}


def test_slicer_reads_the_layers_of_a_saved_as_dicom_nrrd(client, slicer, site, tmp_path):
    masks = {**MASKS, "Body": BODY}
    site.import_segments("a", masks, author="clinician", source="test", form="exact")
    params = {"params": json.dumps({"client_id": "ann", "result_extension": ".seg.nrrd"})}
    (tmp_path / "got.seg.nrrd").write_bytes(client.post("/infer/saved?image=a&output=image", data=params).content)
    slicer("load_segmentation", tmp_path / "got.seg.nrrd")
    assert {name: count for name, count in slicer("counts").items() if count} == {n: m.count for n, m in masks.items()}
    assert submit(client, slicer, tmp_path / "label.seg.nrrd") == {}


def test_deleting_the_nodule_segment_records_it_absent_and_leaves_the_lungs(client, slicer, site, tmp_path):
    show_saved(client, slicer, site, tmp_path)
    slicer("delete", "lung_nodule")
    assert submit(client, slicer, tmp_path / "label.nii.gz") == {"lung_nodule": "absent"}


def test_a_box_goes_through_slicers_own_markups_code(slicer, tmp_path):
    (tmp_path / "served.json").write_text(to_markups([LesionBox((10, 20, 30), (4, 12, 6))], "lymph_node"))
    was = slicer("move_box", tmp_path / "served.json", tmp_path / "moved.mrk.json", (-12, -8, 14))
    assert was == [[-10, -20, 30], [4, 12, 6]]
    (box,), grid = from_markups((tmp_path / "moved.mrk.json").read_bytes(), "moved"), Grid((60, 60, 60), (0.5,) * 3)
    assert LesionBox.around(box.ellipsoid(grid), grid).center == (12, 8, 14)
    assert LesionBox.around(box.ellipsoid(grid), grid).size == pytest.approx((12, 4, 6), abs=0.5)
