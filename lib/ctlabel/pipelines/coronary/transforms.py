"""The coronary method's classical steps as MONAI dictionary transforms."""

import numpy as np

from ctlabel.pipelines.common.transform import Stepd
from ctlabel.pipelines.coronary.crf import CrfSettings, refine
from ctlabel.pipelines.coronary.trees import without_fragments
from ctlabel.pipelines.coronary.vesselness import vesselness


class DenseCRFd(Stepd):
    """Refines each voxel's chance of being vessel, by a fully connected CRF whose kernels are in mm and HU."""

    def __init__(self, image: str = "image", chances: str = "chances", settings: CrfSettings | None = None) -> None:
        super().__init__((image, chances), chances)
        self.settings = settings or CrfSettings()

    def compute(self, spacing_mm: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
        return refine(arrays[0], arrays[1], spacing_mm, self.settings)


class Vesselnessd(Stepd):
    """Frangi's measure at three scales."""

    def __init__(self, image: str = "image", output: str = "vesselness", blood_hu: float = 400) -> None:
        super().__init__((image,), output)
        self.blood_hu = blood_hu

    def compute(self, spacing_mm: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
        return vesselness(arrays[0], self.blood_hu, spacing_mm)


class KeepTreesd(Stepd):
    """The voxels with a chance over a half, less fragments that belong to no tree."""

    def __init__(self, chances: str = "chances", output: str = "arteries") -> None:
        super().__init__((chances,), output)

    def compute(self, spacing_mm: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
        return without_fragments(arrays[0] > 0.5, spacing_mm)
