"""Start-up, /info and next-sample with 2,000 small studies, half of them appraised."""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.speed import seconds_of
from ctlabel.learning.appraisals import Appraisals
from ctlabel.pipelines.common.pipeline import Appraisal
from ctlabel.store.site import Site
from tests.support.scans import small_scan, write
from tests.support.servers import Server, Slicer

STUDIES = 2000


def main(folder: Path) -> None:
    for number in range(STUDIES):
        write(small_scan(number), folder / "studies" / f"{number}.nrrd")
    site, rng = Site(folder / "studies"), np.random.default_rng(0)
    print(f"First listing: {seconds_of(site.studies.refresh):.2f} s")
    for study in site.studies.all()[::2]:  # made-up opinions: only the time to choose among them is measured
        Appraisals(site, "lung").put(study, 0, Appraisal(rng.random(), rng.random(9).tolist()))
    with Server(site.folder, folder / "log") as server:
        client = Slicer(server.url, folder).client
        calls = {
            "/info": client.info,
            **{name: partial(client.next_sample, name, {}) for name in ("random", "active_lung")},
        }
        for name, call in calls.items():
            print(f"{name}: median {1000 * statistics.median(seconds_of(call) for _ in range(15)):.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
