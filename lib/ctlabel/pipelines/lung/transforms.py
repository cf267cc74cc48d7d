"""The lung method's classical steps as MONAI dictionary transforms. They are tuned for voxels of 1.5 to 2.5 mm."""

import numpy as np
from monai.transforms import Compose

from ctlabel.pipelines.common.options import Option
from ctlabel.pipelines.common.transform import Stepd
from ctlabel.pipelines.lung.airways import airway_mask
from ctlabel.pipelines.lung.body import air_threshold, body_mask
from ctlabel.pipelines.lung.features import FEATURE_SETS, slice_features
from ctlabel.pipelines.lung.filling import fill_lungs
from ctlabel.pipelines.lung.separation import aerated_lungs


class BodyMaskd(Stepd):
    """The patient, without the table."""

    def __init__(self, image: str = "image", output: str = "body") -> None:
        super().__init__((image,), output)

    def compute(self, spacing_mm: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
        return body_mask(arrays[0], spacing_mm)


class ClusterAird(Stepd):
    """Air inside the body, by a threshold that two-means clustering chooses."""

    def __init__(self, image: str = "image", body: str = "body", output: str = "air") -> None:
        super().__init__((image, body), output)

    def compute(self, spacing_mm: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
        hu, body = arrays
        return body & (hu < air_threshold(hu, body))


class Airwaysd(Stepd):
    """The trachea and the large bronchi."""

    def __init__(self, image: str = "image", air: str = "air", body: str = "body", output: str = "airways") -> None:
        super().__init__((image, air, body), output)

    def compute(self, spacing_mm: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
        hu, air, body = arrays
        return airway_mask(hu, air, body, spacing_mm)


class SplitLungsd(Stepd):
    """Aerated lung without airways or other gas: 1 is right, 2 is left."""

    def __init__(
        self,
        image: str = "image",
        air: str = "air",
        body: str = "body",
        airways: str = "airways",
        output: str = "lungs",
    ) -> None:
        super().__init__((image, air, body, airways), output)

    def compute(self, spacing_mm: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
        hu, air, body, airways = arrays
        return aerated_lungs(hu, air, body, airways, spacing_mm)


class FillLungsd(Stepd):
    """Vessels, nodules and wall-attached nodules put back inside each lung."""

    def __init__(self, image: str = "image", lungs: str = "lungs", airways: str = "airways") -> None:
        super().__init__((image, lungs, airways), lungs)

    def compute(self, spacing_mm: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
        hu, sides, airways = arrays
        return fill_lungs(hu, sides, airways, spacing_mm)


def threshold_lungs() -> Compose:
    """All steps in order: from `image` to `body`, `air`, `airways` and `lungs`."""
    return Compose([BodyMaskd(), ClusterAird(), Airwaysd(), SplitLungsd(), FillLungsd()])


class FusedFeaturesd(Stepd):
    """The U-Net's input channels for each axial slice: `hu`, `colour`, `texture` or `fused`."""

    def __init__(self, image: str = "image", output: str = "features", feature_set: str = "fused") -> None:
        super().__init__((image,), output)
        self.feature_set = str(Option("feature_set", "fused", "", FEATURE_SETS).parse(feature_set))

    def compute(self, spacing_mm: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
        return np.stack([slice_features(plane.astype(np.float32), self.feature_set) for plane in arrays[0]], axis=1)
