"""The published three-view network, and the views that it looks at."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ctlabel.networks.runtime import infer
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.lymph_node.candidates import WINDOW_HU

SIDE, PIXEL_MM = 32, 1.4
VIEWS = {"three": 3, "axial": 1}
_PLANES = ((1, 2), (0, 2), (0, 1))  # axial, coronal and sagittal


class MultiViewNet(nn.Module):
    """[n, 3, 32, 32] in HU to one logit. Each view has its own seven convolutions."""

    def __init__(self, views: int = 3) -> None:
        super().__init__()
        self.towers = nn.ModuleList(_tower() for _ in range(views))
        self.decide = nn.Sequential(nn.Dropout(0.5), nn.Linear(views * 128 * 16, 1))

    def forward(self, hu: torch.Tensor) -> torch.Tensor:
        x = ((hu - WINDOW_HU[0]) / (WINDOW_HU[1] - WINDOW_HU[0])).clamp(0, 1)
        return self.decide(torch.cat([tower(x[:, n : n + 1]) for n, tower in enumerate(self.towers)], dim=1))[:, 0]


def _tower() -> nn.Sequential:
    layers: list[nn.Module] = []
    for number, (inputs, outputs) in enumerate(
        zip((1, 16, 16, 32, 32, 64, 64), (16, 16, 32, 32, 64, 64, 128), strict=True)
    ):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
        layers += [nn.MaxPool2d(2)] * (number % 2)
    return nn.Sequential(*layers, nn.Flatten())


def cut_views(hu: np.ndarray, centres: np.ndarray, side: int = SIDE, turns: np.ndarray | None = None) -> np.ndarray:
    """[n, 3, side, side] from a scan at 1 mm. `turns` holds a 3x3 matrix for each centre."""
    steps = (np.arange(side) - (side - 1) / 2) * PIXEL_MM
    offsets = np.zeros((3, side, side, 3), np.float32)
    for view, (down, across) in enumerate(_PLANES):
        offsets[view, :, :, down], offsets[view, :, :, across] = steps[:, None], steps
    turns = np.broadcast_to(np.eye(3) if turns is None else turns, (len(centres), 3, 3)).astype(np.float32)
    points = offsets.reshape(-1, 3) @ turns.transpose(0, 2, 1) + centres[:, None].astype(np.float32)
    relative = torch.from_numpy(((2 * points + 1) / np.array(hu.shape, np.float32) - 1)[..., ::-1].copy())
    scan = torch.from_numpy(np.asarray(hu, np.float32))[None, None]
    cut = functional.grid_sample(scan, relative[None, None], padding_mode="border", align_corners=False)
    return cut.numpy().reshape(len(centres), 3, side, side)


def logits_of(views: np.ndarray, weights: Weights) -> np.ndarray:
    network = weights.network("views", lambda: MultiViewNet(VIEWS[weights.settings["views"]]))
    batches = [infer(network, views[start : start + 128].astype(np.float32)) for start in range(0, len(views), 128)]
    return torch.cat([torch.empty(0), *batches]).numpy()


def node_chances(hu: np.ndarray, candidates: np.ndarray, weights: Weights) -> np.ndarray:
    """The likelier candidates are looked at again from three more angles."""
    logits = logits_of(cut_views(hu, candidates), weights)
    likely = np.flatnonzero(logits > -2)
    c = np.sqrt(0.5)
    turns = (
        np.diag([-1, 1, -1]),
        np.array([[1, 0, 0], [0, c, -c], [0, c, c]]),
        np.array([[-1, 0, 0], [0, c, c], [0, c, -c]]),
    )
    others = [logits_of(cut_views(hu, candidates[likely], turns=turn), weights) for turn in turns]
    logits[likely] = np.mean([logits[likely], *others], axis=0)
    return 1 / (1 + np.exp(-logits))
