"""Putting a labelled nodule into another patient's lung, so that training sees it whole and in new surroundings."""

import numpy as np
import torch

from ctlabel.pipelines.common.pipeline import Example
from ctlabel.pipelines.nodule.candidates import PARENCHYMA_HU

SOFT_TISSUE_HU = 40
WALL_SHARE, VESSEL_SHARE = 0.35, 0.2


def choose_site(lung: Example, diameter_mm: float, rng: np.random.Generator) -> np.ndarray:
    """A point against the wall, beside a vessel, or anywhere in the lung."""
    sites, draw = lung["sites"], rng.random()
    if draw < VESSEL_SHARE and len(vessels := lung["negatives"]):
        direction = rng.standard_normal(3)
        offset = direction / np.linalg.norm(direction) * (diameter_mm / 2 + 1) * rng.uniform(0.6, 1.1)
        return vessels[rng.integers(len(vessels)), :3] + offset
    depths = (0.15, 0.6) if draw < VESSEL_SHARE + WALL_SHARE else (0.5, 100)
    first, last = np.searchsorted(sites[:, 3], np.array(depths) * diameter_mm + (0, 1))
    first = min(first, len(sites) - 20)
    return sites[rng.integers(first, max(last, first + 20)), :3] + rng.uniform(-0.5, 0.5, 3)


def room_for_nodule(hu: torch.Tensor) -> torch.Tensor:
    """1 in air, 0 in tissue: a nodule fills the air and leaves wall and vessels as they are."""
    return ((SOFT_TISSUE_HU - hu) / (SOFT_TISSUE_HU - PARENCHYMA_HU)).clamp(0, 1)


def vary_values(hu: torch.Tensor, rng: np.random.Generator, *, max_noise_hu: float) -> torch.Tensor:
    """[n, z, y, x] as at another dose, kernel and depth of breath, or without contrast agent."""

    def each(values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values).float().view(-1, 1, 1, 1)

    count = len(hu)
    padded = torch.nn.functional.pad(hu, (1, 1, 1, 1), mode="replicate")
    around = (padded[..., 2:, 1:-1] + padded[..., :-2, 1:-1] + padded[..., 1:-1, 2:] + padded[..., 1:-1, :-2]) / 4
    hu = hu + each(rng.uniform(-0.5, 0.8, count)) * (hu - around)
    hu = hu - each(rng.uniform(0, 1, count) * (rng.random(count) < 0.3)) * (hu - 50).clamp(0, 200)
    hu = hu + each(rng.normal(0, 30, count)) * room_for_nodule(hu)
    noise = torch.randn(hu.shape, generator=torch.Generator().manual_seed(int(rng.integers(2**31))))
    return hu + each(max_noise_hu * rng.random(count) ** 2) * noise
