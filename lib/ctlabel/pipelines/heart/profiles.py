"""Grey-level profiles across the heart's surface, at three scales, and their statistics for each landmark."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from ctlabel.imaging.grid import Grid
from ctlabel.imaging.hounsfield import AIR_HU
from ctlabel.imaging.resampling import resample, straight_grid
from ctlabel.imaging.volume import Volume
from ctlabel.pipelines.heart.landmarks import VOXEL_MM, neighbours

STEPS_MM = (6.0, 3.5, 2.0)
SAMPLES = 9
WINDOWS_HU = ((-800, -200), (-110, 50))  # lung against tissue, and fat against muscle: contrast changes neither
LUNG_HU = (-985, -450)
RIDGE = 0.012
EDGE_REWARD = 0.5
FEATURES = SAMPLES * len(WINDOWS_HU)


@dataclass(frozen=True)
class Pyramid:
    """For each level, the windowed scan [window, z, y, x], smoothed to its step."""

    grid: Grid
    lung: np.ndarray
    levels: list[np.ndarray]

    @classmethod
    def of(cls, volume: Volume) -> Self:
        grid = straight_grid(volume.grid, VOXEL_MM)
        hu = resample(volume.hu, volume.grid, grid, outside=AIR_HU)
        windows = np.stack([np.clip((hu - low) / (high - low), 0, 1) for low, high in WINDOWS_HU])
        sigmas = [0.45 * np.sqrt(step**2 - VOXEL_MM**2) / VOXEL_MM for step in STEPS_MM]
        return cls(
            grid,
            (hu > LUNG_HU[0]) & (hu < LUNG_HU[1]),
            [ndimage.gaussian_filter(windows, (0, s, s, s), truncate=2.5) for s in sigmas],
        )

    def profiles(self, level: int, points: np.ndarray, normals: np.ndarray, mode: str = "bilinear") -> np.ndarray:
        """[..., feature] for points [..., 3], from inside to outside."""
        offsets = STEPS_MM[level] * (np.arange(SAMPLES) - SAMPLES // 2)[:, None]
        size, along = np.array(self.grid.size_ijk), normals[..., None, :] * offsets / VOXEL_MM
        middle, steps = (2 * self.grid.to_index(points) + 1) / size - 1, 2 * along / size
        at = torch.from_numpy(middle[..., None, :]).float() + torch.from_numpy(steps).float()
        windows = torch.from_numpy(self.levels[level])[None]
        values = functional.grid_sample(windows, at.reshape(1, 1, -1, SAMPLES, 3), mode, "border", align_corners=False)
        return torch.cat(list(values[0, :, 0]), dim=1).view(*at.shape[:-2], FEATURES).numpy()


@dataclass(frozen=True)
class ProfileModel:
    """[level, landmark, feature], and the covariances that go with them."""

    means: np.ndarray
    covariances: np.ndarray

    @classmethod
    def of(cls, profiles: np.ndarray) -> Self:
        """From [heart, level, landmark, feature]. Hearts are few, so a landmark also learns from its neighbours."""
        means = profiles.mean(axis=0)[:, neighbours()].mean(axis=2)
        moments = np.einsum("hlnf,hlng->lnfg", profiles, profiles)[:, neighbours()].mean(axis=2) / len(profiles)
        return cls(means, moments - means[..., None] * means[..., None, :])

    def blended(self, other: "ProfileModel", share: float) -> "ProfileModel":
        gap = other.means - self.means
        between = share * (1 - share) * gap[..., None] * gap[..., None, :]
        return ProfileModel(
            self.means + share * gap, (1 - share) * self.covariances + share * other.covariances + between
        )

    @cached_property
    def _whitening(self) -> np.ndarray:
        return np.linalg.cholesky(np.linalg.inv(self.covariances + RIDGE * np.eye(FEATURES)))

    def cost(self, level: int, profiles: np.ndarray, landmarks: slice = slice(None)) -> np.ndarray:
        """[landmark, try] from [landmark, try, feature]: the Mahalanobis distance, tamed for what was never seen.

        Even tissue lies near every landmark's mean, so a profile gains by being unlike it.
        """
        whitened = (profiles - self.means[level, landmarks, None]) @ self._whitening[level, landmarks]
        unevenness = profiles.reshape(*profiles.shape[:-1], -1, SAMPLES).var(axis=-1).sum(axis=-1) * SAMPLES / RIDGE
        return 5 * (np.log1p((whitened**2).sum(axis=-1) / 10) - EDGE_REWARD * np.log1p(unevenness / 10))
