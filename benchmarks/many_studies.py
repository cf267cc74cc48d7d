"""Start-up, /info, next-sample and the report at 1,000 and 10,000 small studies, a third of them labelled."""

import os
import statistics
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import requests

from benchmarks.timing import seconds_of
from ctlabel.store.labels import append
from ctlabel.store.site import Site
from tests.support.scans import block, small_scan, write
from tests.support.servers import Server, Slicer


def fill(site: Site) -> None:
    """One real label, copied by SQL, and made-up appraisals: only the time to go through them is measured."""
    first, *others = site.studies.all()
    site.import_segments(
        first.id,
        {"right_lung": block((1, 9), (2, 9), (1, 8)), "left_lung": block((1, 9), (2, 9), (9, 18))},
        author="a",
        source="a",
    )
    rng, labels = np.random.default_rng(0), site.labels.current(first.id).values()
    with site.index.transaction() as connection:
        for study in others[::3]:
            connection.execute("UPDATE studies SET fingerprint = id, grid = '{}' WHERE id = ?", (study.id,))
            for label in labels:
                append(connection, replace(label, study=study.id, fingerprint=study.id))
        rows = [(s.id, s.stamp, rng.random(), str(rng.random(9).tolist())) for s in others[:600]]
        connection.executemany("INSERT INTO appraisals VALUES ('lung', ?, ?, 0, ?, ?)", rows)


def measure(count: int, folder: Path) -> None:
    scan = write(small_scan(), folder / "studies" / "0.nrrd")
    other = write(small_scan(1), folder / "other.nrrd")  # copies of the labelled scan would all have its label
    for number in range(1, count):
        os.link(other, scan.with_name(f"{number}.nrrd"))
    site = Site(scan.parent)
    print(f"{count} studies\n  first listing: {seconds_of(site.studies.refresh):.2f} s")
    fill(site)
    server = Server(site.folder, folder / "log", retrain_after=0)
    print(f"  start-up: {seconds_of(server.start):.1f} s")
    try:
        client = Slicer(server.url, folder).client
        calls = {"/info": client.info, **{n: partial(client.next_sample, n, {}) for n in ("random", "active_lung")}}
        for name, call in {**calls, "/report": lambda: requests.get(f"{server.url}/report").raise_for_status()}.items():
            print(f"  {name}: median {1000 * statistics.median(seconds_of(call) for _ in range(9)):.0f} ms")
    finally:
        server.kill()


if __name__ == "__main__":
    for studies in (1000, 10_000):
        with tempfile.TemporaryDirectory() as scratch:
            measure(studies, Path(scratch))
