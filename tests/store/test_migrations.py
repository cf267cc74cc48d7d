"""A site that ctlabel 0.1.0 wrote opens whole. format_1/write_site.py says what is in it."""

import json
import signal
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import pytest

import ctlabel
from ctlabel.engine.registry import PIPELINES
from ctlabel.engine.training import carry_out, run_to_do
from ctlabel.grading.cohort import cohort_of
from ctlabel.imaging.mask import EMPTY, visible_parts
from ctlabel.learning.splits import stored_roles
from ctlabel.learning.versions import Versions
from ctlabel.metrics.overlap import dice
from ctlabel.store.site import Site
from tests.support.scans import array
from tests.support.servers import in_process

TWIN_HEART, TWIN_ACCEPTED_LIVER = 18, 19
# Kills its process at the nth statement of the upgrade; with n = 0, prints how many there are.
KILLED = """
import os, signal, sqlite3, sys
from pathlib import Path
from ctlabel.store.index import Index
connect, statements = sqlite3.connect, []
def count(statement):
    statements.append(statement)
    if len(statements) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
def traced(*arguments, **more):
    connection = connect(*arguments, **more)
    connection.execute("PRAGMA cache_size = 1")  # so that changed pages reach the file before the commit
    connection.set_trace_callback(count)
    return connection
sqlite3.connect = traced
Index(Path(sys.argv[1]))
print(statements.index("COMMIT") + 1)
"""


def unpack(folder):
    with zipfile.ZipFile(Path(__file__).with_name("format_1") / "site.zip") as archive:
        archive.extractall(folder)
    return folder


def assert_whole(folder):
    before, site = json.loads((folder / "read-back.json").read_bytes()), Site(folder / "studies")
    site.studies.refresh()
    history = site.labels.history()
    for old, new in zip(before["history"], history, strict=True):
        changed = {key for key, value in old.items() if getattr(new, key) != value} - {"study"}
        assert changed == {TWIN_HEART: {"conflict"}, TWIN_ACCEPTED_LIVER: {"in_force"}}.get(new.id, set())
        assert site.labels.mask(new).count == old["voxels"]
    expected = before["current"]
    expected["left"], expected["right"] = expected["right"], expected["left"]
    expected["twin-1"] = expected["twin-2"] = {"heart": TWIN_HEART, "liver": expected["twin-1"]["liver"]}
    found = site.labels.all_current(copies=True)
    assert {study: {name: r.id for name, r in labels.items()} for study, labels in found.items()} == expected
    assert {study: lab.values.meld for study, lab in site.labs.matched(site.patients()).items()} == before["meld"]
    assert stored_roles(site, "lung", {study: study for study in before["roles"]}) == before["roles"]
    for old, new in zip(before["versions"], Versions(site).all("lung"), strict=True):
        assert asdict(new) == {**old, "checksum": new.checksum or "a checksum"}
    return site


def test_the_site_opens_whole_serves_its_model_and_retrains(tmp_path, ctlabel_command):
    site = assert_whole(unpack(tmp_path))
    assert [r.source for r in site.labels.history("b") if r.structure == "heart"] == ["import"] * 3
    assert [(member.study, member.grade) for member in cohort_of(site)[0]] == [("a", 2), ("b", 2)]
    result = ctlabel.predict("lung", site.folder / "chest-0.nii.gz", studies=site.folder)
    assert result.version == "site-2"
    # Processors differ in their rounding, so a few voxels may.
    assert all(dice(array(result.image()) == n, array(tmp_path / "lungs.nii.gz") == n) > 0.995 for n in (1, 2))
    client = in_process(site.folder)
    assert client.get("/datastore/label?label=b&tag=boxes").json()["markups"][0]["size"] == [3, 4, 6]
    assert "reader-2 and reader-1 disagree on heart" in client.get("/report").text
    assert ctlabel_command("check", "--studies", site.folder)[0] == 0
    (site.folder / "a.nii.gz").unlink()  # its lung label is a block in noise
    site.studies.refresh()
    run = carry_out(site, run_to_do(site, PIPELINES["lung"], {"steps": 2}).id)
    assert (run.status, run.parent, run.messages[-1][:9]) == ("DONE", 2, "Version 3")


def test_a_viewer_that_was_open_across_the_upgrade_can_change_what_it_loaded_but_claims_no_absence(tmp_path):
    site = Site(unpack(tmp_path) / "studies")
    saved = {name: base.mask for name, base in site.saved("a").items()}
    segments = {**visible_parts(saved), "lung_nodule": EMPTY, "Old scar": saved["lung_nodule"] | saved["Old scar"]}
    entries = site.submit("a", site.studies.volume("a"), segments, client="127.0.0.1  reader-3", author="reader-3")
    assert {e.structure: e.revision.standing for e in entries if e.revision} == {"Old scar": "label"}


def test_the_old_index_is_kept_for_going_back(tmp_path):
    state = unpack(tmp_path) / "studies" / ".ctlabel"
    with closing(sqlite3.connect(state / "index.sqlite")) as old:
        before = list(old.iterdump())
    Site(state.parent)
    with closing(sqlite3.connect(state / "index-format-1.sqlite")) as kept:
        assert (list(kept.iterdump()), kept.execute("PRAGMA user_version").fetchone()) == (before, (1,))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGKILL")
def test_a_kill_at_any_point_of_the_upgrade_loses_nothing(tmp_path):
    def upgrade(folder, kill_at):
        command = [sys.executable, "-c", KILLED, unpack(folder) / "studies" / ".ctlabel", str(kill_at)]
        return subprocess.run(command, capture_output=True, text=True)

    commit = int(upgrade(tmp_path / "counted", 0).stdout)
    for kill_at in (*range(8, commit, commit // 8), commit, commit + 1):
        assert upgrade(tmp_path / str(kill_at), kill_at).returncode == -signal.SIGKILL
        assert_whole(tmp_path / str(kill_at))


def test_a_new_index_has_the_same_tables_as_an_upgraded_one(tmp_path, site):
    query = "SELECT sql FROM sqlite_master WHERE sql IS NOT NULL ORDER BY name"
    upgraded = Site(unpack(tmp_path / "old") / "studies")
    assert [row[0] for row in upgraded.index.rows(query)] == [row[0] for row in site.index.rows(query)]
