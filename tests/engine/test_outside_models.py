"""Any command as a model: serving it, its failures, learning from it, and giving the student away."""

import json
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import ctlabel
from ctlabel.errors import ToolFailed
from ctlabel.imaging.mask import Mask
from ctlabel.learning.runs import Runs
from ctlabel.metrics.overlap import dice
from ctlabel.pipelines.outside.pipeline import SCRIPTS
from ctlabel.pipelines.outside.process import run_program
from ctlabel.store.site import Site
from tests.learning.test_own_models import with_balls
from tests.support.scans import array, reoriented, small_scan, write
from tests.support.servers import get_result, in_process, wait_for

READ = "import sys, time, SimpleITK as sitk\nscan = sitk.ReadImage(sys.argv[1])\n"
THRESHOLDS = READ + "labels = (scan > 200) + 2 * (scan < -900) + 3 * ((scan > -100) & (scan < -60))\n"
TURNED = THRESHOLDS + "sitk.WriteImage(sitk.DICOMOrient(labels, 'SRA'), sys.argv[2])"
LOBES = "lung_upper_lobe_right,lung_lower_lobe_right,Odd Thing,lung_middle_lobe_right"


@pytest.fixture
def add(ctlabel_command, tmp_path):
    def add(folder, source, names=LOBES, *more):
        (tmp_path / "my tool.py").write_text(source)
        command = shlex.join([sys.executable, str(tmp_path / "my tool.py"), "{input}", "{output}"])
        status, said = ctlabel_command(
            "add-model", "theirs", "--command", command, "--names", names, "-s", folder, *more
        )
        assert status == 0, said
        return said

    return add


def test_a_command_serves_on_the_scans_grid_under_the_catalogs_names(site, add, tmp_path):
    client = in_process(site.folder)
    scan = write(reoriented(small_scan(4).image(), "PIL"), site.folder / "$(touch x); a.nii.gz")
    assert "right_lung, Odd Thing" in add(site.folder, TURNED + "\nassert 'touch' not in str(sys.argv)")
    assert client.get("/info/").json()["models"]["theirs"]["labels"] == ["right_lung", "Odd Thing"]
    hu, served = array(scan), array(get_result(client, "theirs", "$(touch x); a", tmp_path))
    assert np.array_equal(served, np.select([(hu > 200) | (hu < -900), (hu > -100) & (hu < -60)], [1, 2]))
    assert np.array_equal(array(ctlabel.predict("theirs", scan, studies=site.folder).image()), served)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import sys; print('no weights here'); sys.exit(3)", "failed with status 3. Its last words: no weights here"),
        ("import time; print('waiting'); time.sleep(600)", "not finished in 4 s. Its last words: waiting"),
        ("print('all done')", "wrote 0 label maps, where one is needed. Its last words: all done"),
        (THRESHOLDS + "sitk.WriteImage(labels[1:], sys.argv[2])", "not on the scan's grid"),
        (THRESHOLDS + "labels.SetOrigin((9, 9, 9)); sitk.WriteImage(labels, sys.argv[2])", "not on the scan's grid"),
        ("import sys; open(sys.argv[2], 'w').write('junk')", "theirs failed: its answer"),
    ],
)
def test_a_tools_fault_is_one_message_and_takes_nothing_down(site, add, source, message):
    add(site.folder, source, LOBES, "--timeout", 4 if "sleep" in source else 600)
    client = in_process(site.folder)
    reply = client.post("/infer/theirs?image=a")
    assert (reply.status_code, message in reply.json()["detail"]) == (424, True), reply.text
    assert client.post("/activelearning/random").status_code == 200


def test_a_long_run_shows_its_progress_and_can_be_stopped(site, add, tmp_path):
    record = tmp_path / "pid"
    add(
        site.folder,
        f"import os, time; open({str(record)!r}, 'w').write(str(os.getpid())); print('40%'); time.sleep(600)",
    )
    with in_process(site.folder) as client, ThreadPoolExecutor() as pool:
        running = pool.submit(client.post, "/infer/theirs?image=a")
        wait_for(lambda: "40%" in str(client.get("/info/").json()["running"]), 60, "its progress")
        assert client.delete("/infer/").json() == {"stopped": 1}
        assert "stopped" in running.result().json()["detail"]
    assert not psutil.pid_exists(int(record.read_text()))


