"""A person's label of one structure, as training and scoring read it."""

from dataclasses import dataclass

import numpy as np

from ctlabel.metrics.overlap import dice


@dataclass(frozen=True)
class Truth:
    """Outside a mask that is not `complete`, nothing is known, except on any axial `slices` that were labelled whole.

    A mask that is not `outlined` holds balls drawn from centres and diameters. One that is not `corrected` is a
    model's result that a person accepted.
    """

    mask: np.ndarray
    complete: bool = True
    outlined: bool = True
    slices: tuple[int, ...] = ()
    corrected: bool = True

    def agreement(self, result: np.ndarray) -> float:
        """Return Dice over what is known. Where only some lesions are labelled, that is how much of them is found."""
        if self.slices:
            return dice(result[list(self.slices)], self.mask[list(self.slices)])
        return dice(result if self.complete else result & self.mask, self.mask)
