"""A labelled scan as the arrays that a segmentation network is trained on.

`hu` is [z, y, x]. `target` is [structure, z, y, x]: the share of each voxel that the structure fills, from 0 to `FULL`,
or `UNKNOWN`. `sites` are voxels to centre patches on.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage

from ctlabel.errors import Refusal
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.resampling import resample
from ctlabel.imaging.volume import Volume
from ctlabel.networks.corrections import emphasis_of
from ctlabel.networks.inference import body_at_coarse_spacing, probabilities_of, region_around
from ctlabel.networks.plan import Plan, Stage
from ctlabel.networks.stored_examples import Example
from ctlabel.networks.truth import Truth
from ctlabel.networks.weights import Weights

FULL, UNKNOWN = 200, 255
SITES_A_STRUCTURE = 200


def examples_of(volume: Volume, truth: Mapping[str, Truth], plan: Plan, start: Weights | None = None) -> list[Example]:
    """Make an example for each stage of the plan.

    `start` is the version that is being corrected. Patches are drawn more often where it differs from a label.
    """
    hu, grid = body_at_coarse_spacing(volume)
    shares = shares_on(volume, truth, plan.structures, grid)
    labelled = np.nan_to_num(shares).max(axis=0) > 0
    if not labelled.any() and any(label.mask.any() for label in truth.values()):
        raise Refusal(f"its label of {', '.join(truth)} lies outside the body.")
    if plan.locator is None:
        return [stage_example(hu, shares, plan.outliner, start)]
    # A thin structure fills little of any coarse voxel, so the locator learns its surroundings.
    near = ndimage.maximum_filter(np.nan_to_num(shares) > 0.02, (1, 3, 3, 3))
    examples = [stage_example(hu, np.where(near, np.float32(1), shares * 0), plan.locator, start)]
    if labelled.any():
        hu, grid = region_around(volume, labelled, grid, plan.spacing_mm)
        examples.append(stage_example(hu, shares_on(volume, truth, plan.structures, grid), plan.outliner, start))
    return examples


def shares_on(volume: Volume, truth: Mapping[str, Truth], structures: Sequence[str], grid: Grid) -> np.ndarray:
    """Return [structure, z, y, x] from 0 to 1, and NaN where nothing is known."""
    shares = np.full((len(structures), *grid.shape), np.nan, np.float32)
    for share, name in zip(shares, structures, strict=True):
        if (label := truth.get(name)) is None:
            continue
        if label.slices:
            mask, known = _thickened(label, volume.grid.spacing_mm[2], grid.spacing_mm[2])
            coverage = resample(known.view(np.uint8), volume.grid, grid)
            np.divide(resample(mask.view(np.uint8), volume.grid, grid), coverage, out=share, where=coverage > 0.5)
        else:
            share[:] = resample(label.mask.view(np.uint8), volume.grid, grid)
            share[(share == 0) & (not label.complete)] = np.nan
    return shares


def _thickened(label: Truth, slice_mm: float, spacing_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a label of some slices, with each standing for its neighbours too, and where it is then known.

    One slice is too thin to survive the resampling and the warping of a patch.
    """
    slices, heights = np.array(label.slices), np.arange(len(label.mask))
    nearest = slices[np.abs(heights[:, None] - slices).argmin(axis=1)]
    is_known = np.abs(heights - nearest) * slice_mm <= 1.5 * spacing_mm
    known = np.broadcast_to(is_known[:, None, None], label.mask.shape)
    return label.mask[nearest] & known, known


def stage_example(hu: np.ndarray, shares: np.ndarray, stage: Stage, start: Weights | None = None) -> Example:
    """Make the example for one network, from `shares` as `shares_on` gives them."""
    rng, sites = np.random.default_rng(0), [np.zeros((0, 3), int)]
    drawn = probabilities_of(hu, start, stage) if start else None
    for number, share in enumerate(shares):
        inside, outside = share > 0.5, share <= 0.5
        sites.append(_drawn_from(inside if inside.any() else share > 0, rng))
        if drawn is not None:
            sites.append(_drawn_from(emphasis_of(inside & (drawn[number] < 0.5), outside & (drawn[number] > 0.5)), rng))
    return {
        "hu": hu.round().astype(np.int16),
        "target": np.where(np.isnan(shares), UNKNOWN, np.rint(shares.clip(0, 1) * FULL)).astype(np.uint8),
        "has_background": np.array([(share == 0).any() for share in shares]),
        "sites": np.concatenate(sites),
        stage.part: np.ones(1, bool),
    }


def _drawn_from(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    voxels = np.argwhere(weights)
    values = weights[tuple(voxels.T)].astype(float)
    return rng.choice(voxels, SITES_A_STRUCTURE, p=values / values.sum()) if len(voxels) else voxels
