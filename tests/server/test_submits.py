"""What annotators' submits do to the current label, and what the reply tells them."""

import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk

from ctlabel.engine.registry import PIPELINES
from ctlabel.imaging.label_files import read_segments
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.learning.planning import labelled_studies
from ctlabel.store import openings
from tests.support.scans import SHAPE, array, block, small_scan, write
from tests.support.servers import get_result, put_label
from tests.support.viewers import FOUND, LEFT, LIVER, RIGHT, current

STROKE, OTHER_STROKE = block((1, 3), (2, 14), (8, 9)), block((8, 10), (2, 14), (8, 9))
CLICKED, BODY = block((8, 9), (9, 10), (14, 15)), block((0, 12), (1, 15), (0, 20))


def kinds(site, study="a"):
    return {name: revision.kind for name, revision in site.labels.current(study).items()}


def test_a_click_adds_to_nodules_that_were_not_loaded(site, viewer):
    viewer("ann").open().run("lung_nodule").submit()
    bo = viewer("bo").open().click(14, 9, 8)
    assert bo.segments["lung_nodule"] == FOUND | CLICKED
    assert "not_current" not in bo.submit()
    assert (current(site), kinds(site)) == ({"lung_nodule": FOUND | CLICKED}, {"lung_nodule": "edited"})


def test_a_click_adds_to_nodules_that_were_submitted_after_it(site, viewer):
    bo = viewer("bo").open().click(14, 9, 8)
    viewer("ann").open().run("lung_nodule").submit()
    reply = bo.submit()
    assert (reply["not_current"], "Run `saved`" in " ".join(reply["details"])) == (["lung_nodule"], True)
    assert (current(site), kinds(site)) == ({"lung_nodule": FOUND | CLICKED}, {"lung_nodule": "edited"})
    assert bo.submit()["recorded"] == {}


@pytest.mark.parametrize("name", ["ann", "user-xyz"])
@pytest.mark.parametrize("plugins", [(False, False), (True, True), (True, False)])
@pytest.mark.parametrize("runs_lung", [True, False])
@pytest.mark.parametrize("seed", [0, 7])
def test_a_search_before_the_scan_was_loaded_again_is_no_evidence(
    site, viewer, tmp_path, name, plugins, runs_lung, seed
):
    path, slicer = write(small_scan(seed), tmp_path / "local.nrrd"), viewer(name)
    slicer.load(path, old_plugin=plugins[0]).run("lung_nodule")
    slicer.load(path, old_plugin=plugins[1])
    reply = (slicer.run("lung") if runs_lung else slicer.paint("heart", STROKE)).submit()
    assert "lung_nodule" not in kinds(site, reply["image"])
    assert reply["recorded"]


@pytest.mark.parametrize("name", ["ann", "user-xyz"])
@pytest.mark.parametrize("old_plugin", [False, True])
def test_a_search_in_this_opening_is_evidence(site, viewer, tmp_path, name, old_plugin):
    slicer = viewer(name).load(write(small_scan(7), tmp_path / "local.nrrd"), old_plugin=old_plugin)
    assert slicer.run("lung").run("lung_nodule").erase("lung_nodule").submit()["recorded"]["lung_nodule"] == "absent"
    assert site.labels.current("local")["lung_nodule"].absence == "search"


def test_running_a_model_does_not_make_a_private_scan_a_study(site, client, viewer, tmp_path):
    ann = viewer("ann").load(write(small_scan(7), tmp_path / "private.nrrd")).run("lung")
    assert ann.erase("right_lung").erase("left_lung").send().status_code == 400
    assert list(client.get("/datastore/?output=all").json()["objects"]) == ["a", "b"]
    assert client.get("/datastore/image", params={"image": "private"}).status_code == 404
    assert client.post("/activelearning/resume", json={"study": "private", "client_id": "bo"}).status_code == 404
    assert not (site.state / "uploads").exists()
    assert ann.run("lung").submit()["image"] == "private"
    assert viewer("bo").open("private").run("saved").segments["right_lung"] == RIGHT


