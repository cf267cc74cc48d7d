"""The body, and the air inside it. Arrays are [z, y, x] along the patient's axes."""

import cv2
import numpy as np

from ctlabel.imaging.morphology import largest_component, opening
from ctlabel.parallel import side_by_side

TISSUE_HU = -400
TABLE_SHELL_MM = 3.0  # opening by this radius detaches the table, blankets and leads
MIN_CUT_LUNG_HU, MAX_LUNG_HU = -940, -450
MIN_VESSELS = 3


def body_mask(hu: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """The patient with everything inside, less the table. Lungs that a small field of view cuts open stay in."""
    tissue = largest_component(opening(hu > TISSUE_HU, TABLE_SHELL_MM, spacing_mm))
    body = tissue.copy()
    beyond_view = _beyond_view(hu)
    rim = cv2.dilate(beyond_view.view(np.uint8), np.ones((5, 5), np.uint8)).view(bool)
    rim[[0, -1]] = rim[:, [0, -1]] = True

    def fill(levels: np.ndarray) -> None:
        for k in levels:
            body[k] |= _enclosed(hu[k], tissue[k], beyond_view, rim)

    side_by_side(fill, np.array_split(np.flatnonzero(tissue.any(axis=(1, 2))), 4))
    return body


def _enclosed(hu: np.ndarray, tissue: np.ndarray, beyond_view: np.ndarray, rim: np.ndarray) -> np.ndarray:
    """Return the air of one slice that the body surrounds, or that is lung although it reaches the view's `rim`."""
    _, parts, stats, _ = cv2.connectedComponentsWithStats((~(tissue | beyond_view)).view(np.uint8), connectivity=4)
    hull, inside = np.zeros(parts.shape, np.uint8), parts > 0
    outlines, _ = cv2.findContours(tissue.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    corners = cv2.convexHull(np.concatenate(outlines))
    cv2.fillConvexPoly(hull, corners, 1)
    _, front, _, depth = cv2.boundingRect(corners)
    for part in np.unique(parts[rim & inside]):
        left, top, width, height, _ = stats[part]
        box = (slice(top, top + height), slice(left, left + width))
        pixels = parts[box] == part
        if not _is_cut_lung(hu[box], pixels, hull[box].view(bool), (np.arange(top, top + height) - front) / depth):
            inside[box] &= ~pixels
    return inside


def air_threshold(hu: np.ndarray, body: np.ndarray) -> float:
    """Halfway between the two clusters of the body's values, lung and soft tissue, where their border lies."""
    values = np.clip(hu[::2, ::2, ::2][body[::2, ::2, ::2]], -1000, 100)
    counts, edges = np.histogram(values, bins=110, range=(-1000, 100))
    centres, border = edges[:-1] + 5, -425.0
    for _ in range(30):  # two-means clustering, which settles within a few rounds
        sides = (centres < border, centres >= border)
        border = float(np.mean([np.average(centres[side], weights=counts[side] + 1e-6) for side in sides]))
    return float(np.clip(border, -500, -300))


def _beyond_view(hu: np.ndarray) -> np.ndarray:
    """[y, x]: the padding around a round field of view, which is the same in every slice."""
    highest = hu.max(axis=0)
    return (highest - hu.min(axis=0) < 1) & (highest < -990)


def _is_cut_lung(hu: np.ndarray, pixels: np.ndarray, hull: np.ndarray, depths: np.ndarray) -> bool:
    """Tell lung from a mattress, which is as dense, but lies neither between the ribs nor beside the mediastinum.

    `depths` gives each row's place, from 0 at the front of the body to 1 at its back.
    """
    values = hu[pixels]
    is_between_ribs = np.count_nonzero(hull & pixels) > 0.4 * values.size
    if 2 * np.count_nonzero(values > MIN_CUT_LUNG_HU) < values.size or not (
        is_between_ribs or 0.25 < depths @ np.count_nonzero(pixels, axis=1) / values.size < 0.75
    ):
        return False
    median = np.median(values)
    vessels = cv2.connectedComponents((pixels & (hu > median + 200)).view(np.uint8))[0] - 1
    return bool(median < MAX_LUNG_HU and (is_between_ribs or vessels >= MIN_VESSELS))
