"""Placing square samples of parenchyma, clear of vessels, tumours and the liver's edge."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from ctlabel.imaging.grid import bounding_box
from ctlabel.imaging.mask import Mask

SIDE = 38
SCALES = 5  # Gabor wavelengths that fit into a region
MAX_REGIONS = 12
EDGE_MM = 4
SLAB_MM = 5
APART_MM = 10  # between regions that lie over each other
SAME_TISSUE_HU = 6
MIN_PEAK_SHARE = 0.3


@dataclass(frozen=True)
class _Windows:
    """For each possible region: its first voxel, mean, spread and greatest deviation, all after smoothing."""

    corners: np.ndarray
    means: np.ndarray
    spreads: np.ndarray
    peaks: np.ndarray


def slab_mean(hu: np.ndarray, k: int, thickness_mm: float) -> np.ndarray:
    """Slice k as if it had been reconstructed 5 mm thick. A thicker one is left as it is."""
    width = max(SLAB_MM / thickness_mm, 1)
    first = max(k - int(width / 2 + 0.5), 0)
    slab = hu[first : k + int(width / 2 + 0.5) + 1].astype(np.float32)
    shares = np.clip((width + 1) / 2 - np.abs(np.arange(first, first + len(slab)) - k), 0, 1)
    return np.tensordot(np.float32(shares / shares.sum()), slab, 1)


def place_regions(hu: np.ndarray, liver: np.ndarray, spacing_mm: np.ndarray) -> list[Mask]:
    """The most even first. None touches another."""
    box = bounding_box(liver)
    windows = _windows(hu[box], liver[box], spacing_mm) if box else None
    if box is None or windows is None:
        return []
    alike = np.abs(windows.means - _parenchyma_hu(windows)) < SAME_TISSUE_HU
    # Noise sets how even the best windows are; a vessel or a lesion stands well out of it.
    noise = np.percentile(windows.spreads[alike], 10)
    free = alike & (windows.spreads < 1.35 * noise + 0.5) & (windows.peaks < max(4.5 * noise, 10))
    cost, regions = windows.peaks + 3 * windows.spreads, list[Mask]()
    while free.any() and len(regions) < MAX_REGIONS:
        corner = windows.corners[np.where(free, cost, np.inf).argmin()]
        z, y, x = (int(c + part.start) for c, part in zip(corner, box, strict=True))
        regions.append(Mask((slice(z, z + 1), slice(y, y + SIDE), slice(x, x + SIDE)), np.ones((1, SIDE, SIDE), bool)))
        apart = np.abs(windows.corners - corner)
        free &= (apart[:, 0] >= max(APART_MM / spacing_mm[0], 2)) | (apart[:, 1:].max(axis=1) > SIDE)
    return regions


def _windows(hu: np.ndarray, liver: np.ndarray, spacing_mm: np.ndarray) -> _Windows | None:
    pixel, rows = spacing_mm[1:].mean(), []
    around, clear = (np.ones((SIDE + 2 * round(mm / pixel),) * 2, np.uint8) for mm in (1.5, EDGE_MM))
    reach = round(EDGE_MM / spacing_mm[0])
    for k in range(0, len(hu), max(round(2.5 / spacing_mm[0]), 1)):
        through = liver[max(k - reach, 0) : k + reach + 1].all(axis=0).astype(np.uint8)
        inside = cv2.erode(through, clear, borderType=cv2.BORDER_CONSTANT, borderValue=0)
        centres = 2 * np.argwhere(inside[::2, ::2])
        if len(centres):
            plane = cv2.GaussianBlur(slab_mean(hu, k, spacing_mm[0]), (0, 0), 1.8 / pixel)
            mean, square = (cv2.blur(values, around.shape) for values in (plane, plane**2))
            peak = np.maximum(cv2.dilate(plane, around) - mean, mean - cv2.erode(plane, around))
            figures = [values[tuple(centres.T)] for values in (mean, np.sqrt(np.abs(square - mean**2)), peak)]
            rows.append(np.column_stack([np.full(len(centres), k), centres - SIDE // 2, *figures]))
    if not rows:
        return None
    table = np.concatenate(rows)
    return _Windows(table[:, :3].astype(int), table[:, 3], table[:, 4], table[:, 5])


def _parenchyma_hu(windows: _Windows) -> float:
    """The commonest density of even windows. Of two common ones the denser, as most tumours are the darker."""
    even = windows.spreads <= np.percentile(windows.spreads, 40)
    counts, edges = np.histogram(np.clip(windows.means[even], -99, 399), 500, (-100, 400))
    density = ndimage.gaussian_filter1d(counts.astype(float), 2.5)
    peaks = (density == ndimage.maximum_filter1d(density, 7)) & (density >= MIN_PEAK_SHARE * density.max())
    return float(windows.means[np.abs(windows.means - edges[np.flatnonzero(peaks)[-1]]).argmin()])


def cut_regions(hu: np.ndarray, regions: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """[n, 38, 38]: a square around the middle of each patch of `regions`, in each slice that has one."""
    squares = []
    for k in np.flatnonzero(regions.any(axis=(1, 2))) if min(hu.shape[1:]) >= SIDE else ():
        _, _, stats, centres = cv2.connectedComponentsWithStats(regions[k].astype(np.uint8), connectivity=4)
        plane = slab_mean(hu, k, spacing_mm[0])
        for centre in centres[1:][stats[1:, 4] >= SIDE]:  # a stray stroke of the brush is no region
            y, x = np.clip(np.round(centre[::-1] - (SIDE - 1) / 2), 0, np.array(plane.shape) - SIDE).astype(int)
            squares.append(plane[y : y + SIDE, x : x + SIDE])
    return np.reshape(squares, (-1, SIDE, SIDE)).astype(np.float32)
