"""Finding, in one slice, the thing that a point or a scribble lies on."""

import numpy as np
from scipy import ndimage

from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.morphology import connected_to
from ctlabel.imaging.volume import Volume
from ctlabel.pipelines.prompt.appearance import is_like
from ctlabel.pipelines.prompt.outliners import Outliner
from ctlabel.pipelines.prompt.shapes import signed_distance
from ctlabel.pipelines.prompt.stack import Stack

WINDOWS_MM = (70, 170, 400)
CONVINCING = 0.2
UNIFORM_MM, UNIFORM_SHARE = 40, 0.9  # a stroke amid so much of one tissue lies in something large
POINTS_A_STROKE, MAX_OPPOSED_POINTS = 4, 8


def stack_for(volume: Volume, stroke: Mask) -> Stack:
    """Return the stack in whose slices a stroke was drawn. A point or a ball counts as axial."""
    extent_mm = (np.array(stroke.voxels.shape) - 1) * volume.grid.spacing_kji
    return Stack.of(volume, 0 if extent_mm[0] <= 1.5 * extent_mm.min() else int(extent_mm.argmin()))


def main_slice(stroke: Mask) -> Mask:
    number = stroke.box[0].start + int(stroke.voxels.sum(axis=(1, 2)).argmax())
    return stroke.cropped((slice(number, number + 1), *stroke.box[1:]))


def thing_at(
    stack: Stack, stroke: Mask, held: Mask, opposed: Mask, outliner: Outliner, *, adding: bool, at_an_edge: bool
) -> Mask:
    """Return what a stroke lies on, as far as that is on the wrong side of the segment's edge. It may find nothing.

    All masks are in the stroke's slice: `held` is the segment, and `opposed` the strokes that say the opposite. It
    looks at ever wider windows, and takes the first thing that stands out. `at_an_edge`, it looks only nearby.
    """
    least_mm = 1.5 * stack.extent_mm(stroke.box)[1:].max()
    sides_mm = [side for side in WINDOWS_MM if side > least_mm] or [least_mm]
    close = stack.window(stroke.box, UNIFORM_MM)
    is_in_something_large = _alike(stack.pixels(close), stroke.within(close)[0]).mean() > UNIFORM_SHARE
    doubtful: list[tuple[float, Mask]] = []
    for side_mm in sides_mm[:1] if at_an_edge else sides_mm:
        window = stack.window(stroke.box, side_mm)
        hu, (marked, against, inside) = stack.pixels(window), (m.within(window)[0] for m in (stroke, opposed, held))
        alike, found = _alike(hu, marked), []
        for proposal in outliner.at_points(hu, _spread(marked, POINTS_A_STROKE), _spread(against, MAX_OPPOSED_POINTS)):
            region = _solid_part(proposal.inside & (inside != adding), marked)
            follows = 2 * np.sum(region & marked) > marked.sum() and not (region & against).any()
            # What is taken away must be less than what stays.
            if follows and not _is_cut_off(region) and (adding or 2 * region.sum() < held.count):
                found.append((proposal.quality * alike[region].mean(), stack.mask_of(region | marked, window)))
        score, best = max(found, key=lambda one: one[0], default=(0, EMPTY))
        if score > CONVINCING:
            return best
        if not at_an_edge and (is_in_something_large or side_mm == sides_mm[0]):
            doubtful.append((score, best))
    return max(doubtful, key=lambda one: one[0], default=(0, EMPTY))[1]


def _alike(hu: np.ndarray, marked: np.ndarray) -> np.ndarray:
    smooth = ndimage.gaussian_filter(hu, 1.5)
    return is_like(smooth, smooth[marked])


def _solid_part(region: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Keep what hangs together with the stroke, without the thin rims where two outlines nearly agree."""
    depth = signed_distance(region)
    thickness = min(0.6 * depth[marked].max(), 2.0)
    core = connected_to(depth > thickness if thickness > 0.5 else region, marked)
    return ndimage.binary_fill_holes(region & (signed_distance(core) > -thickness - 1.5)) if core.any() else core


def _is_cut_off(region: np.ndarray) -> bool:
    return bool(region[[0, -1]].any() or region[:, [0, -1]].any())


def _spread(marked: np.ndarray, count: int) -> np.ndarray:
    """Choose up to `count` marked pixels that lie far apart."""
    pixels = np.argwhere(marked)
    if not len(pixels):
        return pixels
    chosen = [pixels[np.abs(pixels - pixels.mean(axis=0)).sum(axis=1).argmin()]]
    while len(chosen) < count and (gaps := np.linalg.norm(pixels[:, None] - chosen, axis=2).min(axis=1)).max() > 6:
        chosen.append(pixels[gaps.argmax()])
    return np.array(chosen)
