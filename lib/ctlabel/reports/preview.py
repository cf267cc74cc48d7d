"""A three-plane overlay of a label map on its scan."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy import ndimage

from ctlabel.catalog.colours import colours_of
from ctlabel.files import replacing
from ctlabel.imaging.volume import Volume

LUNG_WINDOW_HU, SOFT_WINDOW_HU, ANGIOGRAM_WINDOW_HU = (-1150, 350), (-160, 240), (-200, 700)
# Title, array axis, and the patient's sides at the left and right of the picture, as radiologists view them.
_PLANES = (("Axial", 0, "RL"), ("Coronal", 1, "RL"), ("Sagittal", 2, "AP"))


def write_preview(volume: Volume, labels: np.ndarray, names: Sequence[str], title: str, path: Path) -> None:
    """`labels` is on the upright grid. The planes meet in the largest labelled part."""
    figure = Figure(figsize=(15, 5.6), facecolor="black", layout="constrained")
    centre, by_name = focus_of(labels), colours_of(names)
    colours = [np.array(by_name[name]) / 255 for name in names]
    for panel, (plane, axis, sides) in zip(figure.subplots(1, 3), _PLANES, strict=True):
        row_mm, column_mm = np.delete(volume.grid.spacing_kji, axis)
        shown = labels.take(centre[axis], axis)
        layout = {"aspect": row_mm / column_mm, "origin": "upper" if axis == 0 else "lower"}
        panel.imshow(volume.hu.take(centre[axis], axis), "gray", clim=window_for(names), **layout)
        tint = np.array([(0, 0, 0, 0), *((*colour, 0.22) for colour in colours)])
        panel.imshow(tint[shown], interpolation="nearest", **layout)
        for value, colour in enumerate(colours, 1):
            if (shown == value).any():
                panel.contour(shown == value, [0.5], colors=[colour], linewidths=0.8)
        for x, side in zip((0.02, 0.96), sides, strict=True):
            panel.text(x, 0.5, side, color="yellow", transform=panel.transAxes)
        panel.set_title(plane, color="white")
        panel.set_axis_off()
    keys = [Patch(color=colour, label=name) for name, colour in zip(names, colours, strict=True)]
    figure.legend(handles=keys, loc="outside lower center", ncols=6, frameon=False, labelcolor="white")
    figure.suptitle(title, color="white", parse_math=False)
    with replacing(path) as draft:
        figure.savefig(draft, format="png", dpi=100)


def window_for(names: Sequence[str]) -> tuple[int, int]:
    if any("lung" in name for name in names):
        return LUNG_WINDOW_HU
    return ANGIOGRAM_WINDOW_HU if "coronary_artery" in names else SOFT_WINDOW_HU


def focus_of(labels: np.ndarray) -> list[int]:
    step = 4 if np.count_nonzero(labels) > 500_000 else 1
    coarse = labels[::step, ::step, ::step]
    present = coarse[coarse > 0]
    if not present.size:
        return [n // 2 for n in labels.shape]
    parts, _ = ndimage.label(coarse == np.bincount(present).argmax())
    largest = np.argwhere(parts == np.bincount(parts[parts > 0]).argmax())
    # A curved vessel does not pass through its own middle.
    return (largest[np.abs(largest - np.median(largest, axis=0)).sum(axis=1).argmin()] * step).tolist()
