"""Synthetic angiograms whose lungs are real: blocks from the public chest scans."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import ndimage

from ctlabel.imaging.resampling import resample, straight_grid
from ctlabel.networks.stored_examples import stored_examples
from ctlabel.pipelines.lung.classical import threshold
from ctlabel.synthetic.cta import Cta, synthetic_cta
from public_data.scans import chest_scan
from recipes.folders import WORK
from recipes.lung import HELD_OUT, TRAINING

BLOCK_MM = np.array([80, 70, 45])
FIRST_TEST_SEED = 1000


@cache
def lung_block(patient: str) -> np.ndarray:
    """At 1 mm, from where a box holds the most lung."""

    def make() -> list[dict[str, np.ndarray]]:
        volume = chest_scan(patient)
        lungs = threshold(volume)
        share = ndimage.uniform_filter(np.float32(lungs.lungs > 0), (BLOCK_MM / lungs.grid.spacing_kji).astype(int))
        centre = lungs.grid.to_lps(np.unravel_index(share.argmax(), share.shape)[::-1])
        box = volume.grid.box_around([centre - BLOCK_MM[::-1] / 2, centre + BLOCK_MM[::-1] / 2])
        return [{"hu": resample(volume.hu, volume.grid, straight_grid(volume.grid.cropped(box), 1.0), outside=-850)}]

    return np.array(stored_examples(WORK / "lung-blocks" / patient, make)[0]["hu"])


def cta(seed: int, spacing_mm: Sequence[float] = (0.7, 0.7, 0.7)) -> Cta:
    """Test seeds take their lungs from other patients than training seeds."""
    patients = HELD_OUT if seed >= FIRST_TEST_SEED else TRAINING
    return synthetic_cta(seed, spacing_mm=spacing_mm, lung_hu=lung_block(patients[seed % len(patients)]))