def test_a_tool_gets_none_of_the_sites_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("CTLABEL_PACS_TOKEN", "secret")
    with pytest.raises(ToolFailed, match="KeyError"):
        run_program("it", [sys.executable, "-c", "import os; os.environ['CTLABEL_PACS_TOKEN']"], tmp_path, 60)


def test_totalsegmentators_usage_reports_are_off_before_it_runs(tmp_path, monkeypatch):
    package = tmp_path / "totalsegmentator"
    package.mkdir()
    (package / "config.py").write_text(
        "settings = {'send_usage_stats': True}\nsetup_totalseg, set_config_key = settings.copy, settings.__setitem__"
    )
    (package / "map_to_binary.py").write_text("class_map, commercial_models = {'total': {}}, {}")
    (package / "python_api.py").write_text(
        "from .config import settings\ndef totalsegmentator(*paths, **how): print(settings)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    command = [sys.executable, str(SCRIPTS / "run_totalsegmentator.py"), "{}", "in", "out"]
    assert "'send_usage_stats': False" in run_program("it", command, tmp_path, 120)


def test_a_student_copies_its_teacher_and_goes_to_another_site(tmp_path, add, ctlabel_command):
    folder, (unseen, truth) = tmp_path / "studies", with_balls(20)
    for seed in range(6):
        write(with_balls(seed)[0], folder / f"secret-{seed}.nrrd")
    calls = tmp_path / "calls"
    add(folder, READ + f"open({str(calls)!r}, 'a').write('x')\nsitk.WriteImage(scan > 140, sys.argv[2])", "ball")
    train = ("train", "ball", "--teacher", "theirs", "--workers", 1, "-s", folder, "--option")
    status, said = ctlabel_command(*train, "steps=60")
    site = Site(folder)
    assert (status, "A copy of its teacher" in Runs(site).latest("ball").messages[-1]) == (0, True), said
    assert site.labels.history() == []
    scan = write(unseen, tmp_path / "unseen.nrrd")
    drawn = ctlabel.predict("ball", scan, studies=folder)
    assert dice(array(drawn.image()) > 0, truth["Bright Ball"]) > 0.8
    assert "No person's label has judged it" in json.dumps(drawn.summary())
    assert ctlabel_command(*train, "steps=2")[0] == 0
    assert calls.read_text() == "x" * 6  # its answers were kept

    for seed in range(6):
        site.import_segments(
            f"secret-{seed}", {"ball": Mask.of(with_balls(seed)[1]["Bright Ball"])}, author="a", source="b"
        )
    status, table = ctlabel_command("evaluate", "ball", "theirs", "-s", folder)
    assert (status, "theirs" in table, "Seconds" in table) == (0, True, True), table

    served = array(ctlabel.predict("ball", scan, studies=folder).image())
    assert ctlabel_command("export-model", "ball", "-s", folder, "-o", tmp_path / "bundle")[0] == 0
    assert not any(b"secret" in file.read_bytes() for file in (tmp_path / "bundle").rglob("*") if file.is_file())
    other = tmp_path / "other"
    for seed in range(10, 15):
        write(with_balls(seed)[0], other / f"{seed}.nrrd")
    assert ctlabel_command("add-model", "ball", "--from", tmp_path / "bundle", "-s", other)[0] == 0
    assert np.array_equal(array(ctlabel.predict("ball", scan, studies=other).image()), served)
    for seed in range(10, 15):
        Site(other).import_segments(
            str(seed), {"ball": Mask.of(with_balls(seed)[1]["Bright Ball"])}, author="a", source="b"
        )
    assert ctlabel_command("train", "ball", "-s", other, "--option", "steps=2")[0] == 0
    assert Runs(Site(other)).latest("ball").parent == 1
