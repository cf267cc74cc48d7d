"""Moving a segment's edge past a stroke, where nothing in the image says how far the mistake goes."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from ctlabel.imaging.grid import grown
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.morphology import connected_to
from ctlabel.imaging.resampling import resample
from ctlabel.imaging.volume import Volume
from ctlabel.pipelines.prompt.appearance import is_like
from ctlabel.pipelines.prompt.carrying import coarser

MAX_GAP_MM = 20  # a stroke further than this from the edge is not about that edge
BALL_MM = 3.0
PAST_GAPS, MAX_PAST_MM = 0.6, 5.0  # how far past the stroke the edge goes
WIDTH_GAPS, MAX_WIDTH_MM = 3.0, 40.0
VOXELS_ACROSS = 48


def gap_mm(volume: Volume, stroke: Mask, segment: Mask, *, adding: bool) -> float:
    """Return how far the middle of a stroke is from the segment's edge, or infinity if that is over `MAX_GAP_MM`."""
    spacing, voxels = volume.grid.spacing_kji, stroke.indices()
    middle = voxels[np.abs(voxels - voxels.mean(axis=0)).sum(axis=1).argmin()]
    box = grown(tuple(slice(int(at), int(at) + 1) for at in middle), MAX_GAP_MM / spacing, volume.hu.shape)
    squares = [
        ((np.arange(part.start, part.stop) - at) * step) ** 2
        for part, at, step in zip(box, middle, spacing, strict=True)
    ]
    gap = np.sqrt(sum(np.ix_(*squares)).min(where=segment.within(box) == adding, initial=np.inf))  # type: ignore[union-attr]
    return float(gap) if gap <= MAX_GAP_MM else np.inf


def pushed(volume: Volume, stroke: Mask, segment: Mask, gap: float, *, adding: bool) -> Mask:
    """Return the voxels that change sides: a smooth bulge of tissue like the stroke's, or far from any edge a ball."""
    width_mm = min(WIDTH_GAPS * gap + BALL_MM, MAX_WIDTH_MM) if np.isfinite(gap) else BALL_MM
    box = grown(stroke.box, (width_mm + 2) / volume.grid.spacing_kji, volume.hu.shape)
    source = volume.grid.cropped(box)
    side_mm = np.cbrt(np.prod(source.shape * source.spacing_kji)) / VOXELS_ACROSS
    grid = coarser(source, np.maximum(source.spacing_kji, side_mm))
    marked = resample(stroke.within(box).view(np.uint8), source, grid)
    marked, right = (
        marked >= 0.3 * marked.max(),
        (resample(segment.within(box).view(np.uint8), source, grid, above=0.5)) == adding,
    )
    to_stroke = ndimage.distance_transform_edt(~marked, grid.spacing_kji)
    field = BALL_MM - to_stroke
    if np.isfinite(gap) and right.any():
        to_edge = ndimage.distance_transform_edt(~right, grid.spacing_kji)
        field = np.maximum(
            field, (gap + min(PAST_GAPS * gap + 1, MAX_PAST_MM)) * (1 - (to_stroke / width_mm) ** 2) - to_edge
        )
    hu = ndimage.gaussian_filter(resample(volume.hu, volume.grid, grid), 1.5 / grid.spacing_kji)
    alike = ndimage.gaussian_filter(is_like(hu, hu[marked], loosely=True).astype(np.float32), 1)
    change = resample(np.minimum(field, 6 * (alike - 0.4)), grid, source, above=0)
    seeds = stroke.within(box)
    return Mask.of(connected_to(change & (segment.within(box) != adding) | seeds, seeds), box)


def nearer_to(volume: Volume, change: Mask, stroke: Mask, opposed: Mask) -> Mask:
    """Leave out of a change the voxels that are much nearer to an opposite stroke than to its own."""
    rivals = opposed.cropped(change.box)
    if not rivals:
        return change
    places, spacing = change.indices(), volume.grid.spacing_kji
    to_own, to_rival = (KDTree(mask.indices() * spacing).query(places * spacing)[0] for mask in (stroke, rivals))
    kept = np.zeros_like(change.voxels)
    kept[change.voxels] = to_rival >= 0.7 * to_own
    return Mask.of(kept, change.box)
