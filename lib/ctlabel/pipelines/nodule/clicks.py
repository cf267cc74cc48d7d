"""What a set of clicks does to the nodules that the viewer already shows."""

from collections.abc import Sequence

import numpy as np

from ctlabel.imaging.mask import Mask
from ctlabel.imaging.morphology import connected_to
from ctlabel.imaging.volume import Volume
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.nodule.masses import mass_at
from ctlabel.pipelines.nodule.outliner import SURE_MERIT, outline

JOIN_MM = 2.5  # a click this near an outline refines it; a click further off is another nodule
LARGE_ML, NEIGHBOURHOOD_MM = 65, 20  # the first is a ball 5 cm wide
MUCH_LARGER = 1.5  # a mass of about the outliner's own size adds nothing but a coarser edge


def apply_clicks(
    volume: Volume,
    weights: Weights,
    previous: Sequence[Mask],
    clicks: Sequence[np.ndarray],
    background: Sequence[np.ndarray],
) -> list[Mask]:
    """Clicked nodules are outlined anew; any other with a background click in it is removed; the rest stay."""
    nodules, waiting = [], list(clicks)
    while waiting:
        group = [waiting.pop(0)]
        nodule = _outlined(volume, weights, group, background)
        while joining := [click for click in waiting if _distance_mm(nodule, click, volume) <= JOIN_MM]:
            group += joining
            waiting = [click for click in waiting if not any(click is joined for joined in joining)]
            nodule = _outlined(volume, weights, group, background)
        nodules.append(nodule)
    for old in previous:
        clicked = any(_distance_mm(old, click, volume) == 0 for click in (*clicks, *background))
        redrawn = any(old.overlap(new) > old.count / 2 for new in nodules)
        if not (clicked or redrawn):
            nodules.append(old)
    return nodules


def outline_clicked(
    volume: Volume, weights: Weights, clicks: Sequence[np.ndarray], background: Sequence[np.ndarray] = ()
) -> Mask:
    """Outline the lesion that the clicks lie in. Unless it is plainly a nodule, the mass network adds what it sees.

    The outliner takes any tissue with lung around it for a nodule, even the heart. So a large outline that the mass
    network does not bear out is cut back to the neighbourhood of the clicks.
    """
    found = outline(volume.hu, volume.grid.spacing_kji, weights, clicks, background)
    own, size_ml = found.mask, found.mask.count * volume.grid.voxel_ml
    if found.merit >= SURE_MERIT and size_ml <= LARGE_ML:
        return own
    mass = mass_at(volume, weights, clicks[0])
    if size_ml > LARGE_ML and 3 * own.overlap(mass) < own.count:
        near = np.zeros_like(own.voxels)
        near[own.voxels] = _nearest_mm(own.indices(), clicks, volume) <= NEIGHBOURHOOD_MM
        own = Mask.of(near, own.box)
    return own | mass if mass.count > MUCH_LARGER * own.count else own


def _outlined(volume: Volume, weights: Weights, clicks: list[np.ndarray], background: Sequence[np.ndarray]) -> Mask:
    """The network is told of background clicks; where it still covers one, the part nearer to it is cut away."""
    found = outline_clicked(volume, weights, clicks, background)
    covered = [point for point in background if _distance_mm(found, point, volume) == 0]
    if not covered:
        return found
    voxels = found.indices()
    to_clicks, to_background = (_nearest_mm(voxels, points, volume) for points in (clicks, covered))
    kept, seeds = np.zeros_like(found.voxels), np.zeros_like(found.voxels)
    kept[found.voxels], seeds[found.voxels] = to_background >= 0.6 * to_clicks, to_clicks == 0
    return Mask.of(connected_to(kept, seeds), found.box)


def _nearest_mm(voxels: np.ndarray, points: Sequence[np.ndarray], volume: Volume) -> np.ndarray:
    return np.linalg.norm((voxels[:, None] - np.array(points)) * volume.grid.spacing_kji, axis=2).min(axis=1)


def _distance_mm(nodule: Mask, point: np.ndarray, volume: Volume) -> float:
    return float(np.linalg.norm((nodule.indices() - point) * volume.grid.spacing_kji, axis=1).min(initial=np.inf))
