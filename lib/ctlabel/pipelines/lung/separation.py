"""Telling lung from other gas, and the right lung from the left. Label 1 is right, label 2 is left."""

import numpy as np
from scipy import ndimage

from ctlabel.imaging.filtering import blur_along_z
from ctlabel.imaging.grid import bounding_box
from ctlabel.imaging.morphology import components, connected_to, dilate, erode, fill_holes
from ctlabel.parallel import both
from ctlabel.pipelines.lung.body import MAX_LUNG_HU

RIGHT, LEFT = 1, 2
NECK_MM = 2.6  # thinner links, such as to bowel gas through a blurred diaphragm, do not join two parts
BASE_SHARE = 0.4  # of the air in the body: gut lies no higher
DARK_HU, GAS_HU = -750, -955
MIN_POCKET_MM3 = 200
MIN_PART_ML = 10
MIN_VESSELS_PER_DM2 = 2  # cross-sections in an axial slice
MIN_SKIN_DEPTH_MM = 4
JUNCTION_REACH_MM = 60
MAX_JUNCTION_MM = 45  # a longer cut through air, on average over the slices, runs through one lung


def aerated_lungs(
    hu: np.ndarray, air: np.ndarray, body: np.ndarray, airways: np.ndarray, spacing_mm: np.ndarray
) -> np.ndarray:
    """Label the right and the left lung's air, without the airways and other gas."""
    sides, box = np.zeros(hu.shape, np.uint8), bounding_box(air, 8)
    if box is not None:
        lungs = lung_air(hu[box], air[box] & ~airways[box], body[box], spacing_mm)
        columns = body[box[0]].sum(axis=(0, 1))
        midline = np.average(np.arange(len(columns)), weights=columns) - box[2].start
        sides[box] = split_sides(hu[box], lungs, midline, spacing_mm)
    return sides


