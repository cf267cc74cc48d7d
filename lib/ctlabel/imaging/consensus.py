"""The outline halfway between two readers' outlines."""

import numpy as np
from scipy import ndimage

from ctlabel.imaging.grid import Grid, grown
from ctlabel.imaging.mask import Mask, union


def consensus(one: Mask, other: Mask, grid: Grid, *, is_lesion: bool) -> Mask:
    """Keep what both outlined, and the nearer half of what only one did.

    A lesion that only one of them marked is kept whole, as it is easier to delete than to find again.
    """
    if not (one and other):
        return one | other
    if not is_lesion:
        return _halfway(one, other, grid) or one | other
    return union([_halfway(one & part, other & part, grid) or part for part in (one | other).pieces()])


def _halfway(one: Mask, other: Mask, grid: Grid) -> Mask:
    shared, either = one & other, one | other
    if not shared or shared == either:
        return shared
    box = grown(either.box, 1, grid.shape)
    inner, outer = shared.within(box), either.within(box)
    if outer.all():
        return either
    to_inner, to_outside = (ndimage.distance_transform_edt(part, grid.spacing_kji) for part in (~inner, outer))
    # Ties are common, as readers often differ by one voxel. Sharing them out keeps the volume between the two.
    is_even = sum(np.indices(outer.shape, np.int16, sparse=True)) % 2 == 0
    return Mask.of(outer & ((to_inner < to_outside) | ((to_inner == to_outside) & is_even)), box)