def test_an_upload_to_the_image_route_is_a_study_at_once(client, tmp_path):
    files = {"file": ("new.nrrd", write(small_scan(7), tmp_path / "new.nrrd").read_bytes())}
    assert client.put("/datastore/image", files=files).json() == {"image": "new"}
    assert client.get("/info/").json()["datastore"]["total"] == 3


def test_two_people_with_one_address_and_no_name_keep_their_leases(viewer):
    assert {viewer().open(strategy="random").study for _ in range(2)} == {"a", "b"}
    assert viewer("cy").open(strategy="random").study is None


@pytest.mark.parametrize("searcher_opens_first", [True, False])
def test_one_unnamed_persons_search_is_no_evidence_for_the_other(site, viewer, searcher_opens_first):
    searcher, other = [viewer().open().run("lung") for _ in range(2)][:: 1 if searcher_opens_first else -1]
    searcher.run("lung_nodule")
    assert "put your name in Client ID" in " ".join(other.submit()["details"])
    assert "lung_nodule" not in kinds(site)
    searcher.submit()
    other.submit()
    assert current(site)["lung_nodule"] == FOUND


@pytest.mark.parametrize("second_stroke", [OTHER_STROKE, STROKE | OTHER_STROKE])
def test_two_unnamed_people_do_not_overwrite_each_other(site, viewer, second_stroke):
    first, second = (viewer().open().run("lung") for _ in range(2))
    first.paint("right_lung", STROKE).submit()
    assert second.paint("right_lung", second_stroke).submit()["conflicts"] == ["right_lung"]
    assert current(site)["right_lung"] == RIGHT | STROKE


def test_one_unnamed_person_can_go_back_to_a_study_and_change_it(site, viewer, monkeypatch):
    alone = viewer().open().run("lung").paint("Stray", OTHER_STROKE)
    alone.submit()
    alone.open().run("lung").run("saved").paint("right_lung", STROKE).erase("Stray")
    assert alone.submit()["recorded"] == {"right_lung": "edited", "Stray": "withdrawn"}
    assert "not_current" not in alone.paint("right_lung", OTHER_STROKE).submit()
    monkeypatch.setattr(openings, "STILL_OPEN_SECONDS", -1)
    assert alone.open().run("lung_nodule").erase("lung_nodule").submit()["recorded"] == {"lung_nodule": "absent"}


def test_a_custom_organ_painted_over_half_the_liver_takes_that_half(site, viewer):
    half = block((0, 4), (0, 6), (8, 12))
    assert viewer("ann").open().run("liver").paint("spleen", half).submit()["recorded"]["liver"] == "edited"
    assert current(site) == {"liver": LIVER - half, "spleen": half}


@pytest.mark.parametrize(
    "names", [("node 1-1", "node 11"), ("node 1 1", "node 11"), ("PTV 5.4", "PTV 54"), ("Lung-GTV", "Lung GTV")]
)
def test_segments_with_different_names_never_merge(site, viewer, names):
    viewer("ann").open().paint(names[0], STROKE).paint(names[1], OTHER_STROKE).submit()
    assert current(site) == dict(zip(names, (STROKE, OTHER_STROKE), strict=True))
    assert viewer("bo").open().run("saved").submit()["recorded"] == {}


def test_a_numbered_name_is_not_taken_for_another_in_a_later_submit(site, viewer):
    viewer("ann").open().paint("node 1-1", STROKE).submit()
    viewer("ann").open().paint("node 11", OTHER_STROKE).submit()
    assert current(site) == {"node 1-1": STROKE, "node 11": OTHER_STROKE}


@pytest.fixture
def outlined(site):
    """A planning system's outlines, which overlap."""
    masks = {"Body": BODY, "right_lung": RIGHT | STROKE, "heart": block((4, 8), (4, 9), (8, 12)), "tumour": FOUND}
    site.import_segments("a", masks, author="clinician", source="RS.dcm", form="exact")
    return masks


def test_a_body_contour_hides_nothing_and_the_clinicians_outlines_stay(site, client, viewer, outlined):
    ann = viewer("ann").open().run("lung").run("saved")
    assert (ann.segments["heart"], ann.segments["tumour"]) == (outlined["heart"], FOUND)
    assert ann.segments["right_lung"] == outlined["right_lung"] - FOUND
    assert "right_lung, Body" in client.post("/infer/saved?image=a&output=json").json()["notes"][0]
    assert ann.submit()["recorded"] == {}
    assert ann.paint("heart", OTHER_STROKE).submit()["recorded"] == {"heart": "edited"}
    assert current(site) == {**outlined, "heart": outlined["heart"] | OTHER_STROKE}


