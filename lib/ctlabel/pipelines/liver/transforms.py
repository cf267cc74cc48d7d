"""The liver method's classical steps as MONAI dictionary transforms."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ctlabel.errors import Refusal
from ctlabel.imaging.mask import label_map
from ctlabel.pipelines.common.transform import ScanTransform, Stepd
from ctlabel.pipelines.liver.msdnp import SCALES, msdnp
from ctlabel.pipelines.liver.regions import cut_regions, place_regions


class PlaceRegionsd(Stepd):
    """Up to twelve squares of 38 x 38 pixels in even parenchyma."""

    def __init__(self, image: str = "image", liver: str = "liver", output: str = "regions") -> None:
        super().__init__((image, liver), output)

    def compute(self, spacing_mm: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
        return label_map(place_regions(arrays[0], arrays[1] > 0, spacing_mm), arrays[0].shape)


class MSDNPd(ScanTransform):
    """A tensor [region, scales * blocks**2 * 56]."""

    def __init__(
        self,
        image: str = "image",
        regions: str = "regions",
        output: str = "msdnp",
        *,
        scales: int = SCALES,
        blocks: int = 11,
    ) -> None:
        super().__init__((image, regions), output)
        self.scales, self.blocks = scales, blocks

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        grid, (hu, regions) = self.upright_arrays(data)
        spacing = grid.upright.spacing_kji
        squares = cut_regions(hu, regions > 0, spacing)
        if not len(squares):
            raise Refusal(f"{self.keys[1]!r} holds no region.")
        rows = [msdnp(one, float(spacing[1:].mean()), scales=self.scales, blocks=self.blocks) for one in squares]
        return {**data, self.output_key: torch.from_numpy(np.stack(rows))}
