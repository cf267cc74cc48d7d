import os
import shutil
import stat
import threading
import zipfile

import pytest
import torch

import ctlabel
from ctlabel.engine.registry import PIPELINES
from ctlabel.errors import Damaged
from ctlabel.learning.versions import Versions, load_weights
from ctlabel.networks.weights import Weights
from ctlabel.store.backup import back_up
from ctlabel.store.checking import check_files
from ctlabel.store.restoring import restore
from ctlabel.store.site import Place, Site
from tests.support.scans import block, small_scan, write
from tests.support.servers import in_process
from tests.support.viewers import current

FIRST, SECOND = block((1, 9), (2, 12), (1, 8)), block((1, 9), (2, 12), (1, 9))


def label(site, mask, study="a"):
    return site.import_segments(study, {"heart": mask}, author="ann", source="test")[0].revision


def add_version(site, value):
    weights = Weights({"unet.w": torch.full((64,), float(value))}, {})
    return Versions(site).add("lung", weights, {"parent": Versions(site).served("lung"), "held_out": []}, promote=True)


def served_value(site):
    return Versions(site).weights(PIPELINES["lung"].learner, Versions(site).served("lung")).tensors["unet.w"][0]


@pytest.fixture
def run(site, ctlabel_command):
    return lambda *arguments: ctlabel_command(*arguments, "--studies", site.folder)


def test_a_site_comes_back_whole_on_another_machine(site, run, ctlabel_command, tmp_path):
    label(site, FIRST)
    label(site, SECOND, site.studies.add_upload(small_scan(7), "own"))
    add_version(site, 1)
    (site.folder / "patients.csv").write_text("study,patient\na,P1\n")
    label(Site(site.folder, site.state / "ohif"), SECOND, "b")
    assert run("backup", "-o", tmp_path / "backup.zip")[0] == 0
    write(small_scan(0), tmp_path / "new" / "renamed.nrrd")
    write(small_scan(1), tmp_path / "new" / "b.nii.gz")
    assert ctlabel_command("restore", tmp_path / "backup.zip", "--studies", tmp_path / "new")[0] == 0
    assert ctlabel_command("check", "--studies", tmp_path / "new")[0] == 0
    new = Site(tmp_path / "new")
    assert (current(new, "renamed"), current(new, "own")) == ({"heart": FIRST}, {"heart": SECOND})
    assert (served_value(new), (new.folder / "patients.csv").exists()) == (1, True)
    assert current(Site(new.folder, new.state / "ohif"), "b") == {"heart": SECOND}


def test_a_restore_beside_the_server_can_be_undone(site, run, viewer, tmp_path):
    label(site, FIRST)
    add_version(site, 1)
    run("backup", "-o", tmp_path / "backup.zip")
    ann = viewer("ann").open().run("saved").paint("heart", SECOND)
    ann.submit()
    add_version(site, 2)
    status, text = run("restore", tmp_path / "backup.zip")
    assert (status, "1 revision(s) that are not in the backup" in text) == (0, True)
    assert (viewer("bo").open().run("saved").segments["heart"], served_value(site)) == (FIRST, 1)
    assert add_version(site, 3).number == 3
    assert ann.submit()["recorded"] == {"heart": "edited"}
    assert site.labels.last_revision() == 3
    assert run("restore", text.split("ctlabel restore ")[1].split(" --studies")[0])[0] == 0
    assert ([revision.id for revision in site.labels.history()], served_value(site)) == ([1, 2], 2)
    assert run("check")[0] == 0


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"garbage" * 999)])
def test_a_lost_index_is_restored(site, run, tmp_path, damage):
    label(site, FIRST)
    run("backup", "-o", tmp_path / "backup.zip")
    damage(site.index.path)
    assert "restore it from a backup" in run("check")[1]
    assert run("restore", tmp_path / "backup.zip")[0] == 0
    assert current(Site(site.folder)) == {"heart": FIRST}


