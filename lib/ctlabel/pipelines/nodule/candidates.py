"""Bright blobs in the lungs, at every size: the cheap stage, which keeps nearly every nodule among many vessels."""

from itertools import product

import cv2
import numpy as np
from scipy.spatial import cKDTree

from ctlabel.imaging.filtering import blur_along_z

PARENCHYMA_HU = -850
SIGMAS = (1.2, 1.75)  # in voxels of each level of the pyramid, which are 1, 2, 4 and 8 mm
LEVELS = 4
DIAMETER_PER_SIGMA = 3.6
MIN_CONTRAST_HU = 12
CANDIDATES_PER_LITRE = 700


def find_candidates(hu: np.ndarray, lungs: np.ndarray) -> np.ndarray:
    """Rows of (z, y, x, diameter) in mm, the roundest and brightest first, from arrays at 1 mm."""
    # With the wall turned to lung, a nodule against it is a blob like any other. The root favours ground glass.
    image = np.empty(hu.shape, np.float32)
    for k, plane in enumerate(image):  # slice by slice, which stays in the cache
        plane[:] = PARENCHYMA_HU + 1150
        np.copyto(plane, hu[k].clip(-1000, 50) + np.int16(1150), where=lungs[k])
        np.multiply(np.sqrt(plane, out=plane), 50, out=plane)
    found, inside = [], lungs
    for level in range(LEVELS):
        if min(image.shape) < 4:
            break
        blurred = _blur(image, SIGMAS[0])
        for sigma, wider in zip(SIGMAS, (SIGMAS[1], 2 * SIGMAS[0]), strict=True):
            background = _blur(blurred, np.sqrt(wider**2 - sigma**2))
            peaks = _peaks(blurred, background, inside)
            strength = _roundness(blurred, peaks) * sigma**2 * 1.25**level
            centres = (peaks + 0.5) * 2**level - 0.5
            found.append(
                np.column_stack([centres, np.full(len(peaks), DIAMETER_PER_SIGMA * sigma * 2**level), strength])
            )
            blurred = background
        image, inside = _halve(image), inside[:-1:2, :-1:2, :-1:2] | inside[1::2, 1::2, 1::2]
    rows = np.concatenate([np.empty((0, 5)), *found])
    limit = max(int(CANDIDATES_PER_LITRE * np.count_nonzero(lungs) / 1e6), 100)
    return without_repeats(rows[np.argsort(-rows[:, 4])][: 3 * limit, :4])[:limit]


def without_repeats(rows: np.ndarray) -> np.ndarray:
    """Drop each row that has an earlier one of like size at its centre."""
    keep = np.ones(len(rows), bool)
    for index, near in enumerate(cKDTree(rows[:, :3]).query_ball_point(rows[:, :3], 0.4 * rows[:, 3])):
        if keep[index]:
            keep[[other for other in near if other > index and 0.6 < rows[other, 3] / rows[index, 3] < 1.6]] = False
    return rows[keep]


def _blur(image: np.ndarray, sigma: float) -> np.ndarray:
    kernel = cv2.getGaussianKernel(2 * round(2.5 * sigma) + 1, sigma, cv2.CV_32F)
    blurred = blur_along_z(image, sigma, mode="mirror", truncate=2.5)
    for plane in blurred:
        cv2.sepFilter2D(plane, -1, kernel, kernel, dst=plane)
    return blurred


def _halve(image: np.ndarray) -> np.ndarray:
    slices, rows, columns = np.array(image.shape) // 2
    pairs = image[: 2 * slices, : 2 * rows, : 2 * columns].reshape(slices, 2, 2 * rows, 2 * columns)
    return np.stack([cv2.resize((a + b) / 2, (columns, rows), interpolation=cv2.INTER_AREA) for a, b in pairs])


def _peaks(blurred: np.ndarray, background: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Return the voxels that stand out from their background at least as much as their 26 neighbours do."""
    area, in_plane = inside[0].size, [np.empty(0, int)]
    for k in np.flatnonzero(inside.any(axis=(1, 2))):
        response = blurred[k] - background[k]
        is_peak = (response >= cv2.dilate(response, np.ones((3, 3), np.uint8))) & (response > MIN_CONTRAST_HU / 2)
        in_plane.append(k * area + np.flatnonzero(is_peak & inside[k]))
    points = np.column_stack(np.unravel_index(np.concatenate(in_plane), inside.shape))
    responses = blurred[tuple(points.T)] - background[tuple(points.T)]
    for step in product((-1, 1), (0, -1, 1), (0, -1, 1)):
        near = tuple(np.clip(points + step, 0, np.array(inside.shape) - 1).T)
        is_peak = responses >= blurred[near] - background[near]
        points, responses = points[is_peak], responses[is_peak]
    return points


def _roundness(blurred: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Mostly the weakest curvature at each point: a ball falls off in every direction, a vessel in only two."""

    def at(offset: np.ndarray) -> np.ndarray:
        return blurred[tuple(np.clip(points + offset, 0, np.array(blurred.shape) - 1).T)]

    hessian, unit = np.empty((len(points), 3, 3)), np.eye(3, dtype=int)
    for a in range(3):
        hessian[:, a, a] = at(unit[a]) + at(-unit[a]) - 2 * at(0 * unit[a])
        for b in range(a):
            along, across = unit[a] + unit[b], unit[a] - unit[b]
            hessian[:, a, b] = hessian[:, b, a] = (at(along) + at(-along) - at(across) - at(-across)) / 4
    curvatures = np.linalg.eigvalsh(-hessian)
    return curvatures[:, 0] + 0.05 * curvatures[:, 2]
