"""Boxes around lesions, as 3D Slicer's markups files hold them."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any

import numpy as np

from ctlabel.errors import Refusal, TooLarge
from ctlabel.imaging.grid import Grid, grown
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.morphology import dilate, largest_component

MAX_BOXES, MAX_SIDE_MM, MAX_BYTES = 1000, 200, 20_000_000
_SCHEMA = "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.3.json#"
_SIGNS = {"LPS": np.array([1, 1, 1]), "RAS": np.array([-1, -1, 1])}


@dataclass(frozen=True, order=True)
class LesionBox:
    """In LPS mm. `orientation` is a row-major matrix whose columns are the box's axes."""

    center: tuple[float, ...]
    size: tuple[float, ...]
    orientation: tuple[float, ...] = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)

    @classmethod
    def around(cls, lesion: Mask, grid: Grid) -> "LesionBox":
        points, voxel = grid.to_lps(lesion.indices()[:, ::-1]), np.abs(grid.steps_mm).sum(axis=1)
        return cls(_rounded((points.min(axis=0) + points.max(axis=0)) / 2), _rounded(np.ptp(points, axis=0) + voxel))

    def ellipsoid(self, grid: Grid) -> Mask:
        """The one that fits inside, and at least the voxel at its centre. Empty if that is not on the grid."""
        centre, radii, axes = np.array(self.center), np.array(self.size) / 2, np.reshape(self.orientation, (3, 3))
        if np.any(np.abs(grid.to_index(centre) - (np.array(grid.size_ijk) - 1) / 2) > np.array(grid.size_ijk) / 2):
            return EMPTY
        box = grid.box_around(centre + (np.array(list(product((-1, 1), repeat=3))) * radii) @ axes.T)
        near = grid.cropped(box)
        first, steps = (np.array(near.origin_lps_mm) - centre) @ axes / radii, near.steps_mm.T @ axes / radii
        k, j, i = np.indices(near.shape, np.float32, sparse=True)
        reach = sum((first[n] + i * steps[0, n] + j * steps[1, n] + k * steps[2, n]) ** 2 for n in range(3))
        return Mask.of(np.less_equal(reach, max(1, np.min(reach))), box)


def ellipsoids(boxes: Sequence[LesionBox], grid: Grid, name: str) -> Mask:
    """Larger ones are cut free of smaller ones that they touch, so that each stays a lesion of its own."""
    drawn = np.zeros(grid.shape, bool)
    for box in sorted(boxes, key=lambda box: (np.prod(box.size), box)):
        mask = box.ellipsoid(grid)
        if not mask:
            raise Refusal(f"The box at {list(box.center)} mm lies outside {name}; it may be left from another study.")
        near = grown(mask.box, 1, grid.shape)
        own = mask.within(near) & ~dilate(drawn[near], 1.8, 1.0)
        drawn[near] |= largest_component(own)
    return Mask.of(drawn)


def to_markups(boxes: Sequence[LesionBox], label: str) -> str:
    shared = {"type": "ROI", "roiType": "Box", "coordinateSystem": "LPS", "coordinateUnits": "mm"}
    markups = [
        {"name": f"{label} {number}", **shared, **asdict(box), "controlPoints": [{"id": "1", "position": box.center}]}
        for number, box in enumerate(boxes, 1)
    ]
    return json.dumps({"@schema": _SCHEMA, "markups": markups}, indent=1)


def from_markups(content: bytes | str, name: str) -> list[LesionBox]:
    """Without repeats, and without the box of no size that Slicer's plugin always sends."""
    if len(content) > MAX_BYTES:
        raise TooLarge(f"{name} is over the limit of 20 MB for boxes.")
    try:
        markups = json.loads(content)["markups"]
        if len(markups) > MAX_BOXES:
            raise TooLarge(f"{name} has {len(markups)} boxes; the limit is {MAX_BOXES}.")
        boxes = {_box(markup) for markup in markups if markup.get("type", "ROI") == "ROI"}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        raise Refusal(f"{name} is not a Slicer markups file of ROI boxes, each with a center and a size.") from error
    if large := [box for box in boxes if max(box.size) > MAX_SIDE_MM]:
        raise Refusal(f"{name} has a box of {max(large[0].size):.0f} mm, too large for a lesion; delete it.")
    return sorted(box for box in boxes if min(box.size) > 0)


def _box(markup: dict[str, Any]) -> LesionBox:
    signs = _SIGNS[markup.get("coordinateSystem", "LPS")]
    centre, size = (np.array(markup[key], float).reshape(3) for key in ("center", "size"))
    axes = signs[:, None] * np.array(markup.get("orientation", np.eye(3)), float).reshape(3, 3)
    if not (np.isfinite(centre).all() and (size >= 0).all() and np.allclose(axes.T @ axes, np.eye(3), atol=0.01)):
        raise ValueError("not a box")
    # An axis and its opposite give the same box.
    return LesionBox(_rounded(signs * centre), _rounded(size), _rounded(axes * np.where(np.diag(axes) < 0, -1, 1), 5))


def _rounded(values: np.ndarray, decimals: int = 3) -> tuple[float, ...]:
    return tuple((np.round(values.ravel(), decimals) + 0.0).tolist())