def test_check_names_each_damaged_file_and_a_backup_mends_them_without_losing_later_work(site, run, tmp_path):
    mask = site.state / "masks" / label(site, FIRST).mask
    add_version(site, 1)
    site.studies.add_upload(small_scan(7), "own")
    run("backup", "-o", tmp_path / "backup.zip")
    label(site, SECOND)
    damaged = [mask, site.state / "models/lung/1.safetensors", *site.state.glob("uploads/*")]
    for path in damaged:
        content = bytearray(path.read_bytes())
        content[-12] ^= 1
        path.write_bytes(content)
    status, text = run("check")
    assert (status, [str(path) in text for path in damaged]) == (1, [True] * 3)
    assert "may hold the only sound copy" in run("backup", "-o", tmp_path / "backup.zip")[1]
    assert "lacks the damaged files" in run("backup", "-o", tmp_path / "later.zip")[1]
    assert run("restore", tmp_path / "backup.zip", "--files-only")[0] == 0
    assert (run("check")[0], current(site)) == (0, {"heart": SECOND})


def test_weights_with_one_wrong_bit_are_not_served_and_stop_nothing_else(site):
    add_version(site, 1)
    path = site.state / "models/lung/1.safetensors"
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    load_weights.cache_clear()
    with pytest.raises(Damaged, match=r"1\.safetensors is missing or corrupt"):
        ctlabel.predict("lung", site.folder / "a.nii.gz", studies=site.folder)
    assert in_process(site.folder).get("/info/").status_code == 200
    assert Versions(site).roll_back(PIPELINES["lung"].learner) == 0


def test_a_backup_taken_during_submits_holds_every_file_that_it_names(site, tmp_path):
    stop, counts = threading.Event(), []

    def annotate():
        for number in range(10**6):
            label(site, block((number % 10, 11), (number // 10 % 14, 15), (number // 140 % 18, 19)))
            if stop.wait(0.005):
                return

    label(site, FIRST)
    annotator = threading.Thread(target=annotate)
    annotator.start()
    try:
        while len(set(counts)) < 4:
            counts.append(back_up(site, tmp_path / "backup.zip").revisions)
            shutil.rmtree(tmp_path / "copy", ignore_errors=True)
            restore(Place.of(site.folder, tmp_path / "copy"), tmp_path / "backup.zip")
            copy = Site(site.folder, tmp_path / "copy")
            assert (check_files(copy.index, copy.state).problems, len(copy.labels.history())) == ([], counts[-1])
    finally:
        stop.set()
        annotator.join()


def test_what_is_no_sound_backup_changes_nothing(site, run, tmp_path):
    label(site, FIRST)
    run("backup", "-o", tmp_path / "good.zip")
    label(site, SECOND)
    content = (tmp_path / "good.zip").read_bytes()
    (tmp_path / "cut.zip").write_bytes(content[:-40])
    (tmp_path / "flipped.zip").write_bytes(content[:300] + bytes(20) + content[320:])
    with zipfile.ZipFile(shutil.copy(tmp_path / "good.zip", tmp_path / "odd.zip"), "a") as archive:
        archive.writestr("masks/../../x", "")
    causes = {"cut": "cut short", "flipped": "is corrupt", "odd": "no ctlabel backup does", "none": "does not exist"}
    for name, cause in causes.items():
        status, text = run("restore", tmp_path / f"{name}.zip")
        assert (status, cause in text, current(site)) == (1, True, {"heart": SECOND})
    assert "not a ctlabel backup" in run("backup", "-o", site.folder / "a.nii.gz")[1]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no permission bits")
def test_a_new_state_folder_and_a_backup_are_closed_to_others_and_a_shared_folder_stays_shared(site, run, tmp_path):
    run("backup", "-o", tmp_path / "backup.zip")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (site.state, tmp_path / "backup.zip")] == [0o700, 0o600]
    site.state.chmod(0o2770)
    assert stat.S_IMODE(Site(site.folder).state.stat().st_mode) == 0o2770
