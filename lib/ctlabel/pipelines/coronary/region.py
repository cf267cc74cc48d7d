"""The heart with a margin, on the grid that the coronary steps work on."""

from dataclasses import dataclass

import numpy as np

from ctlabel.errors import Refusal
from ctlabel.imaging.grid import Grid, bounding_box
from ctlabel.imaging.hounsfield import AIR_HU
from ctlabel.imaging.morphology import dilate, largest_component, opening
from ctlabel.imaging.resampling import resample, straight_grid
from ctlabel.imaging.volume import Volume

VOXEL_MM = 0.7
MARGIN_MM = 15  # the arteries run on and just outside the heart's surface
SURFACE_MM, AROUND_ROOT_MM = 7, 22  # the left arteries can begin above the top of the heart
ROOT_RADIUS_MM, WALL_MM = 7, 3
MIN_AORTA_SHARE = 0.75
MAX_SLICE_MM = 1.5
MIN_BLOOD_HU = 170
MAX_VOXELS = 60_000_000


@dataclass(frozen=True)
class HeartRegion:
    """`inside` is what the network looks at. An artery lies within `on_heart`, and starts at `root`."""

    grid: Grid
    hu: np.ndarray
    inside: np.ndarray
    blood_hu: float
    on_heart: np.ndarray
    root: np.ndarray


def check_thickness(volume: Volume) -> None:
    if (coarsest := max(volume.grid.spacing_mm)) > MAX_SLICE_MM + 0.01:
        raise Refusal(
            f"{volume.name} has slices {coarsest:.3g} mm apart, too thick to show coronary arteries; "
            f"this model needs a CT angiogram with slices of {MAX_SLICE_MM} mm or less."
        )


def heart_region(volume: Volume, heart: np.ndarray, aorta: np.ndarray | None = None) -> HeartRegion:
    box = bounding_box(heart, MARGIN_MM / volume.grid.spacing_kji)
    if box is None:
        raise Refusal(f"{volume.name} has no heart in view; this model needs a CT angiogram of the heart.")
    source = volume.grid.cropped(box)
    grid, coarse = straight_grid(source, VOXEL_MM), straight_grid(source, 2.0)
    if np.prod(grid.size_ijk, dtype=float) > MAX_VOXELS:
        raise Refusal(f"The heart label of {volume.name} is far larger than a heart; correct it first.")
    core = resample(heart[box].view(np.uint8), source, coarse, above=0.5)
    hu = resample(volume.hu[box], source, coarse, outside=AIR_HU)
    values = hu[core]
    blood_hu = float(np.percentile(values, 88)) if values.size else AIR_HU
    if blood_hu < MIN_BLOOD_HU:
        raise Refusal(
            f"{volume.name} has no arterial contrast: the blood in the heart is about {blood_hu:.0f} HU, "
            f"and this model needs a CT angiogram with {MIN_BLOOD_HU} HU or more."
        )
    drawn = np.zeros_like(core) if aorta is None else resample(aorta[box].view(np.uint8), source, coarse, above=0.5)
    root, near = _aortic_root(hu, core, drawn, blood_hu), dilate(core, MARGIN_MM, 2.0)
    on_heart = dilate(core, SURFACE_MM, 2.0) | (near & dilate(root, AROUND_ROOT_MM, 2.0))
    inside, on_heart, root = (resample(mask.view(np.uint8), coarse, grid, above=0.5) for mask in (near, on_heart, root))
    return HeartRegion(grid, resample(volume.hu[box], source, grid, outside=AIR_HU), inside, blood_hu, on_heart, root)


def _aortic_root(hu: np.ndarray, heart: np.ndarray, aorta: np.ndarray, blood_hu: float) -> np.ndarray:
    """Return the wide pool of contrast at the lower end of the ascending aorta. Arrays are at 2 mm.

    Without a mask of the aorta, every wide pool in the upper half of the heart has to count. So it has if the mask is
    much darker than the blood, as it may then lie on the pulmonary trunk.
    """
    heights, rows, _ = np.nonzero(heart)
    ascending = aorta & dilate(heart, MARGIN_MM, 2.0) & (np.arange(hu.shape[1])[:, None] < np.percentile(rows, 75))
    ascending[: int(np.median(heights)) - 10] = False
    if not ascending.any() or np.median(hu[ascending]) < MIN_AORTA_SHARE * blood_hu:
        pools = opening(hu > 0.6 * blood_hu, ROOT_RADIUS_MM, 2.0) & dilate(heart, MARGIN_MM, 2.0)
        pools[: int(np.median(heights))] = False
        return pools | ascending
    ascending = largest_component(ascending)
    pools = opening(hu > 0.65 * np.median(hu[ascending]), ROOT_RADIUS_MM, 2.0)
    lowered = ascending.copy()
    lowered[:-5] |= ascending[5:]  # a mask often ends above the sinuses
    return ascending | (pools & dilate(lowered, 2 * WALL_MM, 2.0))
