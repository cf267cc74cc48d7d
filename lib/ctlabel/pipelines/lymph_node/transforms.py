"""The lymph node method's classical steps as MONAI dictionary transforms. They expect voxels of about 1 mm."""

import numpy as np

from ctlabel.pipelines.common.transform import Stepd
from ctlabel.pipelines.lymph_node.candidates import disc_filter, node_candidates
from ctlabel.pipelines.lymph_node.region import search_region


class SearchRegiond(Stepd):
    """Between the lungs, less spine and organs. `lungs` and `organs` are as `lung` and `mediastinum` draw them."""

    def __init__(
        self, image: str = "image", lungs: str = "lungs", organs: str = "organs", output: str = "region"
    ) -> None:
        super().__init__((image, lungs, organs), output)

    def compute(self, spacing_mm: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
        hu, lungs, organs = arrays
        return search_region(hu, lungs, organs, spacing_mm)


class DiscFilterd(Stepd):
    """Two channels: the Hessian disc response over four scales, and the disc's diameter in mm."""

    def __init__(self, image: str = "image", region: str = "region", output: str = "discs") -> None:
        super().__init__((image, region), output)

    def compute(self, spacing_mm: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
        return disc_filter(arrays[0], arrays[1] > 0, spacing_mm)


class NodeCandidatesd(Stepd):
    """One voxel for each candidate, holding its diameter in mm."""

    def __init__(self, discs: str = "discs", output: str = "candidates") -> None:
        super().__init__((discs,), output, channels=2)

    def compute(self, spacing_mm: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
        return node_candidates(arrays[0], arrays[1], spacing_mm)
