"""The base of the classical steps as MONAI dictionary transforms."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform

from ctlabel.errors import Refusal
from ctlabel.imaging.grid import Grid

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


class Stepd(Transform):
    """Reads `keys` and writes `output_key`.

    Entries are one-channel MetaTensors [1, i, j, k] in any axis order, as `LoadImaged(ensure_channel_first=True)`
    gives them; the first is the scan in HU. `compute` sees them upright, and its result returns to their grid.
    """

    def __init__(self, keys: tuple[str, ...], output_key: str) -> None:
        self.keys, self.output_key = keys, output_key

    @abstractmethod
    def compute(self, spacing_mm: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
        """[z, y, x] arrays in; one such array, or a stack of channels, out."""

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        scan = data[self.keys[0]]
        if not isinstance(scan, MetaTensor) or scan.ndim != 4 or len(scan) != 1:
            raise Refusal(
                f"{self.keys[0]!r} must be a MetaTensor [1, i, j, k]; load it with ensure_channel_first=True."
            )
        affine = np.asarray(scan.affine.cpu(), float)
        if scan.meta.get("space", "RAS") == "RAS":
            affine = _RAS_TO_LPS @ affine
        grid = Grid.from_steps(scan.shape[1:], affine[:3, :3], affine[:3, 3])
        arrays = [np.ascontiguousarray(grid.to_upright(to_array(data[key]))) for key in self.keys]
        channels = self.compute(grid.upright.spacing_kji, *arrays).reshape(-1, *grid.upright.shape)
        stacked = np.stack([grid.from_upright(channel) for channel in channels])
        result = torch.from_numpy(np.ascontiguousarray(stacked)).permute(0, 3, 2, 1)
        return {**data, self.output_key: MetaTensor(result, meta=dict(scan.meta))}


def to_meta_tensor(array: np.ndarray, grid: Grid) -> MetaTensor:
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = grid.steps_mm, grid.origin_lps_mm
    return MetaTensor(torch.from_numpy(array).permute(2, 1, 0)[None], affine=torch.from_numpy(_RAS_TO_LPS @ affine))


def to_array(tensor: torch.Tensor) -> np.ndarray:
    """[k, j, i] of the first channel."""
    return np.asarray(tensor.detach().cpu().numpy())[0].T
