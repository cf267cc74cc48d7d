"""Following a thin, bright vessel between two places."""

import numpy as np
from scipy import ndimage
from skimage.graph import MCP_Geometric

from ctlabel.imaging.grid import grown
from ctlabel.imaging.mask import EMPTY, Mask, box_around
from ctlabel.imaging.morphology import connected_to, dilate
from ctlabel.imaging.resampling import resample, straight_grid
from ctlabel.imaging.volume import Volume

MAX_APART_MM, DETOUR_MM = 120, 20
SPACING_MM, WIDEST_MM = 0.8, 7  # anything wider is a chamber or a great vessel
FAT_HU, MIN_CONTRAST_HU = -100, 40
MAX_DARK_MM = 9  # a stenosis or blur can hide a vessel for this long


def cheapest_path(
    cost: np.ndarray, starts: np.ndarray, ends: np.ndarray, spacing_mm: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the voxels of the cheapest way from any of `starts` to any of `ends`, and its cost. `cost` is per mm."""
    search = MCP_Geometric(cost, sampling=tuple(spacing_mm))
    totals = search.find_costs(starts.tolist(), ends.tolist(), find_all_ends=False)[0][tuple(ends.T)]
    return np.array(search.traceback(ends[totals.argmin()])), float(totals.min())


def line_of(path: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    line = np.zeros(shape, bool)
    line[tuple(path.T)] = True
    return line


def vessel_between(volume: Volume, first: Mask, second: Mask) -> Mask:
    """Return the lumen between two points; nothing if no thin, bright vessel joins them."""
    ends_lps = volume.grid.to_lps([point.indices()[0, ::-1] for point in (first, second)])
    if (apart_mm := float(np.linalg.norm(ends_lps[0] - ends_lps[1]))) > MAX_APART_MM:
        return EMPTY
    box = grown(
        box_around([first, second]), min(DETOUR_MM, 6 + apart_mm / 3) / volume.grid.spacing_kji, volume.hu.shape
    )
    source = volume.grid.cropped(box)
    grid, spacing = straight_grid(source, SPACING_MM), np.full(3, SPACING_MM)
    hu = ndimage.gaussian_filter(np.maximum(resample(volume.hu[box], source, grid, outside=FAT_HU), FAT_HU), 0.6)
    thin = hu - ndimage.grey_opening(hu, round(WIDEST_MM / SPACING_MM))
    ends = grid.to_index(ends_lps)[:, ::-1].round().astype(int).clip(0, np.array(grid.shape) - 1)
    lumen_hu = np.mean([hu[grown(tuple(slice(c, c + 1) for c in end), 1, hu.shape)].max() for end in ends])
    if lumen_hu < 2 * MIN_CONTRAST_HU:
        return EMPTY
    # A vessel stands out from what is around it, and is about as bright as it is at the two points.
    likeness = np.minimum(thin / (0.5 * (lumen_hu - FAT_HU)), hu / lumen_hu).clip(0, 1)
    path, _ = cheapest_path(1 / (0.02 + likeness**2), ends[:1], ends[1:], spacing)
    is_dark = (thin[tuple(path.T)] < MIN_CONTRAST_HU) | (hu[tuple(path.T)] < 0.25 * lumen_hu)
    if np.count_nonzero(is_dark) * SPACING_MM > min(MAX_DARK_MM, apart_mm / 3):
        return EMPTY
    line = line_of(path, hu.shape)
    peak = ndimage.maximum_filter(np.where(line, thin, 0), round(WIDEST_MM / SPACING_MM))
    lumen = connected_to((dilate(line, 2.6, spacing) & (thin > 0.5 * peak)) | dilate(line, SPACING_MM, spacing), line)
    return Mask.of(resample(lumen.view(np.uint8), grid, source, above=0.4), box)
