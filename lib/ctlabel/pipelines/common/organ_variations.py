"""What else the shipped organ networks are shown in training: other enhancement, and disease."""

from collections.abc import Sequence

import numpy as np
import torch

from ctlabel.networks.augmentation import smooth_field


def vary_organs(
    organs: Sequence[str], hu: torch.Tensor, target: torch.Tensor, rng: np.random.Generator
) -> torch.Tensor:
    masks = dict(zip(organs, target > 0.5, strict=True))
    if "liver" in masks and rng.random() < 0.3:  # fatty, or more enhanced
        hu = hu + masks["liver"] * (hu > -10) * rng.uniform(-50, 45)
    if "aorta" in masks and rng.random() < 0.15:
        hu = hu + masks["aorta"] * (hu > 10) * rng.uniform(0, 200)
    if "liver" in masks and masks["liver"].any() and rng.random() < 0.4:
        blobs = smooth_field(int(rng.integers(5, 14)), hu.shape, rng)
        tumour = ((blobs - rng.uniform(0.3, 1.2)) * 8).clamp(0, 1) * masks["liver"]
        hu = hu + tumour * (rng.uniform(-65, 30) + rng.uniform(0, 20) * smooth_field(25, hu.shape, rng))
    if rng.random() < 0.35:  # nodes, masses, effusion and ascites: tissue in place of fat or lung, which is no organ
        free = ~(target > 0.5).any(dim=0) & (hu < 0) & (hu > (-200 if rng.random() < 0.6 else -930))
        blobs = smooth_field(int(rng.integers(7, 20)), hu.shape, rng)
        mass = ((blobs - rng.uniform(0.4, 1.0)) * 8).clamp(0, 1) * free
        hu = torch.lerp(hu, torch.tensor(rng.uniform(0, 75), dtype=hu.dtype), mass)
    return hu
