"""What nodule training learns from: single nodules, and the lungs that they can be blended into.

A nodule example has `crop`, `mask` and `spacing` at the scan's own resolution, `outlined` (false for a ball drawn
from a centre and a diameter), and `layers` at 1 mm. A lung example has `hu` and `marks` at 1 mm, and tables of
(z, y, x, size) in mm: `nodules`, `negatives` (none unless the label is complete) and `sites` (by depth in the lung).
"""

import numpy as np
from scipy import ndimage

from ctlabel.imaging.grid import Grid, bounding_box, grown
from ctlabel.imaging.mask import separate
from ctlabel.imaging.morphology import dilate
from ctlabel.imaging.resampling import resample, straight_grid
from ctlabel.imaging.volume import Volume
from ctlabel.pipelines.common.pipeline import Example
from ctlabel.pipelines.nodule.candidates import PARENCHYMA_HU, find_candidates
from ctlabel.pipelines.nodule.region import lung_region, to_common_thickness

TIGHT, WIDE, MASK = range(3)  # the layers
LUNG, NODULE, UNKNOWN = 1, 2, 4  # the bits of `marks`
SITES = 6000
MIN_DIAMETER_MM = 2.5  # less is a stray voxel of an outline


def nodule_examples(volume: Volume, nodules: np.ndarray, *, outlined: bool = True) -> list[Example]:
    spacing, examples = volume.grid.spacing_kji, []
    for nodule in separate(nodules):
        box = grown(nodule.box, (18 + 0.5 * (spacing * nodule.voxels.shape).max()) / spacing, nodules.shape)
        examples.append(nodule_example(volume.hu[box], nodule.within(box), spacing, outlined=outlined))
    return examples


def nodule_example(crop: np.ndarray, mask: np.ndarray, spacing_mm: np.ndarray, *, outlined: bool = True) -> Example:
    return {
        "crop": crop.astype(np.int16),
        "mask": mask,
        "spacing": spacing_mm,
        "outlined": np.array([outlined]),
        "layers": _layers(crop, mask, spacing_mm),
    }


def lung_example(
    volume: Volume, lungs: np.ndarray, nodules: np.ndarray, unsure: np.ndarray | None, *, complete: bool
) -> Example:
    """`unsure` marks findings that count neither way."""
    region = lung_region(volume, lungs)
    marked = resample(nodules.view(np.uint8), volume.grid, region.grid, above=0.4)
    either = (
        marked if unsure is None else marked | (resample(unsure.view(np.uint8), volume.grid, region.grid, above=0.2))
    )
    near = dilate(either, 4, 1.0)
    candidates = find_candidates(region.hu, region.lungs)
    clear = np.array([complete and not near[_around(row)].any() for row in candidates], bool)
    found = [[*nodule.indices().mean(axis=0), equivalent_diameter(nodule.count)] for nodule in separate(marked)]
    unknown = (near & ~dilate(marked, 4, 1.0)) if complete else ~near
    return {
        "hu": region.hu,
        "marks": (LUNG * region.lungs + NODULE * marked + UNKNOWN * unknown).astype(np.uint8),
        "nodules": np.reshape([row for row in found if row[3] >= MIN_DIAMETER_MM], (-1, 4)),
        "negatives": candidates[clear],
        "sites": _sites(region.lungs & ~near, region.lungs),
    }


def equivalent_diameter(volume_mm3: float) -> float:
    return float((6 * volume_mm3 / np.pi) ** (1 / 3))


def _around(row: np.ndarray) -> tuple[slice, ...]:
    return tuple(slice(max(int(c - row[3] / 5), 0), int(c + row[3] / 5) + 2) for c in row[:3])


def _sites(free: np.ndarray, lungs: np.ndarray) -> np.ndarray:
    depth = 2 * ndimage.distance_transform_edt(np.pad(lungs[::2, ::2, ::2], 1))[1:-1, 1:-1, 1:-1] - 1
    points = np.random.default_rng(0).choice(np.argwhere(free[::2, ::2, ::2]), SITES)
    sites = np.column_stack([2 * points, depth[tuple(points.T)]])
    return sites[np.argsort(sites[:, 3])]


def _layers(crop: np.ndarray, mask: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """[3, z, y, x], centred on the nodule: its density above lung, alone and with its vessels, and its mask."""
    margin = np.ceil(7 / spacing_mm).astype(int)
    padding = [(m, m) for m in margin]
    padded = np.pad(mask, padding)
    box = bounding_box(padded, margin) or (slice(None),) * 3
    mask, distance = padded[box], ndimage.distance_transform_edt(~padded[box], spacing_mm)
    lung_values = crop[crop < -650]
    excess = np.maximum(crop - (np.median(lung_values) if lung_values.size > 20 else PARENCHYMA_HU), 0)
    # A crop may end at the nodule's last slice; beyond it, the nodule fades as a blurred edge would.
    beyond = ndimage.distance_transform_edt(~np.pad(np.ones(crop.shape, bool), padding)[box], spacing_mm)
    excess = np.pad(excess, padding, mode="edge")[box] * np.exp(-((beyond / 1.6) ** 2))
    tight = np.where(
        mask, excess, np.minimum(excess, np.percentile(excess[mask], 80) * 0.5 * np.exp(-((distance / 1.8) ** 2)))
    )
    wall = dilate(~dilate(~((excess > 550) & ~mask), 2.0, (np.inf, *spacing_mm[1:])), 3.5, spacing_mm)
    wide = np.where(wall, tight, np.maximum(tight, excess * np.clip((7 - distance) / 4, 0, 1)))
    source = Grid(mask.shape[::-1], tuple(spacing_mm[::-1]))
    tight, wide, share = (resample(layer, source, straight_grid(source, 1.0)) for layer in (tight, wide, mask))
    return np.stack(
        [to_common_thickness(tight, spacing_mm[0]), to_common_thickness(wide, spacing_mm[0]), share]
    ).astype(np.float16)
