"""The bright-disc filter on axial slices, and one candidate for each disc across slices."""

from functools import lru_cache

import cv2
import numpy as np
from scipy import ndimage

from ctlabel.imaging.filtering import blur_along_z
from ctlabel.imaging.morphology import dilate

WINDOW_HU = (-100, 200)
SCALES_MM = (2.5, 3.8, 5.6, 8.4)  # discs of 7 to 24 mm
MIN_RESPONSE = 0.2
CONTRAST_HU = 165
# A disc at its best scale gives its contrast over e. The response is 1 for a node 120 HU above its fat.
_UNIT = 120 / (WINDOW_HU[1] - WINDOW_HU[0]) / np.e
_BLOCK = 32
_FIRST, _SECOND = np.array([-0.5, 0, 0.5]), np.outer([0, 0, 1, 0, 0], [0.25, 0, -0.5, 0, 0.25])
_KERNELS = [
    k.astype(np.float32) for k in (-(_SECOND + _SECOND.T) / 2, (_SECOND - _SECOND.T) / 2, np.outer(_FIRST, _FIRST))
]


def windowed(hu: np.ndarray) -> np.ndarray:
    return np.clip((hu.astype(np.float32) - WINDOW_HU[0]) / (WINDOW_HU[1] - WINDOW_HU[0]), 0, 1)


def disc_response(plane: np.ndarray, sigma_pixels: float) -> np.ndarray:
    """sigma^2 * l1^2 / |l2|, where the Hessian's eigenvalues are both negative and |l1| <= |l2|; else 0."""
    smooth = _blurred(plane, float(sigma_pixels))
    # The eigenvalues are mean -+ spread, with their signs turned. Steps are in place, as memory is what takes the time.
    mean, skew, twist = (cv2.filter2D(smooth, -1, kernel) for kernel in _KERNELS)
    spread = cv2.magnitude(skew, twist, skew)
    _, weaker = cv2.threshold(np.subtract(mean, spread, out=twist), 0, 0, cv2.THRESH_TOZERO, twist)
    stronger = cv2.max(np.add(mean, spread, out=mean), (1e-12,), mean)
    return cv2.divide(np.square(weaker, out=weaker), stronger, weaker, sigma_pixels**2)


def _blurred(plane: np.ndarray, sigma_pixels: float) -> np.ndarray:
    """With kernels this wide, matrix products are quicker than a convolution."""
    half, whole = np.empty(plane.shape, np.float32), np.empty(plane.shape, np.float32)
    for rows, sources, block in _blur_blocks(plane.shape[0], sigma_pixels):
        np.matmul(block.T, plane[sources], out=half[rows])
    for columns, sources, block in _blur_blocks(plane.shape[1], sigma_pixels):
        np.matmul(half[:, sources], block, out=whole[:, columns])
    return whole


@lru_cache(maxsize=2 * len(SCALES_MM))
def _blur_blocks(size: int, sigma_pixels: float) -> list[tuple[slice, slice, np.ndarray]]:
    """The band of the blur's matrix that is not zero, in blocks of [source, target]."""
    matrix = ndimage.gaussian_filter1d(np.eye(size, dtype=np.float32), sigma_pixels, 1, mode="nearest")
    reach = int(np.ceil(4 * sigma_pixels))
    spans = [
        (slice(start, start + _BLOCK), slice(max(start - reach, 0), start + _BLOCK + reach))
        for start in range(0, size, _BLOCK)
    ]
    return [(targets, sources, matrix[sources, targets].copy()) for targets, sources in spans]


def disc_filter(hu: np.ndarray, region: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """[2, z, y, x]: the strongest response, and the diameter in mm of the disc that gave it.

    Organs and contrast count as fat, or a node that touches one would be no disc.
    """
    found = np.zeros((2, *hu.shape), np.float32)
    soft = region & ~dilate(hu > CONTRAST_HU, 1.5, spacing_mm)
    for k in np.flatnonzero(soft.any(axis=(1, 2))):
        plane, (best, diameters) = windowed(hu[k]) * soft[k], found[:, k]
        scale = soft[k] / np.float32(_UNIT)
        for sigma in SCALES_MM:
            response = disc_response(plane, sigma / spacing_mm[2]) * scale
            np.copyto(diameters, np.float32(2 * np.sqrt(2) * sigma), where=response > best)
            np.maximum(best, response, out=best)
    return found


def node_candidates(response: np.ndarray, diameters: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """A map with the disc's diameter at each candidate's centre.

    Connected responses would chain a node to the vessel beside it, so a candidate is a peak with no stronger one
    within its radius.
    """
    smooth = blur_along_z(response, 2 / spacing_mm[0])
    points = np.argwhere((response > MIN_RESPONSE) & (smooth > MIN_RESPONSE * 0.6))
    strength, is_peak = smooth[tuple(points.T)], np.ones(len(points), bool)
    for step in np.ndindex(3, 3, 3):
        is_peak &= strength >= smooth[tuple(np.clip(points + step - 1, 0, np.array(smooth.shape) - 1).T)]
    points = points[is_peak][np.argsort(-strength[is_peak], kind="stable")]
    sizes, free = diameters[tuple(points.T)], np.ones(len(points), bool)
    centres = np.zeros(response.shape, np.float32)
    for number, (point, size) in enumerate(zip(points, sizes, strict=True)):
        if free[number]:
            centres[tuple(point)] = size
            free &= np.linalg.norm((points - point) * spacing_mm, axis=1) > size / 2 + 1
    return centres