def test_a_model_that_is_wholly_hidden_by_a_body_contour_is_not_accepted(site, viewer, outlined):
    reply = viewer("ann").open().run("saved").run("lung").submit()
    assert "left_lung" not in reply["recorded"]
    assert "left_lung" in reply["not_current"]
    assert "submit as .seg.nrrd" in next(line for line in reply["details"] if line.startswith("left_lung"))


def test_a_seg_nrrd_keeps_overlaps_and_gives_each_structure_its_colour(site, outlined, ctlabel_command, tmp_path):
    path = tmp_path / "saved.seg.nrrd"
    assert ctlabel_command("predict", "saved", site.folder / "a.nii.gz", "-o", path, "--studies", site.folder)[0] == 0
    assert read_segments(path, small_scan().grid, None, path.name) == outlined
    image = sitk.ReadImage(str(path))
    colours = np.array([image.GetMetaData(f"Segment{n}_Color").split() for n in range(4)], float)
    assert np.linalg.norm(colours[2] - colours[3]) > 0.25


def test_more_than_255_structures_keep_their_values(site, client, viewer, tmp_path):
    masks = {f"node {n}": Mask.of(np.arange(np.prod(SHAPE)).reshape(SHAPE) == 7 * n) for n in range(300)}
    for part in (slice(150), slice(150, None)):
        site.import_segments("a", dict(list(masks.items())[part]), author="ann", source="test")
    bo = viewer("bo").open().run("saved")
    assert {name: mask for name, mask in bo.segments.items() if mask} == masks
    assert bo.submit()["recorded"] == {}
    (tmp_path / "got.nrrd").write_bytes(client.get("/datastore/label", params={"label": "a"}).content)
    assert read_segments(tmp_path / "got.nrrd", small_scan().grid, None, "got") == masks


@pytest.mark.parametrize("second", ["ann", "bo"])
def test_a_model_and_one_stroke_do_not_replace_a_correction_that_was_not_loaded(site, viewer, ctlabel_command, second):
    viewer("ann").open().run("lung").paint("right_lung", STROKE).submit()
    late = viewer(second).open().run("lung").paint("right_lung", OTHER_STROKE)
    for reply in (late.submit(), late.submit()):
        assert (reply["not_current"], "is not the current label" in reply["message"]) == (["right_lung"], True)
    assert current(site)["right_lung"] == RIGHT | STROKE
    (own,) = [revision for revision in site.labels.history("a") if revision.conflict]
    assert ctlabel_command("history", "--restore", own.id, "--studies", site.folder)[0] == 0
    assert "not_current" not in late.submit()


def test_a_model_and_one_stroke_over_a_loaded_correction_say_whose_work_they_replace(site, client, viewer):
    viewer("ann").open().run("lung").paint("right_lung", STROKE).submit()
    assert "ann has corrected right_lung" in client.post("/infer/lung?image=a&output=json").json()["notes"][0]
    reply = viewer("bo").open().run("saved").run("lung").paint("right_lung", OTHER_STROKE).submit()
    assert (reply["replaced"], current(site)["right_lung"]) == (["right_lung"], RIGHT | OTHER_STROKE)
    assert "replaces the work of ann, which `ctlabel history --restore 1` brings back" in reply["details"][0]


def test_going_back_to_the_models_result(site, viewer):
    viewer("ann").open().run("lung").paint("right_lung", STROKE).submit()
    assert viewer("bo").open().run("lung").submit()["not_current"] == ["right_lung"]
    assert current(site)["right_lung"] == RIGHT | STROKE
    assert "not_current" not in viewer("bo").open().run("saved").run("lung").submit()
    assert (current(site)["right_lung"], kinds(site)["right_lung"]) == (RIGHT, "accepted")


