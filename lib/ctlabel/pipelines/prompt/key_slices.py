"""The outline in a slice that has a box: the key from which the slices around it are drawn."""

import numpy as np
from scipy import ndimage

from ctlabel.imaging.grid import Box
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.morphology import components
from ctlabel.pipelines.prompt.appearance import AERATED_HU, evidence_of
from ctlabel.pipelines.prompt.outliners import Outliner
from ctlabel.pipelines.prompt.shapes import Edges, edges_of, ellipse_in, signed_distance, stretched
from ctlabel.pipelines.prompt.stack import Stack

ZOOM, MIN_WINDOW_MM = 2.4, 40
TOWARDS_BOX = 0.3  # a hand's box is a pixel or two off, so an outline is stretched only part of the way to it
PRIOR_SHARE, MAX_PULL_MM = 0.3, 3.0
SMOOTHING_RADII, MAX_SMOOTHING_MM = 0.1, 2.0
SNAP_MM = 1.0
MAX_FILL = 0.85


def outline_in_box(
    stack: Stack, box: Box, present: Mask, outliner: Outliner, *, is_tight: bool = True, is_aerated: bool = False
) -> Mask:
    """Outline what fills a box in one slice, or without `is_tight`, what lies in it.

    `present` is what the segment has there now. `is_aerated` says that the structure is air elsewhere, as a lung is.
    """
    window = stack.window(box, max(ZOOM * stack.extent_mm(box)[1:].max(), MIN_WINDOW_MM))
    hu, pixel_mm, in_box = stack.pixels(window), stack.spacing[1:].mean(), Mask.filling(box).within(window)[0]
    edges = edges_of(in_box)
    ellipse = ellipse_in(edges, hu.shape)
    proposed = outliner.in_box(hu, edges) & ndimage.binary_dilation(in_box)
    before = present.within(window)[0]
    fits = before.any() and _nearly_agree(edges_of(before), edges)
    is_inverted = _is_surroundings(proposed, edges, before if fits else None)
    proposed = _without_specks(ellipse & ~proposed if is_inverted else proposed)
    if is_aerated and (air := _air_in_box(hu, in_box, proposed)).any():
        return stack.mask_of(air, window)
    if proposed.sum() > MAX_FILL * in_box.sum():  # SAM sees no edge, and has filled the box to its corners
        proposed &= signed_distance(ellipse) > -0.05 * np.ptp(edges, axis=0).min()
    if proposed.sum() < (0.2 if is_tight else 0.03) * ellipse.sum():
        proposed = ellipse
    if not is_tight:
        edges = edges_of(proposed)
        ellipse = ellipse_in(edges, hu.shape)
    field = _towards(signed_distance(proposed), edges, TOWARDS_BOX)
    # The outline leans on the present one if that nearly fits the box, and else a little on an ellipse.
    if fits:
        field += PRIOR_SHARE * (_towards(signed_distance(before), edges, 1) - field)
    else:
        most = MAX_PULL_MM / pixel_mm
        field += (PRIOR_SHARE * (signed_distance(ellipse) - field)).clip(-most, most)
    radius = np.sqrt(ellipse.sum() / np.pi)
    field = ndimage.gaussian_filter(field, min(SMOOTHING_RADII * radius, MAX_SMOOTHING_MM / pixel_mm))
    field = _towards(field, edges, TOWARDS_BOX)
    evidence = evidence_of(ndimage.gaussian_filter(hu, 1), field > 0, (field <= 0) & (field > -0.5 * radius - 2))
    inside = (field + SNAP_MM / pixel_mm * ndimage.gaussian_filter(evidence, 1) > 0) & in_box
    return stack.mask_of(inside if inside.any() else ellipse, window)


def _is_surroundings(proposed: np.ndarray, edges: Edges, before: np.ndarray | None) -> bool:
    """Tell whether SAM has outlined what lies around the structure, as it may in a loose box."""
    if before is not None:
        return bool(np.sum(proposed & before) < 0.3 * min(proposed.sum(), before.sum()))
    centre, half = edges.mean(axis=0), np.ptp(edges, axis=0) / 2
    corners = (centre + 0.8 * half * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])).round().astype(int)
    middle = ellipse_in(centre + np.array([-half, half]) / 2, proposed.shape)
    return bool(proposed[*corners.T].sum() >= 3 and np.sum(proposed & middle) < 0.3 * middle.sum())


def _air_in_box(hu: np.ndarray, in_box: np.ndarray, proposed: np.ndarray) -> np.ndarray:
    """Return the air that fills the box, if the proposal is tissue: a lung's base is a crescent around the abdomen."""
    air = _without_specks((ndimage.gaussian_filter(hu, 1) < AERATED_HU) & in_box & ~_reaches_far(hu, in_box))
    is_mistaken = np.sum(proposed & (hu > AERATED_HU)) > 0.3 * proposed.sum()
    return air & (is_mistaken and air.any() and _nearly_agree(edges_of(air), edges_of(in_box)))


def _reaches_far(hu: np.ndarray, in_box: np.ndarray) -> np.ndarray:
    """Mark the air that lies mostly outside the box, such as that around the patient."""
    parts, count = ndimage.label(hu < AERATED_HU)
    inside, total = (np.bincount(some.ravel(), minlength=count + 1) for some in (parts[in_box], parts))
    return (2 * inside < total)[parts] & (parts > 0)


def _towards(field: np.ndarray, edges: Edges, share: float) -> np.ndarray:
    if not (field > 0).any():
        return field
    own = edges_of(field > 0)
    return stretched(field, own, own + share * (edges - own))


def _without_specks(inside: np.ndarray) -> np.ndarray:
    parts, sizes = components(inside)
    return ndimage.binary_fill_holes((sizes > 0.1 * sizes.max())[parts])


def _nearly_agree(first: Edges, second: Edges) -> bool:
    """Tell whether two boxes share over half of the larger one."""
    shared = (np.minimum(first[1], second[1]) - np.maximum(first[0], second[0]) + 1).clip(0).prod()
    return bool(2 * shared > max((np.ptp(edges, axis=0) + 1).prod() for edges in (first, second)))
