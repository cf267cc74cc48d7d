"""Grading on synthetic cohorts, with and without a signal; and MSDNP's speed."""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from skimage.filters import gabor

from benchmarks.timing import seconds_of
from ctlabel.engine.registry import PIPELINES
from ctlabel.engine.training import carry_out, run_to_do
from ctlabel.grading.evaluation import evaluate_grade
from ctlabel.metrics.grades import GradeScores
from ctlabel.networks.stored_examples import StoredExample
from ctlabel.pipelines.liver import msdnp
from ctlabel.pipelines.liver.comparison import scores_with_folds_by_region
from ctlabel.pipelines.liver.grading import textures
from ctlabel.store.lab_table import read_labs
from ctlabel.store.site import Site
from tests.support.liver_cohort import write_cohort


def cohort(folder: Path, *, signal: bool) -> None:
    table, site = write_cohort(folder, 40, signal=signal), Site(folder)
    site.studies.refresh()
    site.labs.add(read_labs(table)[0])
    print(f"Signal: {signal}.", carry_out(site, run_to_do(site, PIPELINES["liver_grade"], {}).id).messages[-1])
    for row in evaluate_grade(site, {}).rows():
        print("  ", *row)
    if not signal:
        examples = [StoredExample(path) for path in sorted(site.state.glob("cache/regions/*/*"))]
        grades = np.arange(len(examples)) % 2  # as unrelated to texture as the cohort's own
        histograms = [textures(example, {"scales": 5, "blocks": 1}) for example in examples]
        print("  Folds by region:", GradeScores.of(*scores_with_folds_by_region(histograms, grades)))


def speed() -> None:
    region, pixel_mm = np.random.default_rng(0).normal(60, 12, (38, 38)), 0.75

    def looped() -> None:
        for scale, turn in np.ndindex(msdnp.SCALES, msdnp.ORIENTATIONS):
            np.hypot(
                *gabor(region, pixel_mm / msdnp.SHORTEST_WAVE_MM / 2 ** (scale / 2), np.pi * turn / msdnp.ORIENTATIONS)
            )

    own, peer = (
        statistics.median(seconds_of(work) for _ in range(9))
        for work in (partial(msdnp.msdnp, region, pixel_mm), looped)
    )
    print(f"A region: {1000 * own:.1f} ms; scikit-image {1000 * peer:.0f} ms, {peer / own:.0f} times as long")


if __name__ == "__main__":
    speed()
    for has_signal in (True, False):
        with tempfile.TemporaryDirectory() as scratch:
            cohort(Path(scratch), signal=has_signal)
