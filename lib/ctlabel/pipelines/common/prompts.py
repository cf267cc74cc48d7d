"""What an annotator has said of one structure, on the scan's upright grid."""

from dataclasses import dataclass

from ctlabel.imaging.grid import Box
from ctlabel.imaging.mask import EMPTY, Mask


@dataclass(frozen=True)
class Prompts:
    """`inside` and `outside` are strokes, each one connected; a point is a stroke of one voxel.

    A box that is one voxel thick says that the structure fills it in that slice, and any other that it fills it in 3D.
    Nothing changes outside `limit`. `previous` is the segment before these prompts; `settled` and `settled_boxes` are
    earlier prompts that it came from, whose voxels stay as they are.
    """

    inside: tuple[Mask, ...] = ()
    outside: tuple[Mask, ...] = ()
    boxes: tuple[Box, ...] = ()
    limit: Box | None = None
    settled: tuple[Mask, ...] = ()
    settled_boxes: tuple[Box, ...] = ()
    previous: Mask = EMPTY

    def __len__(self) -> int:
        return len(self.inside) + len(self.outside) + len(self.boxes)
