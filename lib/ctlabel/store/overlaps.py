"""Recovering the voxels of a segment that others hide.

A label map has one value a voxel, so a nodule hides the lung under it, on the way to the viewer and on the way back.
A voxel that is missing from a segment was either erased or is hidden, and what was served tells which.
"""

from collections.abc import Mapping
from typing import Literal

from scipy import ndimage

from ctlabel.catalog.structures import BY_NAME, Structures
from ctlabel.imaging.grid import Grid, grown
from ctlabel.imaging.mask import EMPTY, Mask, box_around, lies_within, union
from ctlabel.imaging.morphology import connected_to, fill_holes
from ctlabel.store.bases import Base

# "flat": one label map, in which a later segment hides an earlier one.
# "layers": each segment is as the viewer has it, but the viewer was served a flat map and may paint one over another.
# "exact": nothing was ever flattened, and only the segments that were worked on are sent.
Form = Literal["flat", "layers", "exact"]


class Overlaps:
    """`submitted` is in the viewer's order, and `served` has the base that each segment started from."""

    def __init__(
        self, submitted: Mapping[str, Mask], served: Mapping[str, Base], form: Form, catalog: Structures
    ) -> None:
        self._submitted, self._served, self._form, self._catalog = submitted, served, form, catalog
        self._position = {name: position for position, name in enumerate(submitted)}

    def uncovered(self, name: str, base: Base | None) -> Mask:
        """Return the segment with the voxels of `base` that are hidden. Without a base, those are its holes."""
        visible = self.visible(name)
        if self._form == "exact":
            return visible
        if base is None or not base.mask:
            covers = [
                mask
                for other, mask in self._others(name)
                if self._catalog.may_lie_on(other, name) or _may_lie_in(other, name)
            ]
            return _with_holes(visible, covers)
        if visible == base.shown:
            return base.mask
        missing = base.mask - visible
        covered = {other: over for other, mask in self._others(name) if (over := missing & mask)}
        kept = union([self._kept_under(other, over, name, base) for other, over in covered.items()])
        if not visible and base.shown - kept:
            return EMPTY
        own = _with_holes(visible | kept, [over for other, over in covered.items() if _may_lie_in(other, name)])
        return self._with_vacated(name, base, own, missing - union(list(covered.values())))

    def visible(self, name: str) -> Mask:
        return self._submitted.get(name, EMPTY)

    def is_unedited(self, name: str, result: Base) -> bool:
        """Tell whether the segment is that result, but for what other segments hide."""
        return self.visible(name).count <= result.mask.count and self.uncovered(name, result) == result.mask

    def obscured_by(self, name: str, base: Base) -> str | None:
        """Name a larger segment that lies over this one in the submit, although the viewer showed them both."""
        return next(
            (
                other
                for other, mask in self._others(name)
                if self._is_drawn_over(other, name)
                and other in self._served
                and mask.count > base.mask.count
                and not self._catalog.may_lie_on(other, name)
                and (base.shown & mask).overlap(self._served[other].shown)
            ),
            None,
        )

    def _kept_under(self, other: str, over: Mask, name: str, base: Base) -> Mask:
        """Return the part of `over`, where `other` now shows, that still belongs to `name`."""
        theirs = self._served.get(other)
        if self._catalog.may_lie_on(other, name):
            return over
        if theirs is None:
            return EMPTY
        if name not in BY_NAME and self._form == "flat" and lies_within(theirs.mask, base.mask):
            return over  # a lung may grow inside a body contour
        # Otherwise, painting one structure over another moves the voxel. Only an overlap that was served is kept.
        hidden_as_served = (over & theirs.mask) - base.shown
        return hidden_as_served | (over & theirs.shown) if self._is_drawn_over(other, name) else hidden_as_served

    def _with_vacated(self, name: str, base: Base, own: Mask, cleared: Mask) -> Mask:
        """Where a nodule was deleted, the lung that it hid comes back, unless the lung around it was erased too."""
        lay_on_it = [
            cleared & theirs.shown
            for other, theirs in self._served.items()
            if not self._catalog.exclude_each_other(other, name)
            and other != name
            and theirs.mask.count < base.mask.count
        ]
        vacated = union([cleared - base.shown, *lay_on_it])
        if not vacated:
            return own
        box = box_around([own, vacated])
        seeds, candidates = own.within(box), vacated.within(box)
        return Mask.of(connected_to(seeds | candidates, seeds), box)

    def _is_drawn_over(self, other: str, name: str) -> bool:
        return self._form == "flat" and self._position[other] > self._position.get(name, len(self._position))

    def _others(self, name: str) -> list[tuple[str, Mask]]:
        return [(other, mask) for other, mask in self._submitted.items() if other != name and mask]


def under_scribbles(segment: Mask, scribbles: Mask, grid: Grid) -> Mask:
    """Add to a segment the voxels that scribbles hide in a label map: those nearest to a visible one of its own."""
    hidden = []
    for scribble in scribbles.pieces():
        box = grown(scribble.box, 1, grid.shape)
        visible, covered = segment.within(box), scribble.within(box)
        if visible.any():
            nearest = ndimage.distance_transform_edt(covered, grid.spacing_kji, False, True)
            hidden.append(Mask.of(visible[*nearest] & covered, box))
    return union([segment, *hidden])


def _may_lie_in(other: str, name: str) -> bool:
    """A structure outside the table lies in one of the table's only where that encloses it, as a lung does a scar."""
    return other not in BY_NAME and name in BY_NAME


def _with_holes(mask: Mask, covers: list[Mask]) -> Mask:
    """Add the enclosed holes of `mask`, as far as `covers` fill them."""
    if not mask or not covers:
        return mask
    covered = union([Mask.of(cover.within(mask.box), mask.box) for cover in covers]) - mask
    return mask | (Mask.of(fill_holes(mask.voxels), mask.box) & covered) if covered else mask