def test_a_viewer_that_is_out_of_date_is_told_so(site, viewer):
    viewer("ann").open().run("lung").submit()
    stale = viewer("bo").open().run("saved")
    viewer("ann").open().run("saved").paint("right_lung", STROKE).submit()
    assert stale.submit()["not_current"] == ["right_lung"]
    assert stale.erase("right_lung").submit()["recorded"] == {}
    assert current(site)["right_lung"] == RIGHT | STROKE


@pytest.mark.parametrize("name", ["ann", "user-xyz"])
@pytest.mark.parametrize("runs_a_model", [False, True])
def test_a_label_for_a_scan_that_was_replaced_after_it_was_opened_is_refused(site, viewer, runs_a_model, name):
    ann = viewer(name).open().paint("heart", STROKE)
    write(small_scan(9), site.folder / "a.nii.gz")
    for reply in (*[ann.ask("lung")] * runs_a_model, ann.send()):
        assert (reply.status_code, "replaced after you opened it" in reply.text) == (400, True)
    assert site.labels.history() == []
    assert ann.open().paint("heart", STROKE).submit()["recorded"] == {"heart": "edited"}


def test_a_label_reaches_the_scan_that_was_opened_although_its_file_was_renamed(site, viewer):
    ann = viewer("ann").open().paint("heart", STROKE)
    (site.folder / "a.nii.gz").rename(site.folder / "c.nii.gz")
    (site.folder / "b.nii.gz").rename(site.folder / "a.nii.gz")
    assert ann.submit()["image"] == "c"
    assert (current(site, "c"), current(site, "a")) == ({"heart": STROKE}, {})


def test_a_stray_label_is_taken_back_and_no_longer_trains(site, client, viewer):
    ann = viewer("ann").open().paint("heart", STROKE)
    ann.submit()
    assert list(labelled_studies(site, PIPELINES["heart"])) == ["a"]
    assert ann.erase("heart").submit()["recorded"] == {"heart": "withdrawn"}
    assert (labelled_studies(site, PIPELINES["heart"]), client.get("/info/").json()["datastore"]["completed"]) == (
        {},
        0,
    )
    assert [site.labels.mask(revision) for revision in site.labels.history("a")] == [STROKE, EMPTY]


def test_a_reviewer_removes_a_colleagues_only_false_nodule(site, viewer):
    viewer("ann").open().run("lung").run("lung_nodule").submit()
    assert viewer("bo").open().run("saved").erase("lung_nodule").submit()["recorded"] == {"lung_nodule": "absent"}
    assert current(site) == {"right_lung": RIGHT, "left_lung": LEFT, "lung_nodule": EMPTY}


def test_the_delete_route_and_the_command_withdraw(site, client, viewer, ctlabel_command):
    (site.folder / "patients.csv").write_text("study,patient\na,P1\n")
    viewer("ann").open().run("lung").run("lung_nodule").paint("Old Scar", STROKE).submit()
    assert ctlabel_command("withdraw", "p1", "old_scar", "--studies", site.folder)[0] == 0
    status, text = ctlabel_command("withdraw", "a", "heart", "--studies", site.folder)
    assert (status, "no label of 'heart' to withdraw; it has right_lung" in text) == (1, True)
    assert list(client.delete("/datastore/label?id=a&structure=nodule").json()["withdrawn"]) == ["lung_nodule"]
    assert client.delete("/datastore/label?id=a&tag=original").status_code == 404
    assert list(client.delete("/datastore/label?id=a&tag=final").json()["withdrawn"]) == ["right_lung", "left_lung"]
    assert current(site) == {}
    assert ctlabel_command("history", "a", "--studies", site.folder)[1].count("withdrawn") == 4
    assert ctlabel_command("history", "--restore", 1, "--studies", site.folder)[0] == 0
    assert current(site) == {"right_lung": RIGHT}


def test_a_program_that_downloads_a_label_under_its_name_may_replace_it(site, client, viewer, tmp_path):
    viewer("ann").open().paint("heart", STROKE).submit()
    edited = write(small_scan().grid.image(OTHER_STROKE.full(SHAPE)), tmp_path / "edited.nrrd")
    client.get("/datastore/label", params={"label": "a"})
    assert put_label(client, "a", edited, ["heart"], "script-1").json()["conflicts"] == ["heart"]
    client.get("/datastore/label", params={"label": "a", "client_id": "script-2"})
    assert "conflicts" not in put_label(client, "a", edited, ["heart"], "script-2").json()
    assert current(site) == {"heart": OTHER_STROKE}


