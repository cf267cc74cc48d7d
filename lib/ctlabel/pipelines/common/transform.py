"""The base of the classical steps as MONAI dictionary transforms."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform

from ctlabel.errors import Refusal
from ctlabel.imaging.grid import Grid

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


class ScanTransform(Transform):
    """Reads `keys` and writes `output_key`.

    Entries are MetaTensors [channel, i, j, k] in any axis order, as `LoadImaged(ensure_channel_first=True)` gives
    them, with a scan in HU.
    """

    def __init__(self, keys: tuple[str, ...], output_key: str, *, channels: int = 1) -> None:
        self.keys, self.output_key, self.channels = keys, output_key, channels

    def upright_arrays(self, data: Mapping[str, Any]) -> tuple[Grid, list[np.ndarray]]:
        """The entries' own grid, and each of their channels upright."""
        scan = data[self.keys[0]]
        if not isinstance(scan, MetaTensor) or scan.ndim != 4 or len(scan) != self.channels:
            shape = f"[{self.channels}, i, j, k]"
            raise Refusal(f"{self.keys[0]!r} must be a MetaTensor {shape}; load it with ensure_channel_first=True.")
        affine = np.asarray(scan.affine.cpu(), float)
        if scan.meta.get("space", "RAS") == "RAS":
            affine = _RAS_TO_LPS @ affine
        grid = Grid.from_steps(scan.shape[1:], affine[:3, :3], affine[:3, 3])
        channels = [to_array(data[key], n) for key in self.keys for n in range(self.channels)]
        return grid, [np.ascontiguousarray(grid.to_upright(channel)) for channel in channels]


class Stepd(ScanTransform):
    """A step whose result is an image, which returns to the grid of the entries."""

    @abstractmethod
    def compute(self, spacing_mm: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
        """[z, y, x] arrays in; one such array, or a stack of channels, out."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        grid, arrays = self.upright_arrays(data)
        channels = self.compute(grid.upright.spacing_kji, *arrays).reshape(-1, *grid.upright.shape)
        stacked = np.stack([grid.from_upright(channel) for channel in channels])
        result = torch.from_numpy(np.ascontiguousarray(stacked)).permute(0, 3, 2, 1)
        return {**data, self.output_key: MetaTensor(result, meta=dict(data[self.keys[0]].meta))}


def to_meta_tensor(array: np.ndarray, grid: Grid) -> MetaTensor:
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = grid.steps_mm, grid.origin_lps_mm
    return MetaTensor(torch.from_numpy(array).permute(2, 1, 0)[None], affine=torch.from_numpy(_RAS_TO_LPS @ affine))


def to_array(tensor: torch.Tensor, channel: int = 0) -> np.ndarray:
    """[k, j, i]"""
    return np.asarray(tensor.detach().cpu().numpy())[channel].T
