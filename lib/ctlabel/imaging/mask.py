"""A binary mask kept as its bounding box, so that a nodule costs a few bytes however large the scan."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from ctlabel.imaging.grid import Box, bounding_box
from ctlabel.structures import in_drawing_order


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

    def within(self, box: Box) -> np.ndarray:
        array = np.zeros([part.stop - part.start for part in box], bool)
        shared = [(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(self.box, box, strict=True)]
        if all(start < stop for start, stop in shared):
            there, here = (
                tuple(
                    slice(start - part.start, stop - part.start)
                    for (start, stop), part in zip(shared, frame, strict=True)
                )
                for frame in (box, self.box)
            )
            array[there] = self.voxels[here]
        return array

    def indices(self) -> np.ndarray:
        """Rows of [z, y, x]."""
        return np.argwhere(self.voxels) + np.array([part.start for part in self.box])

    def overlap(self, other: "Mask") -> int:
        return int(np.count_nonzero(self.voxels & other.within(self.box)))

    def full(self, shape: tuple[int, ...]) -> np.ndarray:
        return self.within(tuple(slice(0, n) for n in shape))

    def differences(self, other: "Mask") -> int:
        box = box_around([self, other])
        return int(np.count_nonzero(self.within(box) ^ other.within(box)))


EMPTY = Mask((slice(0, 0),) * 3, np.zeros((0, 0, 0), bool))


def box_around(masks: Iterable[Mask]) -> Box:
    boxes = [mask.box for mask in masks if mask] or [EMPTY.box]
    return tuple(slice(min(b[axis].start for b in boxes), max(b[axis].stop for b in boxes)) for axis in range(3))


def separate(array: np.ndarray) -> list[Mask]:
    """Each connected lesion; voxels that share a corner belong together."""
    around = bounding_box(array)
    if around is None:
        return []
    parts, _ = ndimage.label(array[around], np.ones((3, 3, 3)))
    return [
        Mask.of(
            parts[box] == part,
            tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(around, box, strict=True)),
        )
        for part, box in enumerate(ndimage.find_objects(parts), 1)
    ]


def label_map(masks: Iterable[Mask], shape: tuple[int, ...]) -> np.ndarray:
    """1 inside any of them."""
    labels = np.zeros(shape, np.uint8)
    for mask in masks:
        labels[mask.box][mask.voxels] = 1
    return labels


def flatten(masks: Mapping[str, Mask], shape: tuple[int, ...]) -> tuple[np.ndarray, list[str]]:
    """One label map and its names, with contents drawn over their containers."""
    names = in_drawing_order(masks)
    labels = np.zeros(shape, np.uint8)
    for value, name in enumerate(names, 1):
        labels[masks[name].box][masks[name].voxels] = value
    return labels, names