def test_lost_files_under_served_block_no_submit_and_make_no_false_claim(site, viewer):
    ann = viewer("ann").open().run("lung").run("lung_nodule").erase("lung_nodule").paint("left_lung", STROKE)
    shutil.rmtree(site.state / "served")
    assert ann.submit()["recorded"] == {"right_lung": "accepted", "left_lung": "edited"}
    assert viewer("bo").open().paint("heart", OTHER_STROKE).submit()["recorded"] == {"heart": "edited"}


def test_an_unedited_result_whose_file_is_lost_is_still_the_models_under_a_nodule(site, viewer):
    ann = viewer("ann").open().run("lung").run("lung_nodule")
    shutil.rmtree(site.state / "served")
    assert set(ann.submit()["recorded"].values()) == {"accepted"}


def test_one_damaged_mask_fails_no_listing_and_can_be_drawn_again(site, client, viewer, tmp_path, ctlabel_command):
    for study in "ab":
        viewer("ann").open(study).paint("heart", STROKE).submit()
    (site.state / "masks" / site.labels.current("a")["heart"].mask).write_bytes(b"")
    assert len(client.get("/datastore/?output=train").json()) == 1
    for route in ("/datastore/?output=all", "/datastore/dataset", "/report", "/info/"):
        assert client.get(route).status_code == 200
    status, text = ctlabel_command("export", tmp_path / "out", "--studies", site.folder)
    assert (status, "Left out a: The label file" in text, "Exported 1 of 2" in text) == (1, True, True)
    assert "missing or corrupt" in viewer("bo").open().ask("saved").text
    assert "not_current" not in viewer("bo").open().paint("heart", OTHER_STROKE).submit()


def test_after_an_older_index_is_put_back_no_cache_serves_a_discarded_label(site, client, viewer, tmp_path):
    def download():
        (tmp_path / "got.nrrd").write_bytes(client.get("/datastore/label", params={"label": "a"}).content)
        return Mask.of(array(tmp_path / "got.nrrd") > 0), client.ctlabel.prelabels.basis(PIPELINES["lung_nodule"], "a")

    site.studies.volume("a")
    older, seen = site.index.path.read_bytes(), []
    for mask in (STROKE, OTHER_STROKE):
        site.index.path.write_bytes(older)
        viewer("ann").open().paint("right_lung", mask).submit()
        assert site.labels.last_revision() == 1
        seen.append(download())
        assert Mask.of(array(get_result(client, "saved", "a", tmp_path)) > 0) == mask
    assert ([mask for mask, _ in seen], seen[0][1] != seen[1][1]) == ([STROKE, OTHER_STROKE], True)


def test_ohif_draws_a_body_contour_under_the_organs(client, outlined):
    grid = small_scan().grid
    view = {"tab": "1", "series": "a", "size": grid.size_ijk, "spacing": grid.spacing_mm, "origin": grid.origin_lps_mm}
    view["direction"] = grid.direction
    structures = client.post("/viewer/open", json=view).json()["structures"]
    assert (structures[0]["name"], structures[-1]["name"]) == ("Body", "tumour")
    assert structures[0]["colour"] != structures[-1]["colour"]
    files, view["annotator"] = {"content": ("content.json", json.dumps({"segments": {"heart": []}}))}, "ann"
    reply = client.post("/viewer/submit", data={"view": json.dumps(view)}, files=files).json()
    assert (reply["recorded"], len(reply["details"]), "not_current" in reply) == ({"heart": "withdrawn"}, 1, False)


def test_an_unnamed_persons_label_does_not_go_to_the_scan_that_another_opened_under_the_same_id(site, viewer):
    first = viewer().open().paint("heart", STROKE)
    (site.folder / "b.nii.gz").replace(site.folder / "a.nii.gz")
    viewer().open()
    assert ("could be for either" in first.send().text, site.labels.history()) == (True, [])
