"""Running a segmentation network over a scan, and bringing its result back to the scan's grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ctlabel.errors import Refusal
from ctlabel.imaging.grid import Grid, bounding_box
from ctlabel.imaging.hounsfield import AIR_HU
from ctlabel.imaging.mask import EMPTY, Mask, union
from ctlabel.imaging.morphology import components
from ctlabel.imaging.resampling import resample, straight_grid
from ctlabel.imaging.volume import Volume
from ctlabel.networks.plan import COARSE_MM, Plan, Stage
from ctlabel.networks.runtime import infer
from ctlabel.networks.tiles import back_to_scan, in_tiles
from ctlabel.networks.unet import BLOCK, unfold
from ctlabel.networks.weights import Weights
from ctlabel.parallel import side_by_side

MAX_VOXELS = 80_000_000
CONTEXT_MM = 30  # what the outliner sees around the place that the locator found
LOCATED = 0.3
SLAB, OVERLAP = 160, 32


@dataclass(frozen=True)
class Prediction:
    """`probabilities` is [structure, z, y, x], on the same `grid` as `hu`."""

    probabilities: np.ndarray
    hu: np.ndarray
    grid: Grid


def predict(volume: Volume, weights: Weights) -> Prediction:
    """Run the outliner on the whole body, or, if the plan has a locator, around what that finds."""
    plan, (hu, grid) = Plan.of(weights.settings), body_at_coarse_spacing(volume)
    if plan.locator is None:
        parts = [plan.kept.get(name, plan.outliner.part) for name in plan.structures]
        probabilities = np.empty((len(parts), *hu.shape), np.float32)

        def draw(part: str) -> None:
            rows = [row for row, own in enumerate(parts) if own == part]
            probabilities[rows] = probabilities_of(hu, weights, replace(plan.outliner, part=part), rows=rows)

        side_by_side(draw, set(parts))
        return Prediction(probabilities, hu, grid)
    located = probabilities_of(hu, weights, plan.locator)
    found = located.max(axis=0) > LOCATED
    if not found.any():
        return Prediction(located, hu, grid)
    hu, fine = region_around(volume, found, grid, plan.spacing_mm)
    near = resample(ndimage.maximum_filter(found, 5).view(np.uint8), grid, fine, above=0)
    return Prediction(probabilities_of(hu, weights, plan.outliner, within=near), hu, fine)


def body_at_coarse_spacing(volume: Volume) -> tuple[np.ndarray, Grid]:
    grid = straight_grid(volume.grid, COARSE_MM)
    if np.prod(grid.size_ijk, dtype=float) > MAX_VOXELS:
        raise Refusal(f"{volume.name} spans far more than a body; check the voxel spacing in its header.")
    hu = resample(volume.hu, volume.grid, grid, outside=AIR_HU)
    box = bounding_box(hu > -400, (0, 4, 4))
    return (hu[box], grid.cropped(box)) if box else (hu, grid)


def region_around(volume: Volume, mask: np.ndarray, grid: Grid, spacing_mm: float) -> tuple[np.ndarray, Grid]:
    """Resample the part of the scan around a mask, which is on `grid` and is not empty."""
    region = grid.cropped(bounding_box(mask, CONTEXT_MM / grid.spacing_kji) or EMPTY.box)
    largest = np.cbrt(np.prod(region.size_ijk) * region.voxel_ml * 1000 / MAX_VOXELS)
    fine = straight_grid(region, max(spacing_mm, largest))
    return resample(volume.hu, volume.grid, fine, outside=AIR_HU), fine


def probabilities_of(
    hu: np.ndarray, weights: Weights, stage: Stage, within: np.ndarray | None = None, rows: Sequence[int] = ()
) -> np.ndarray:
    """Run one stage's network. The result is [structure, z, y, x], and 0 outside `within`. `rows` picks structures."""
    network, rows = weights.network(stage.part, stage.network), rows or range(stage.structures)
    tile = (SLAB, *hu.shape[1:]) if within is None else (SLAB,) * 3  # at the coarse spacing a whole slice fits

    def run(padded: np.ndarray) -> np.ndarray:
        folded = infer(network, padded[None, None]).split(BLOCK, dim=1)
        return np.stack([unfold(folded[row])[0, 0].sigmoid().numpy() for row in rows])

    return in_tiles(hu, run, len(rows), tile, OVERLAP, within)


def drop_small_pieces(probability: np.ndarray, grid: Grid, min_ml: float, min_share: float) -> np.ndarray:
    """Set the probability of small pieces to 0, in place, and return the mask that remains."""
    parts, sizes = components(probability > 0.5)
    kept = (sizes >= max(min_ml / grid.voxel_ml, min_share * sizes.max(), 1))[parts]
    probability[(parts > 0) & ~kept] = 0
    return kept


def on_scan_grid(prediction: Prediction, plan: Plan, volume: Volume) -> dict[str, Mask]:
    """Return each structure where its probability is over a half. Without `overlaps`, an earlier one keeps a voxel."""
    masks: list[Mask] = []
    for probability in prediction.probabilities:
        mask = _above_half(probability, prediction.grid, plan, volume)
        masks.append(mask if plan.overlaps else _without(mask, masks))
    return dict(zip(plan.structures, masks, strict=True))


def _above_half(probability: np.ndarray, grid: Grid, plan: Plan, volume: Volume) -> Mask:
    box = bounding_box(probability > 0.5, 2)
    if box is None:
        return EMPTY
    source, smooth = grid.cropped(box), ndimage.gaussian_filter(probability[box], plan.smoothing)
    slabs = back_to_scan(smooth, source, volume.grid, plan.spacing_mm)
    return union([Mask.of(values > 0.5, slab) for slab, values in slabs])


def _without(mask: Mask, others: Sequence[Mask]) -> Mask:
    return mask - union([mask & other for other in others])