def lung_air(hu: np.ndarray, air: np.ndarray, body: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """The parts of `air` that are lung: large, threaded by vessels, and level with the largest such part."""
    air = air & ~_gas_under_the_diaphragm(hu, air, spacing_mm)
    parts, sizes = components(erode(air, NECK_MM, spacing_mm))
    boxes = ndimage.find_objects(parts)
    kept: list[int] = []
    for part in np.argsort(sizes)[:0:-1][:12]:
        box = boxes[part - 1]
        if sizes[part] * np.prod(spacing_mm) / 1000 < MIN_PART_ML:
            break
        if not _has_lung_texture(hu[box], parts[box] == part, spacing_mm):
            continue
        if not kept or _level_with(box, boxes[kept[0] - 1]):
            kept.append(part)
    is_lung = np.isin(np.arange(len(sizes)), kept)
    is_gas = ~is_lung & (sizes * np.prod(spacing_mm) / 1000 > MIN_PART_ML / 5)
    kinds, in_plane = (is_lung + 2 * is_gas).astype(np.uint8)[parts], (np.inf, *spacing_mm[1:])
    cores = kinds == 1
    near, under_skin = both(lambda: dilate(cores, 15, spacing_mm), lambda: erode(body, MIN_SKIN_DEPTH_MM, in_plane))
    other_gas = dilate(kinds == 2, NECK_MM + 1, spacing_mm)
    return connected_to(air & ((near & under_skin) | cores) & ~other_gas, cores)


def split_sides(hu: np.ndarray, lungs: np.ndarray, midline_x: float, spacing_mm: np.ndarray) -> np.ndarray:
    """Each part goes to its side of the midline. A part that spans both is cut along the junction line."""
    sides = np.zeros(lungs.shape, np.uint8)
    parts, _ = components(lungs)
    for part, box in enumerate(ndimage.find_objects(parts), 1):
        mask, middle = parts[box] == part, midline_x - box[2].start
        by_column = mask.sum(axis=(0, 1))
        left_share = by_column[np.arange(len(by_column)) > middle].sum() / by_column.sum()
        cut = _cut(hu[box], mask, middle, spacing_mm) if 0.08 < left_share < 0.92 else None
        sides[box][mask] = cut[mask] if cut is not None else (LEFT if left_share > 0.5 else RIGHT)
    return sides


def _gas_under_the_diaphragm(hu: np.ndarray, air: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """A thin diaphragm blurs to less than the air threshold, but still parts the darkest gas from the lung above."""
    gas, per_slice = np.zeros_like(air), np.cumsum(air.sum(axis=(1, 2)))
    base = slice(0, int(np.searchsorted(per_slice, BASE_SHARE * per_slice[-1])))
    if not air[base].any():
        return gas
    parts, sizes = components(erode(air[base] & (hu[base] < DARK_HU), NECK_MM, spacing_mm))
    for part, box in enumerate(ndimage.find_objects(parts), 1):
        if sizes[part] * np.prod(spacing_mm) > MIN_POCKET_MM3 and box[0].stop < base.stop:
            pocket = parts[box] == part
            if np.median(hu[box][pocket]) < GAS_HU and not _has_lung_texture(hu[box], pocket, spacing_mm):
                gas[box] |= pocket
    gas[base] = dilate(gas[base], 2 * NECK_MM, spacing_mm)
    return gas


def _has_lung_texture(hu: np.ndarray, core: np.ndarray, spacing_mm: np.ndarray) -> bool:
    """Gas in the gut, a sinus or a mattress is darker than lung, or has no vessels running through it."""
    median = np.median(hu[core])
    if not -985 < median <= -930:
        return bool(-930 < median < MAX_LUNG_HU)
    vessels = sum(ndimage.label(fill_holes(plane) & ~plane)[1] for plane in core[::4])
    return bool(vessels > MIN_VESSELS_PER_DM2 * np.count_nonzero(core[::4]) * spacing_mm[1] * spacing_mm[2] / 1e4)


def _level_with(box: tuple[slice, ...], main: tuple[slice, ...]) -> bool:
    """Side by side: they share half their height and half their depth."""
    return all(
        min(a.stop, b.stop) - max(a.start, b.start) > 0.5 * min(a.stop - a.start, b.stop - b.start)
        for a, b in zip(box[:2], main[:2], strict=True)
    )


def _cut(hu: np.ndarray, mask: np.ndarray, midline_x: float, spacing_mm: np.ndarray) -> np.ndarray | None:
    """Sides by the brightest front-to-back path in each slice; None if it is one lung across the midline."""
    reach = JUNCTION_REACH_MM / spacing_mm[2]
    band = slice(max(int(midline_x - reach), 0), int(midline_x + reach))
    offset = (np.arange(mask.shape[2])[band] - midline_x) / reach
    darkness = np.clip((-400 - hu[:, :, band]) / 500, 0.05, 1.2) ** 2 * mask[:, :, band]
    cost = blur_along_z(darkness, 0.7) + darkness + 0.03 * offset**2
    path = _cheapest_paths(cost.astype(np.float32)) + band.start
    crossed = np.take_along_axis(mask, path[:, :, None], axis=2).sum(axis=(1, 2)) * spacing_mm[1]
    if np.mean(crossed) > MAX_JUNCTION_MM:
        return None
    sides = np.where(np.arange(mask.shape[2]) > path[:, :, None], LEFT, RIGHT).astype(np.uint8) * mask
    # Where little lung is in a slice, the path may pass on the wrong side of it.
    for side, other in ((RIGHT, LEFT), (LEFT, RIGHT)):
        parts, sizes = components(sides == side)
        sides[((sizes > 0) & (sizes < 0.05 * sizes.max()))[parts]] = other
    return sides if bounding_box(sides == RIGHT) and bounding_box(sides == LEFT) else None


def _cheapest_paths(cost: np.ndarray) -> np.ndarray:
    """[z, y]: the column of the cheapest path down the rows of each slice, moving two columns a row at most."""
    slices, rows, columns = cost.shape
    moves = np.array([0, -1, 1, -2, 2])
    came_from = np.zeros(cost.shape, np.int8)
    total = cost[:, 0]
    for row in range(1, rows):
        padded = np.pad(total, ((0, 0), (2, 2)), constant_values=np.inf)
        options = np.stack([padded[:, 2 + move : 2 + move + columns] + 0.01 * abs(move) for move in moves])
        options[3:] += 0.5 * cost[:, row]  # a double step crosses a voxel too
        came_from[:, row] = moves[options.argmin(axis=0)]
        total = options.min(axis=0) + cost[:, row]
    path = np.empty((slices, rows), int)
    path[:, -1] = total.argmin(axis=1)
    for row in range(rows - 1, 0, -1):
        path[:, row - 1] = path[:, row] + came_from[np.arange(slices), row, path[:, row]]
    return path
