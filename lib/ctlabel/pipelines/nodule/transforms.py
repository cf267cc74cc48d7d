"""The nodule method's classical steps as MONAI dictionary transforms. Both expect voxels of 1 mm (use `Spacingd`)."""

import numpy as np

from ctlabel.pipelines.common.transform import Stepd
from ctlabel.pipelines.nodule.candidates import find_candidates
from ctlabel.pipelines.nodule.dense import scaled_lungs


class ScaleLungsd(Stepd):
    """The published preprocessing: bone and table removed, and the lungs scaled from 0 to 1."""

    def __init__(self, image: str = "image", lungs: str = "lungs", output: str = "scaled") -> None:
        super().__init__((image, lungs), output)

    def compute(self, spacing_mm: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
        return scaled_lungs(arrays[0], arrays[1] > 0)


class NoduleCandidatesd(Stepd):
    """Each bright blob's diameter in voxels, at its centre; 0 elsewhere."""

    def __init__(self, image: str = "image", lungs: str = "lungs", output: str = "candidates") -> None:
        super().__init__((image, lungs), output)

    def compute(self, spacing_mm: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
        rows = find_candidates(arrays[0], arrays[1] > 0)[::-1]
        diameters = np.zeros(arrays[0].shape, np.float32)
        diameters[tuple(rows[:, :3].astype(int).T)] = rows[:, 3]
        return diameters
