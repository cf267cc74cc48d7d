"""Training examples from a labelled chest: as it is, and with disease inserted."""

import numpy as np

from ctlabel.imaging.resampling import resample
from ctlabel.pipelines.common.pipeline import Example
from ctlabel.pipelines.lung.classical import Thresholded, threshold_on_grid
from ctlabel.pipelines.lung.fitting import example_of
from ctlabel.pipelines.lung.slices import stack_of
from ctlabel.synthetic.lung_disease import DiseasedChest


def labelled_example(thresholded: Thresholded, lungs: np.ndarray, known: np.ndarray, pixels: int) -> Example:
    """`lungs` (1 right, 2 left) and `known` are on the working grid."""
    stack = stack_of(thresholded, pixels)
    right, left, certain = (
        resample(mask.view(np.uint8), thresholded.grid, stack.grid, outside=outside)
        for mask, outside in ((lungs == 1, 0), (lungs == 2, 0), (known, 1))
    )
    return example_of(stack, np.stack([right, left]), certain > 0.99)


def diseased_example(
    thresholded: Thresholded, lungs: np.ndarray, known: np.ndarray, pixels: int, rng: np.random.Generator
) -> Example:
    """Disease goes only where label and thresholding agree, so that a site's own conventions stay as drawn."""
    agreed = np.where(lungs == thresholded.lungs, lungs, 0)
    chest = DiseasedChest.healthy(thresholded.grid, thresholded.hu, agreed)
    chest.insert_some(rng)
    truth = np.where(agreed > 0, chest.lungs, lungs)
    return labelled_example(threshold_on_grid(chest.hu, chest.grid, "the diseased copy"), truth, known, pixels)
