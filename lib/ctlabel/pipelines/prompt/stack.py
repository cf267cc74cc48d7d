"""A scan seen as a stack of slices along any of its axes, so that one piece of code serves all three planes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ctlabel.imaging.grid import Box, Grid
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.volume import Volume


@dataclass(frozen=True)
class Stack:
    """`hu` is [slice, row, column]: the upright scan with `axis` swapped to the front. `spacing` is in that order."""

    hu: np.ndarray
    spacing: np.ndarray
    axis: int

    @classmethod
    def of(cls, volume: Volume, axis: int) -> Self:
        return cls(volume.hu.swapaxes(0, axis), volume.grid.spacing_kji[_order(axis)], axis)

    @property
    def grid(self) -> Grid:
        return Grid(self.hu.shape[::-1], tuple(self.spacing[::-1].tolist()))

    def turn_box(self, box: Box) -> Box:
        """Bring a box from the upright scan to the stack, or back."""
        return tuple(box[axis] for axis in _order(self.axis))

    def turn(self, mask: Mask) -> Mask:
        """Bring a mask from the upright scan to the stack, or back."""
        return Mask.of(mask.voxels.swapaxes(0, self.axis), self.turn_box(mask.box)) if self.axis else mask

    def whole_slice(self, number: int) -> Box:
        return (slice(number, number + 1), *(slice(0, n) for n in self.hu.shape[1:]))

    def window(self, around: Box, side_mm: float) -> Box:
        """Return a square in the slice of `around`, with the same centre. It may reach past the scan."""
        halves = np.ceil(side_mm / 2 / self.spacing[1:]).astype(int).tolist()
        centres = [(part.start + part.stop) // 2 for part in around[1:]]
        return (around[0], *(slice(c - half, c + half) for c, half in zip(centres, halves, strict=True)))

    def pixels(self, window: Box) -> np.ndarray:
        """Return the values of a window as [row, column]. Past the scan, its edge is repeated."""
        plane = self.hu[window[0].start]
        rows, columns = (
            np.arange(w.start, w.stop).clip(0, n - 1) for w, n in zip(window[1:], plane.shape, strict=True)
        )
        return plane[np.ix_(rows, columns)].astype(np.float32)

    def mask_of(self, pixels: np.ndarray, window: Box) -> Mask:
        """Make a mask of a window's pixels, without those past the scan."""
        return Mask.of(pixels[None], window).cropped(self.whole_slice(window[0].start))

    def extent_mm(self, box: Box) -> np.ndarray:
        return np.array([part.stop - part.start for part in box]) * self.spacing

    def radius_mm(self, outline: Mask) -> float:
        """Return the radius of a disc with the area of an outline in one slice."""
        return float(np.sqrt(outline.count * self.spacing[1:].prod() / np.pi))


def _order(axis: int) -> list[int]:
    order = [0, 1, 2]
    order[0], order[axis] = axis, 0
    return order
