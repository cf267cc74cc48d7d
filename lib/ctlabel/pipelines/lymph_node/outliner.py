"""The 3D U-Net that outlines nodes. It sees more around a node than the three views do, and so tells it from a vein.

It also draws the oesophagus and the blood pool. Nothing uses those results, but they teach it what is no node.
"""

from collections.abc import Sequence

import numpy as np

from ctlabel.imaging.grid import Grid, bounding_box
from ctlabel.imaging.hounsfield import AIR_HU
from ctlabel.imaging.resampling import resample, straight_grid
from ctlabel.networks.examples import stage_example
from ctlabel.networks.fitting import fit_stage
from ctlabel.networks.inference import probabilities_of
from ctlabel.networks.plan import Stage
from ctlabel.networks.stored_examples import Example
from ctlabel.networks.training import Budget
from ctlabel.networks.unet import WINDOWS_HU, FoldedUNet
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.lymph_node.region import AORTA, ESOPHAGUS, HEART
from ctlabel.pipelines.lymph_node.search import Search

STAGE = Stage("outliner", 1.5, 3, WINDOWS_HU)
PATCH = (32, 64, 64)
CONTEXT_MM = 12


def node_probabilities(search: Search, weights: Weights) -> np.ndarray:
    """Return each voxel's probability of being node, on the search's own grid."""
    hu, grid = _at_own_spacing(search)
    return resample(probabilities_of(hu, weights, STAGE, rows=[0])[0], grid, search.grid)


def outliner_example(search: Search, nodes: np.ndarray, unknown: np.ndarray) -> Example:
    """Outside `nodes`, the voxels of `unknown` count neither way."""
    hu, grid = _at_own_spacing(search)
    masks = (nodes, search.organs == ESOPHAGUS, np.isin(search.organs, (HEART, AORTA)), unknown)
    *layers, unsure = (resample(mask.view(np.uint8), search.grid, grid) for mask in masks)
    layers[0][(unsure > 0.3) & (layers[0] < 0.5)] = np.nan
    return stage_example(hu, np.stack(layers), STAGE)


def fit_outliner(
    examples: Sequence[Example], budget: Budget, *, start: Weights | None = None, features: Weights | None = None
) -> FoldedUNet:
    return fit_stage(STAGE, examples, PATCH, budget, start=start, features=features)


def _at_own_spacing(search: Search) -> tuple[np.ndarray, Grid]:
    box = bounding_box(search.region, CONTEXT_MM)
    grid = straight_grid(search.grid.cropped(box) if box else search.grid, STAGE.spacing_mm)
    return resample(search.hu, search.grid, grid, outside=AIR_HU), grid
