"""Bounding the server's memory, and dropping requests that nobody waits for."""

import socket
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import requests
import SimpleITK as sitk
import uvicorn

from ctlabel import memory
from ctlabel.errors import TooLarge
from ctlabel.imaging import image_files, label_files
from ctlabel.imaging.label_files import read_segments
from ctlabel.store.folder_source import FolderSource
from tests.support.scans import SHAPE, block, small_scan, write
from tests.support.servers import wait_for

HEART = block((1, 9), (2, 12), (1, 8))


def test_large_claims_take_turns_and_a_small_one_passes_beside_them():
    inside, release = [], threading.Event()

    def work(voxels):
        with memory.turn():
            memory.claim(voxels)
            inside.append(voxels)
            release.wait(60)

    with ThreadPoolExecutor(4) as pool:
        for voxels in (memory.CAPACITY_VOXELS * 2,) * 3 + (1000,):
            pool.submit(work, voxels)
        wait_for(lambda: len(inside) >= 2 and 1000 in inside, 60, "two claims")
        release.wait(0.3)
        admitted = sorted(inside)
        release.set()
    assert (admitted, len(inside)) == ([1000, memory.CAPACITY_VOXELS * 2], 4)


def test_simultaneous_opens_of_one_scan_read_it_once(client, monkeypatch):
    reads, read = [], FolderSource.read
    monkeypatch.setattr(
        FolderSource, "read", lambda *both: (reads.append(1), threading.Event().wait(0.5), read(*both))[2]
    )
    with client, ThreadPoolExecutor(8) as pool:
        asked = ({"study": "a", "client_id": f"reader {number}"} for number in range(8))
        replies = pool.map(lambda params: client.post("/activelearning/resume", json=params).json()["id"], asked)
        assert (list(replies), reads) == (["a"] * 8, [1])


def subdivided(parts):
    image = sitk.Expand(small_scan().grid.image(HEART.full(SHAPE)), [parts] * 3, sitk.sitkNearestNeighbor)
    return sitk.Cast(image, sitk.sitkFloat64)


def test_a_float_label_on_a_subdivided_grid_is_never_held_as_floats(tmp_path, monkeypatch):
    monkeypatch.setattr(image_files, "_SLAB_VALUES", 10_000)
    path = write(subdivided(8), tmp_path / "label.nii.gz")
    tracemalloc.start()
    segments, (_, peak) = read_segments(path, small_scan().grid, {1: "heart"}, "label"), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert segments == {"heart": HEART}
    assert peak < 2 * 8**3 * np.prod(SHAPE)


def test_such_a_label_in_a_format_that_is_decoded_whole_is_refused_from_its_header(tmp_path, monkeypatch):
    path = write(subdivided(2), tmp_path / "label.nrrd")
    assert read_segments(path, small_scan().grid, {1: "heart"}, "label") == {"heart": HEART}
    monkeypatch.setattr(label_files, "MAX_DECODED_BYTES", 100_000)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(TooLarge, match="Save it on the scan's own grid"):
        read_segments(path, small_scan().grid, {1: "heart"}, "label")


@contextmanager
def on_loopback(api):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(api, log_level="error"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_for(lambda: server.started, 60, "the server")
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", server
        finally:
            server.should_exit = True
            thread.join()


def test_a_search_whose_client_has_left_is_not_run_or_recorded_as_shown(site, client, viewer):
    engine, started, release = client.ctlabel.engine, [], threading.Event()
    run, ann = engine.run, viewer("ann").open()
    engine.run = lambda *arguments, **more: (started.append(1), release.wait(60), run(*arguments, **more))[2]
    with on_loopback(client.app) as (url, server):
        for _ in range(3):  # the first is being worked on when its client leaves, and the others are waiting
            with pytest.raises(requests.Timeout):
                requests.post(f"{url}/infer/lung_nodule?image=a", {"params": '{"client_id": "ann"}'}, timeout=1)
        wait_for(lambda: started and not server.server_state.connections, 60, "the clients to be gone")
        release.set()
    assert (started, ann.paint("heart", HEART).submit()["recorded"]) == ([1], {"heart": "edited"})
