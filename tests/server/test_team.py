"""Review and second readings, through the plugin's own clients."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import requests
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from ctlabel.engine.agreement import agreement_rows, compare
from ctlabel.engine.doubts import review_queue
from ctlabel.engine.registry import PIPELINES
from ctlabel.imaging.consensus import consensus
from ctlabel.imaging.label_files import read_segments
from ctlabel.imaging.mask import EMPTY, Mask, flatten
from ctlabel.learning.planning import labelled_studies
from ctlabel.store.readings import is_chosen
from ctlabel.store.site import Site
from tests.support.scans import SHAPE, array, block, small_scan, write
from tests.support.servers import PASSWORD, Server, Slicer, logged_in
from tests.support.viewers import FOUND, LEFT, RIGHT, Viewer, current, with_fixed_models

GRID = small_scan().grid
CORNER, WIDER = block((1, 3), (2, 5), (1, 4)), block((1, 11), (2, 14), (1, 10))


def judge(site, study, verdict, comment=""):
    labels = site.labels.current(study).values()
    site.reviews.judge(site.studies.get(study).fingerprint, [r.id for r in labels], verdict, "rev", comment)


def view_of(study):
    grid = asdict(GRID)
    place = {"size": grid["size_ijk"], "spacing": grid["spacing_mm"], "origin": grid["origin_lps_mm"]}
    return {"tab": "1", "series": study, "direction": list(GRID.direction), **place}


def exported(command, site, folder, *more):
    status, said = command("export", "-s", site.location, "-o", folder, *more)
    assert status == 0, said
    objects = json.loads((folder / "datastore_v2.json").read_bytes())["objects"]
    names = {one["idx"]: one["name"] for one in next(iter(objects.values()))["labels"]["final"]["info"]["label_info"]}
    return {
        path.name.split(".")[0]: {name: mask for name, mask in read_segments(path, GRID, names, "").items() if mask}
        for path in (folder / "labels" / "final").iterdir()
    }


def test_a_returned_label_never_trains_and_comes_next_for_its_author(site, viewer, tmp_path, ctlabel_command):
    ann = viewer("ann")
    ann.open("a").run("lung").erase("right_lung", CORNER).submit()
    rejected = site.labels.current("a")["right_lung"]
    judge(site, "a", "rejected", "The apex is missing")
    assert labelled_studies(site, PIPELINES["lung"]) == {}
    viewer("bob").open("a").run("saved").submit()
    site.labels.restore(rejected.id, "ann")
    assert (labelled_studies(site, PIPELINES["lung"]), review_queue(site)) == ({}, [])
    assert ann.client.get("/datastore/?output=train").json() == []
    assert "returned by a reviewer" in ctlabel_command("export", "-s", site.folder, "-o", tmp_path / "none")[1]

    sample = ann.client.post("/activelearning/random", json={"client_id": "ann"}).json()
    assert (sample["id"], sample["comment"], "The apex" in sample["PatientID"]) == ("a", "The apex is missing", True)
    assert ann.open(strategy="random").study == "b"  # it may be passed over
    ann.open("a").run("saved").paint("right_lung", CORNER).submit()
    assert review_queue(site) == ["a"]
    judge(site, "a", "approved")
    assert set(labelled_studies(site, PIPELINES["lung"], approved=True)["a"]) == {"right_lung", "left_lung"}
    ann.paint("right_lung", WIDER).submit()
    assert exported(ctlabel_command, site, tmp_path / "out", "--approved") == {"a": {"left_lung": LEFT}}
    assert "There are 1: label 3 more" in ctlabel_command("train", "lung", "-s", site.folder, "--approved")[1]


def test_the_oddest_label_is_reviewed_first_and_ones_own_last(tmp_path):
    for seed in range(10):
        write(small_scan(seed), tmp_path / f"{seed}.nrrd")
    site = Site(tmp_path)
    for seed in range(10):
        mask = CORNER if seed == 6 else RIGHT - block((1, 2), (2, 3), (1, 1 + seed % 7))
        site.import_segments(str(seed), {"right_lung": mask}, author="ann" if seed else "rev", source="test")
    assert review_queue(site, "rev") == list("6123457890")


def test_a_second_reader_sees_nothing_of_the_first_reading(site, tmp_path):
    client = with_fixed_models(site.folder, second_readings="100")
    for name, role in (("ann", "annotator"), ("bob", "annotator"), ("rev", "reviewer")):
        site.accounts.add(name, role, PASSWORD)
    ann, bob, rev = (Viewer(logged_in(client, name), tmp_path) for name in ("ann", "bob", "rev"))
    ann.open("a").run("lung").run("lung_nodule").paint("right_lung", WIDER - FOUND).submit()
    first = current(site)
    assert ann.open(strategy="random").study == "b"
    assert bob.open(strategy="random").study == "a"
    assert bob.ask("saved").status_code == 404
    assert bob.click(15, 8, 8).segments["lung_nodule"].count == 1
    opened = bob.client.post("/viewer/open", json=view_of("a")).json()
    assert (opened["segments"], opened["history"], opened["review"]["is_blind"]) == ({}, [], True)
    hidden = ("/datastore/label?label=a", "/datastore/label?label=a&tag=reading_1", "/datastore/?output=train")
    assert [bob.client.get(path).status_code for path in hidden] == [404, 403, 403]
    assert bob.client.post("/viewer/revisions/1/view", json=view_of("a")).status_code == 404
    assert bob.client.get("/datastore/?output=all").json()["objects"]["a"]["labels"] == {}
    assert "ann has" not in bob.client.post("/infer/lung?image=a&output=json").text

    reply = bob.run("lung").click(15, 8, 8).submit()
    assert ("second reading" in reply["message"], "by ann" in json.dumps(reply)) == (True, False)
    assert bob.open("a").run("saved").segments["right_lung"] == RIGHT
    assert current(site) == first
    assert {one["author"] for one in ann.client.post("/viewer/open", json=view_of("a")).json()["history"]} == {"ann"}

    rows = {(row.structure, row.between): row for row in agreement_rows(site)}
    dice = 2 * RIGHT.count / (RIGHT.count + first["right_lung"].count)
    assert rows["right_lung", "The two readers"].dice == pytest.approx(dice)
    assert rows["right_lung", "lung shipped-test and each reader"].dice == pytest.approx((1 + dice) / 2)
    assert "Agreement between readers" in rev.client.get("/report").text
    difference = rev.client.post("/viewer/review/difference", json={**view_of("a"), "structure": "right_lung"}).json()
    assert difference["millilitres"] == pytest.approx({"added": (WIDER - RIGHT).count * GRID.voxel_ml, "removed": 0})

    assert rev.client.post("/viewer/review/readings", json={**view_of("a"), "choice": "consensus"}).status_code == 200
    assert RIGHT.count < current(site)["right_lung"].count < WIDER.count
    for tag, mask in (("reading_1", first["right_lung"]), ("reading_2", RIGHT)):
        (tmp_path / "reading.seg.nrrd").write_bytes(rev.client.get(f"/datastore/label?label=a&tag={tag}").content)
        assert read_segments(tmp_path / "reading.seg.nrrd", GRID, None, tag)["right_lung"] == mask
    stale = {**view_of("a"), "verdict": "approved", "revisions": [1]}
    assert rev.client.post("/viewer/review/verdict", json=stale).status_code == 409


def test_the_share_that_is_read_twice_is_as_chosen():
    assert np.mean([is_chosen(f"{number:064x}", 0.2) for number in range(5000)]) == pytest.approx(0.2, abs=0.02)


BLOCKS = st.tuples(*(st.lists(st.integers(0, n), min_size=2, max_size=2, unique=True).map(sorted) for n in SHAPE))


@given(BLOCKS, BLOCKS, st.booleans())
def test_a_consensus_lies_between_the_readings_whoever_is_first(first, second, is_lesion):
    one, other = block(*first), block(*second)
    both = consensus(one, other, GRID, is_lesion=is_lesion)
    assert both == consensus(other, one, GRID, is_lesion=is_lesion)
    assert ((one & other) - both, both - (one | other), bool(both)) == (EMPTY, EMPTY, True)


def test_lesions_are_matched_by_overlap_and_an_unmatched_one_is_kept():
    far = block((9, 11), (12, 14), (15, 17))
    found = compare(FOUND | far, FOUND, GRID, is_lesion=True)
    assert (found.matched, found.lesions, found.hd95_mm) == (1, 2, 0)
    assert consensus(FOUND | far, FOUND, GRID, is_lesion=True) == FOUND | far


def test_five_studies_go_through_labelling_return_second_reading_and_approval(tmp_path, ctlabel_command):
    for seed in range(5):
        write(small_scan(seed), tmp_path / "studies" / f"s{seed}.nii.gz")
    site, like, wanted = Site(tmp_path / "studies"), small_scan().image(), {}
    for name, role in (("ann", "annotator"), ("bob", "annotator"), ("rev", "reviewer")):
        site.accounts.add(name, role, PASSWORD)

    def draw(slicer, study, mask):
        return slicer.submit(study, mask.full(SHAPE), like, ["right_lung"])

    def verdict(study, status, comment=""):
        meta = json.dumps({"segmentationMeta": {"status": status, "comment": comment, "approvedBy": "forged"}})
        address = f"{server.url}/datastore/updatelabelinfo?label={study}"
        assert requests.put(address, {"params": meta}).status_code == 401
        requests.put(address, {"params": meta}, headers=rev.client._headers).raise_for_status()

    with Server(site.folder, tmp_path / "log", second_readings=100, retrain_after=0, prelabel=0) as server:
        ann, bob, rev = (Slicer(server.url, tmp_path).log_in(name, PASSWORD) for name in ("ann", "bob", "rev"))
        for _ in range(5):
            study = ann.client.next_sample("random", {})["id"]
            assert requests.get(f"{server.url}/datastore/image?image={study}").ok
            draw(ann, study, RIGHT)
        twice = bob.client.next_sample("random", {})["id"]
        with pytest.raises(bob.error, match="404"):
            bob.run("saved", twice)
        draw(bob, twice, WIDER)
        with pytest.raises(ann.error, match="needs the role reviewer"):
            ann.client.next_sample("review", {})

        order = [rev.client.next_sample("review", {})["id"] for _ in range(5)]
        assert (order[0], len(set(order))) == (twice, 5)
        _, returned, corrected, plain, unreviewed = order
        choice = {**view_of(twice), "choice": "second"}
        requests.post(
            f"{server.url}/viewer/review/readings", json=choice, headers=rev.client._headers
        ).raise_for_status()
        rev.run("saved", corrected)
        draw(rev, corrected, RIGHT - CORNER)
        verdict(returned, "flagged", "Too narrow")
        assert ann.client.next_sample("random", {})["id"] == returned
        ann.run("saved", returned)
        draw(ann, returned, WIDER - CORNER)
        wanted = {twice: WIDER, returned: WIDER - CORNER, corrected: RIGHT - CORNER, plain: RIGHT}
        for study in wanted:
            verdict(study, "approved")
        assert rev.client.next_sample("review", {})["id"] == unreviewed
    assert exported(ctlabel_command, site, tmp_path / "out", "--approved") == {
        s: {"right_lung": m} for s, m in wanted.items()
    }
    assert {row[0] for row in site.index.rows("SELECT reviewer FROM reviews")} == {"rev"}


def test_slicers_reviewer_module_loads_flags_edits_and_approves(site, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(sys.prefix, "monailabel/plugins/slicer/MONAILabelReviewer"))
    from MONAILabelReviewerLib.ImageDataController import ImageDataController

    site.import_segments("a", {"right_lung": RIGHT, "left_lung": LEFT}, author="ann", source="test")

    def listed():
        module.initMetaDataProcessing()
        return module.imageDataExtractor.getSingleImageDataById("a")

    def judge_as_module(tag, status):
        study.updateSegmentationMetaByVerionTag(tag, status, "hard", "Rev", "See the apex")
        module.updateLabelInfoOfAllVersionTags(study, tag, "hard", study.getMetaByVersionTag(tag))

    with Server(site.folder, tmp_path / "log", retrain_after=0, prelabel=0) as server:
        module = ImageDataController()
        module.setMonaiServer(server.url)
        assert module.connectToMonaiServer(server.url)
        study = listed()
        (tmp_path / study.getFileName()).write_bytes(requests.get(module.getDicomDownloadUri("a")).content)
        assert np.array_equal(array(tmp_path / study.getFileName()), small_scan().hu)
        label = tmp_path / study.getSegmentationFileName()
        label.write_bytes(module.reuqestSegmentation("a", "final").content)
        assert study.getClientId() == "ann"
        judge_as_module("final", "flagged")
        assert site.reviews.returned_to("ann")["a"].comment == "See the apex"

        # Slicer saves the segments under the names that it read from the file.
        loaded, tag = sitk.ReadImage(label), study.getNewVersionName()
        edited = GRID.image(flatten({"right_lung": WIDER, "left_lung": LEFT}, SHAPE)[0])
        names = [key for key in loaded.GetMetaDataKeys() if key.startswith("Segment")]
        assert loaded.GetMetaData("Segment0_Name") == "right_lung"
        for key in names:
            edited.SetMetaData(key, loaded.GetMetaData(key))
        study.updateSegmentationMetaByVerionTag(tag, "flagged", "hard", "Rev", "")
        module.saveLabelInMonaiServer(
            "a", str(write(edited, tmp_path / "edit.nrrd")), tag, study.obtainUpdatedParams(tag)
        )
        assert (current(site)["right_lung"], site.labels.current("a")["right_lung"].author) == (WIDER, "Rev")
        label.write_bytes(module.reuqestSegmentation("a", tag).content)
        assert Mask.of(array(label) == 1) == WIDER
        judge_as_module(tag, "approved")
        assert (listed().isApproved(), listed().getLevel(), review_queue(site)) == (True, "hard", [])
        assert module.deleteLabelByVersionTag("a", tag)
        assert current(site) == {"right_lung": RIGHT, "left_lung": LEFT}
