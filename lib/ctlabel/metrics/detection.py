"""One score for a detector on one scan."""

from collections.abc import Sequence

import numpy as np

from ctlabel.imaging.mask import Mask

FALSE_POSITIVE_COST = 0.25  # of a missed lesion: deleting one takes a click, finding one takes a search
MIN_SHARE_ON_LESION = 0.04  # of a finding: about three times the lesion's width. A wider blob points at nothing


def detection_score(found: Sequence[Mask], lesions: Sequence[Mask], excused: np.ndarray | None) -> float:
    """Return 1 if every lesion is found and nothing else. A finding off `excused` is false; None excuses all."""
    hits = sum(any(_is_on(mask, mask.overlap(lesion)) for mask in found) for lesion in lesions)
    false = 0 if excused is None else sum(not _is_on(mask, int(excused[mask.box][mask.voxels].sum())) for mask in found)
    return (hits + 1) / (len(lesions) + 1 + FALSE_POSITIVE_COST * false)


def _is_on(finding: Mask, shared_voxels: int) -> bool:
    return shared_voxels > MIN_SHARE_ON_LESION * finding.count
