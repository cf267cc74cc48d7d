"""An overlay of a label map on its scan."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy import ndimage

from ctlabel.catalog.colours import colours_of
from ctlabel.files import replacing
from ctlabel.imaging.grid import grown
from ctlabel.imaging.volume import Volume

LUNG_WINDOW_HU, SOFT_WINDOW_HU, ANGIOGRAM_WINDOW_HU = (-1150, 350), (-160, 240), (-200, 700)
LESIONS_A_ROW, MAX_LESIONS, MAX_KEYS = 8, 160, 32
# Title, array axis, and the patient's sides at the left and right of the picture, as radiologists view them.
_PLANES = (("Axial", 0, "RL"), ("Coronal", 1, "RL"), ("Sagittal", 2, "AP"))


def write_preview(
    volume: Volume,
    labels: np.ndarray,
    names: Sequence[str],
    findings: Sequence[Mapping[str, Any]],
    title: str,
    path: Path,
) -> None:
    """Draw three planes through the largest labelled part, and under them each lesion. `labels` is upright."""
    lesions = [finding for finding in findings if "long_axis_mm" in finding]
    rows = -(-min(len(lesions), MAX_LESIONS) // LESIONS_A_ROW)
    figure = Figure(figsize=(15, 6 + 2.2 * rows), facecolor="black", layout="constrained")
    places = figure.add_gridspec(1 + rows, 3 * LESIONS_A_ROW, height_ratios=[2.5, *[1] * rows])
    centre, by_name = focus_of(labels), colours_of(names)
    colours = [np.array(by_name[name]) / 255 for name in names]
    for plane, axis, sides in _PLANES:
        panel = figure.add_subplot(places[0, axis * LESIONS_A_ROW : (axis + 1) * LESIONS_A_ROW])
        row_mm, column_mm = np.delete(volume.grid.spacing_kji, axis)
        layout = {"aspect": row_mm / column_mm, "origin": "upper" if axis == 0 else "lower"}
        hu, shown = volume.hu.take(centre[axis], axis), labels.take(centre[axis], axis)
        panel.imshow(hu, "gray", clim=window_for(names), **layout)
        tint = np.array([(0, 0, 0, 0), *((*colour, 0.22) for colour in colours)])
        panel.imshow(tint[shown], interpolation="nearest", **layout)
        _outline(panel, shown, colours, plane)
        for x, side in zip((0.02, 0.96), sides, strict=True):
            panel.text(x, 0.5, side, color="yellow", transform=panel.transAxes)
    for number, lesion in enumerate(lesions[:MAX_LESIONS]):
        row, column = divmod(number, LESIONS_A_ROW)
        panel = figure.add_subplot(places[1 + row, 3 * column : 3 * column + 3])
        at = (
            np.rint(volume.grid.to_index(lesion["centre_lps_mm"])[::-1]).astype(int).clip(0, np.array(labels.shape) - 1)
        )
        reach = np.array([0, 1, 1]) * max(35, 0.8 * lesion["long_axis_mm"]) / volume.grid.spacing_kji
        box = grown(tuple(slice(c, c + 1) for c in at), reach, labels.shape)
        panel.imshow(volume.hu[box][0], "gray", clim=window_for([lesion["label"]]))
        size, place = (
            f"{lesion['long_axis_mm']} x {lesion['short_axis_mm']} mm",
            ",".join(map(str, lesion["centre_ijk"])),
        )
        _outline(panel, labels[box][0], colours, f"{lesion['label']}\n{size} at {place}", fontsize=8)
    keys = [Patch(color=colour, label=name) for name, colour in zip(names, colours, strict=True)]
    legend = figure.legend(
        handles=keys[:MAX_KEYS], loc="outside lower center", ncols=8, frameon=False, labelcolor="white"
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    more = f" The first {MAX_LESIONS} of {len(lesions)} lesions are shown." * (len(lesions) > MAX_LESIONS)
    figure.suptitle(textwrap.fill(title + more, 190), color="white", fontsize=10, parse_math=False)
    with replacing(path) as draft:
        figure.savefig(draft, format="png", dpi=100)


def _outline(panel: Axes, labels: np.ndarray, colours: Sequence[np.ndarray], title: str, **style: Any) -> None:
    for value in np.unique(labels[labels > 0]) if min(labels.shape) > 1 else ():
        panel.contour(labels == value, [0.5], colors=[colours[value - 1]], linewidths=0.8)
    panel.set_title(title, color="white", parse_math=False, **style)
    panel.set_axis_off()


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
