"""What else the shipped organ networks are shown in training: other builds, other enhancement, and disease."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage

from ctlabel.imaging.morphology import dilate
from ctlabel.networks.augmentation import Patch, smooth_field
from ctlabel.pipelines.common.esophagus_variations import vary_esophagus

FAT_HU = (-115, -70)


def vary_organs(organs: Sequence[str], hu: torch.Tensor, target: torch.Tensor, rng: np.random.Generator) -> Patch:
    """Vary a patch whose target has these organs. Sizes are in voxels of 2.5 mm."""
    masks = dict(zip(organs, target > 0.5, strict=True))
    if rng.random() < 0.5:
        hu = _with_more_fat(hu, [mask for name, mask in masks.items() if name != "liver"], rng)
    if "liver" in masks and masks["liver"].any():
        hu = _with_other_liver(hu, masks["liver"], rng)
    if "aorta" in masks and rng.random() < 0.15:
        hu = hu + masks["aorta"] * (hu > 10) * rng.uniform(0, 200)
    if rng.random() < 0.35:  # nodes, masses, effusion and ascites: tissue in place of fat or lung, which is no organ
        free = ~(target > 0.5).any(dim=0) & (hu < 0) & (hu > (-200 if rng.random() < 0.5 else -930))
        blobs = smooth_field(int(rng.integers(5, 20)), hu.shape, rng)
        mass = ((blobs - rng.uniform(0.3, 1.0)) * 8).clamp(0, 1) * free
        hu = torch.lerp(hu, torch.tensor(rng.uniform(0, 75), dtype=hu.dtype), mass)
    if "esophagus" in masks and masks["esophagus"].any():
        vary_esophagus(hu, target, organs.index("esophagus"), rng)
    return hu, target


def _with_more_fat(hu: torch.Tensor, organs: Sequence[torch.Tensor], rng: np.random.Generator) -> torch.Tensor:
    """Widen the mediastinum: the lung beside its organs becomes fat, as in a heavier patient."""
    if not organs:
        return hu
    held = torch.stack(list(organs)).any(dim=0).numpy()
    near = ndimage.uniform_filter(dilate(held, rng.uniform(1.5, 5), 1).astype(np.float32), 3)
    is_lung = ndimage.uniform_filter((hu < -400).numpy().astype(np.float32), 7) > 0.3  # and not a bronchus
    cover = torch.from_numpy(near * is_lung * ~held) * (smooth_field(5, hu.shape, rng) * 3 + 1.5).clamp(0, 1)
    return hu + cover * (rng.uniform(*FAT_HU) - hu).clamp(min=0)


def _with_other_liver(hu: torch.Tensor, liver: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    if rng.random() < 0.4:  # fatty, or more enhanced
        hu = hu + liver * (hu > -10) * rng.uniform(-50, 55)
    if rng.random() < 0.4:
        blobs = smooth_field(int(rng.integers(5, 14)), hu.shape, rng)
        tumour = ((blobs - rng.uniform(0.3, 1.2)) * 8).clamp(0, 1) * liver
        hu = hu + tumour * (rng.uniform(-65, 30) + rng.uniform(0, 20) * smooth_field(25, hu.shape, rng))
    return hu
