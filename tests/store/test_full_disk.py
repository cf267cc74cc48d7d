"""Every writer on a disk that takes only so many bytes of a file. A cut file is neither kept nor acknowledged."""

import errno
import io
import tempfile
from contextlib import contextmanager

import numpy as np
import pytest
import torch

from ctlabel.errors import NotWritten
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.writing import OUTPUT_EXTENSIONS, write_image
from ctlabel.networks.stored_examples import stored_examples
from ctlabel.networks.weights import Weights
from ctlabel.store import labels
from tests.support.scans import SHAPE, block, small_scan, write
from tests.support.servers import put_label
from tests.support.viewers import current

resource = pytest.importorskip("resource")
HEART = block((1, 9), (2, 12), (1, 8))


@contextmanager
def room_for(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("extension", OUTPUT_EXTENSIONS)
def test_an_image_that_is_cut_anywhere_leaves_the_earlier_file(tmp_path, extension):
    write_image(small_scan(1).image(), tmp_path / "whole" / f"scan{extension}")
    size = max(map(len, files_in(tmp_path / "whole").values()))
    path = tmp_path / "out" / f"scan{extension}"
    write_image(small_scan(0).image(), path)
    before = files_in(path.parent)
    for room in (0, 100, 400, size // 2, size - 5, size - 1):
        with pytest.raises(NotWritten), room_for(room):
            write_image(small_scan(1).image(), path)
        assert files_in(path.parent) == before
    write_image(small_scan(1).image(), path)
    assert read_volume(path).fingerprint == small_scan(1).fingerprint


@pytest.mark.parametrize(
    "save",
    [
        lambda folder: Weights({"a": torch.ones(99)}, {}).save(folder / "1.safetensors"),
        lambda folder: stored_examples(folder / "examples", lambda: [{"a": np.ones(99)}]),
    ],
)
def test_weights_and_examples_are_whole_or_absent(tmp_path, save):
    with pytest.raises(NotWritten), room_for(200):
        save(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_a_submit_is_acknowledged_whole_or_not_stored_at_all(site, client, tmp_path):
    noise = np.random.default_rng(0).random(SHAPE) > 0.5
    label, statuses = write(small_scan().grid.image(noise), tmp_path / "label.nii.gz"), []
    site.studies.volume("a")
    for room in (0, 300, 700, 5_000, 40_000, 100_000, 10**7):
        with room_for(room):
            statuses.append(put_label(client, "a", label, ["heart"]).status_code)
        assert len(site.labels.history()) == statuses.count(200)
    assert statuses == [507] * 6 + [200]
    assert np.array_equal(current(site)["heart"].full(SHAPE), noise)
    assert site.studies.count() == 2


def test_a_mask_that_is_cut_as_it_is_closed_is_not_acknowledged(site):
    volume = site.studies.volume("a")
    with pytest.raises(NotWritten), room_for(0):
        site.submit("a", volume, {"heart": HEART}, client="ann", author="ann")
    assert (site.labels.history(), files_in(site.state / "masks")) == ([], {})


def test_a_submit_that_fails_at_its_last_step_is_not_stored(site, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(site.openings, "note_submit", fail)
    with pytest.raises(OSError, match="full"):
        site.submit("a", site.studies.volume("a"), {"heart": HEART}, client="ann", author="ann")
    assert labels.Labels(site.index, site.state).history() == []


def test_no_room_to_receive_a_large_request_is_not_the_requests_fault(client):
    tempfile.gettempdir()
    with room_for(1000):
        reply = client.put("/datastore/label?image=a", files={"label": ("label.nrrd", io.BytesIO(bytes(3_000_000)))})
    assert (reply.status_code, "disk is full" in reply.text) == (507, True)


def test_a_full_disk_neither_condemns_a_scan_nor_caches_a_cut_download(site, client, tmp_path):
    write(small_scan(3), site.folder / "c.mhd")
    site.studies.refresh()
    site.studies.volume("c")
    with room_for(200):
        assert client.get("/datastore/image?image=c").status_code == 507
        assert client.post("/infer/lung?image=b").status_code == 507
    (tmp_path / "got.nrrd").write_bytes(client.get("/datastore/image?image=c").content)
    assert (read_volume(tmp_path / "got.nrrd").fingerprint, site.studies.count()) == (small_scan(3).fingerprint, 3)


def test_an_export_or_a_result_that_does_not_fit_fails_and_leaves_no_cut_file(site, tmp_path, ctlabel_command):
    site.import_segments("a", {"heart": HEART}, author="ann", source="test")
    commands = (
        ("export", tmp_path / "out"),
        ("predict", "saved", site.folder / "a.nii.gz", "-o", tmp_path / "out/a.nii"),
    )
    for command in commands:
        with room_for(3000):
            status, text = ctlabel_command(*command, "--studies", site.folder)
        assert (status, "cannot be written" in text, files_in(tmp_path / "out")) == (1, True, {})
