"""One score for a detector on one scan."""

from collections.abc import Sequence

import numpy as np

from ctlabel.imaging.mask import Mask

FALSE_POSITIVE_COST = 0.25  # of a missed lesion: deleting one takes a click, finding one takes a search


def detection_score(found: Sequence[Mask], lesions: Sequence[Mask], excused: np.ndarray | None) -> float:
    """1 if every lesion is touched and nothing else. A finding outside `excused` is false; None excuses all."""
    hits = sum(any(mask.overlap(lesion) for mask in found) for lesion in lesions)
    false = 0 if excused is None else sum(not excused[mask.box][mask.voxels].any() for mask in found)
    return (hits + 1) / (len(lesions) + 1 + FALSE_POSITIVE_COST * false)
