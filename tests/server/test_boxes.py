"""Lymph nodes as Slicer boxes, beside their outlines."""

import json

import numpy as np
import pytest

from ctlabel.engine.registry import PIPELINES
from ctlabel.imaging.mask import separate
from ctlabel.learning.planning import labelled_studies
from ctlabel.learning.truth import truth_of
from tests.support.nodes import chest_with_nodes
from tests.support.scans import SHAPE, block, labelled_site, small_scan, write
from tests.support.servers import get_result, in_process, put_label

NO_SIZE = {"type": "ROI", "center": [0, 0, 0], "size": [0, 0, 0]}


def box_at(index_ijk, **more):
    return {"type": "ROI", "center": small_scan().grid.to_lps(index_ijk).tolist(), "size": [3, 4, 6], **more}


def put_boxes(client, study, markups):
    files = {"label": ("tmp.json", json.dumps({"markups": markups}))}
    return client.put(
        "/datastore/label",
        params={"image": study},
        data={"params": '{"label_info": [], "client_id": "ann"}'},
        files=files,
    )


def trained_on(site, study):
    return truth_of(site, labelled_studies(site, PIPELINES["lymph_node"])[study], site.studies.volume(study))[
        "lymph_node"
    ]


def test_boxes_are_the_findings_and_a_deleted_one_stays_deleted(tmp_path):
    scan = chest_with_nodes()
    organs = {name: scan.truth[name] for name in PIPELINES["lymph_node"].needs}
    site = labelled_site(tmp_path / "studies", {"c": (scan.volume, organs)})
    client, asked = (
        in_process(site.folder),
        {"params": {"image": "c", "output": "image"}, "data": {"params": '{"client_id": "ann"}'}},
    )
    outlines = get_result(client, "lymph_node", "c", tmp_path)
    reply = client.post("/infer/lymph_node_boxes", **asked)
    boxes = reply.json()["markups"]
    assert ".json" in reply.headers["content-disposition"]
    for node in separate(scan.truth["lymph_node"]):
        centre = scan.volume.grid.to_lps(node.indices().mean(axis=0)[::-1])
        assert min(np.linalg.norm(box["center"] - centre) for box in boxes) < 2.5

    accepted = put_label(client, "c", write(outlines, tmp_path / "label.nrrd"), ["lymph_node"]).json()
    assert accepted["recorded"] == {"lymph_node": "accepted"}
    assert len(separate(trained_on(site, "c").mask)) == len(boxes)
    assert put_boxes(client, "c", [NO_SIZE, *boxes]).json()["recorded"] == {"lymph_node_box": "accepted"}
    assert put_boxes(client, "c", boxes[1:]).json()["recorded"] == {"lymph_node_box": "edited"}
    assert len(separate(trained_on(site, "c").mask)) == len(boxes) - 1
    assert put_boxes(client, "c", [NO_SIZE]).json()["recorded"] == {"lymph_node_box": "absent"}


def test_masks_and_boxes_both_train_and_neither_displaces_the_other(site, tmp_path, ctlabel_command):
    client, outline = in_process(site.folder), block((2, 5), (2, 7), (2, 7))
    in_ras = box_at((15, 11, 8), coordinateSystem="RAS")
    in_ras["center"][:2] = [-value for value in in_ras["center"][:2]]
    put_boxes(client, "a", [box_at((4, 4, 3)), in_ras])
    assert client.get("/info/").json()["datastore"]["completed"] == 1
    put_label(client, "a", write(small_scan().grid.image(outline.full(SHAPE)), tmp_path / "l.nrrd"), ["lymph_node"])
    first, second = separate(trained_on(site, "a").mask)
    assert first == outline
    assert second.indices().mean(axis=0) == pytest.approx((8, 11, 15), abs=0.1)
    assert {name: base.mask for name, base in site.saved("a").items()} == {"lymph_node": outline}
    stored = client.get("/datastore/label", params={"label": "a", "tag": "boxes"}).json()["markups"]
    assert [box["size"] for box in stored] == [[3, 4, 6]] * 2
    assert set(client.get("/datastore/?output=all").json()["objects"]["a"]["labels"]) == {"final", "boxes"}
    assert ctlabel_command("export", "-o", tmp_path / "out", "--studies", site.folder)[0] == 0
    assert json.loads((tmp_path / "out/labels/boxes/a.mrk.json").read_text(encoding="utf-8"))["markups"] == stored


@pytest.mark.parametrize(
    ("markups", "cause"),
    [
        ([NO_SIZE], "There is no box"),
        ([box_at((400, 4, 3))], "lies outside"),
        ([box_at((4, 4, 3), size=[900, 1, 1])], "too large"),
        ([box_at((4, 4, 3), size=[1, "x"])], "not a Slicer markups file"),
        ([box_at((4, 4, 3), center=[float("nan"), 0, 0])], "not a Slicer markups file"),
        ([NO_SIZE] * 1001, "the limit is 1000"),
    ],
)
def test_bad_boxes_are_refused(site, markups, cause):
    reply = put_boxes(in_process(site.folder), "a", markups)
    assert reply.is_client_error
    assert cause in reply.text
    assert site.labels.history("a") == []
