"""A binary mask kept as its bounding box, so that a nodule costs a few bytes however large the scan."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from ctlabel.catalog.structures import in_drawing_order
from ctlabel.imaging.grid import Box, bounding_box, uncropped
from ctlabel.imaging.morphology import label_parts


@dataclass(frozen=True, eq=False)
class Mask:
    """`voxels` fills `box` of an upright grid and touches every face of it. Equal masks have equal digests."""

    box: Box
    voxels: np.ndarray

    @classmethod
    def of(cls, array: np.ndarray, at: Box | None = None) -> "Mask":
        """`array` fills the box `at`, or the whole grid."""
        tight = bounding_box(array)
        if tight is None:
            return EMPTY
        starts = [part.start for part in at] if at else [0, 0, 0]
        box = tuple(slice(int(t.start + start), int(t.stop + start)) for t, start in zip(tight, starts, strict=True))
        return cls(box, np.array(array[tight], bool, order="C"))

    @classmethod
    def filling(cls, box: Box) -> "Mask":
        return cls(box, np.broadcast_to(True, [part.stop - part.start for part in box]))

    @cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self.voxels))

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr(self.box).encode() + np.packbits(self.voxels).tobytes()).hexdigest()[:32]

    def __bool__(self) -> bool:
        return bool(self.voxels.size)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mask) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __or__(self, other: "Mask") -> "Mask":
        box = box_around([self, other])
        return Mask.of(self.within(box) | other.within(box), box)

    def __and__(self, other: "Mask") -> "Mask":
        box = _shared_box(self.box, other.box)
        return Mask.of(self.within(box) & other.within(box), box) if box else EMPTY

    def __sub__(self, other: "Mask") -> "Mask":
        return Mask.of(self.voxels & ~other.within(self.box), self.box) if _shared_box(self.box, other.box) else self

    def cropped(self, box: Box) -> "Mask":
        """Return the part of the mask that lies in `box`."""
        shared = _shared_box(self.box, box)
        return Mask.of(self.within(shared), shared) if shared else EMPTY

    def within(self, box: Box) -> np.ndarray:
        array = np.zeros([part.stop - part.start for part in box], bool)
        shared = _shared_box(self.box, box)
        if shared:
            there, here = (
                tuple(slice(s.start - part.start, s.stop - part.start) for s, part in zip(shared, frame, strict=True))
                for frame in (box, self.box)
            )
            array[there] = self.voxels[here]
        return array

    def indices(self) -> np.ndarray:
        """Rows of [z, y, x]."""
        return np.argwhere(self.voxels) + np.array([part.start for part in self.box])

    def axial_slices(self) -> set[int]:
        return set((np.flatnonzero(self.voxels.any(axis=(1, 2))) + self.box[0].start).tolist())

    def overlap(self, other: "Mask") -> int:
        box = _shared_box(self.box, other.box)
        return int(np.count_nonzero(self.within(box) & other.within(box))) if box else 0

    def pieces(self) -> list["Mask"]:
        """Split the mask into its separate lesions."""
        return separate(self.voxels, self.box)

    def full(self, shape: tuple[int, ...]) -> np.ndarray:
        return self.within(tuple(slice(0, n) for n in shape))

    def differences(self, other: "Mask") -> int:
        return self.count + other.count - 2 * self.overlap(other)


EMPTY = Mask((slice(0, 0),) * 3, np.zeros((0, 0, 0), bool))


def box_around(masks: Iterable[Mask]) -> Box:
    boxes = [mask.box for mask in masks if mask] or [EMPTY.box]
    return tuple(slice(min(b[axis].start for b in boxes), max(b[axis].stop for b in boxes)) for axis in range(3))


def _shared_box(first: Box, second: Box) -> Box | None:
    box = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True))
    return box if all(part.start < part.stop for part in box) else None


def lies_within(inner: Mask, outer: Mask) -> bool:
    """Tell whether `inner` is the smaller, and lies mostly in `outer`."""
    return inner.count < outer.count and 2 * inner.overlap(outer) > inner.count


def union(masks: Sequence[Mask]) -> Mask:
    box = box_around(masks)
    voxels = EMPTY.within(box)
    for mask in filter(None, masks):
        place = (slice(a.start - b.start, a.stop - b.start) for a, b in zip(mask.box, box, strict=True))
        voxels[tuple(place)] |= mask.voxels
    return Mask.of(voxels, box)


def separate(array: np.ndarray, at: Box | None = None) -> list[Mask]:
    """Find each connected lesion; voxels that share a corner belong together. `array` fills `at`, or the grid."""
    around = bounding_box(array)
    if around is None:
        return []
    parts, _ = label_parts(array[around], by_corners=True)
    place = uncropped(around, at) if at else around
    return [
        Mask.of(parts[box] == part, uncropped(box, place)) for part, box in enumerate(ndimage.find_objects(parts), 1)
    ]


def label_map(masks: Iterable[Mask], shape: tuple[int, ...]) -> np.ndarray:
    """1 inside any of them."""
    labels = np.zeros(shape, np.uint8)
    for mask in masks:
        labels[mask.box][mask.voxels] = 1
    return labels


def label_type(names: int) -> type[np.uint8] | type[np.uint16]:
    """Return the smallest voxel type that has a value for each of so many names."""
    return np.uint8 if names < 256 else np.uint16


def largest_first(masks: Mapping[str, Mask]) -> list[str]:
    """Order the names for painting, so that a structure is never hidden by a larger one around it."""
    return sorted(in_drawing_order(masks), key=lambda name: -masks[name].count)


def flatten(masks: Mapping[str, Mask], shape: tuple[int, ...]) -> tuple[np.ndarray, list[str]]:
    """Make one label map, and list its names in order of value. Where masks overlap, the smaller one shows."""
    names = in_drawing_order(masks)
    return paint(masks, names, shape), names


def paint(masks: Mapping[str, Mask], names: Sequence[str], shape: tuple[int, ...]) -> np.ndarray:
    """Make a label map in which value n is the nth of `names`. Where masks overlap, the smaller one shows."""
    values = {name: value for value, name in enumerate(names, 1)}
    labels = np.zeros(shape, label_type(len(names)))
    for name in largest_first(masks):
        labels[masks[name].box][masks[name].voxels] = values[name]
    return labels


def visible_parts(masks: Mapping[str, Mask]) -> dict[str, Mask]:
    """Return what `flatten` shows of each mask."""
    order, visible = largest_first(masks), dict(masks)
    for position, name in enumerate(order):
        visible[name] -= union([masks[name] & masks[top] for top in order[position + 1 :]])
    return visible


def in_layers(masks: Mapping[str, Mask]) -> list[list[str]]:
    """Share the names out among a few layers, so that no two masks of one layer overlap."""
    layers: list[list[str]] = []
    for name in in_drawing_order(masks):
        free = next((layer for layer in layers if not any(masks[name].overlap(masks[n]) for n in layer)), None)
        if free is None:
            layers.append([name])
        else:
            free.append(name)
    return layers
