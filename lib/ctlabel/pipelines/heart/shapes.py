"""The point distribution model: generalised Procrustes alignment, then PCA."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.transform import Rotation

KEPT_VARIANCE = 0.985
MAX_MODES = 40
PLAUSIBLE_SD = 3


@dataclass(frozen=True)
class ShapeModel:
    """`mean` is [landmark, 3] in mm, centred, at the shapes' mean size and lie. `modes` are orthonormal."""

    mean: np.ndarray
    modes: np.ndarray
    deviations: np.ndarray

    @classmethod
    def of(cls, shapes: np.ndarray, shares: np.ndarray | None = None) -> Self:
        shares = np.full(len(shapes), 1 / len(shapes)) if shares is None else shares / shares.sum()
        aligned = procrustes(shapes, shares)
        mean = np.tensordot(shares, aligned, 1)
        spread = (aligned - mean).reshape(len(shapes), -1) * np.sqrt(shares)[:, None]
        _, deviations, modes = np.linalg.svd(spread, full_matrices=False)
        count = min(
            int(np.searchsorted(np.cumsum(deviations**2), KEPT_VARIANCE * np.sum(deviations**2))) + 1, MAX_MODES
        )
        return cls(mean, modes[:count].reshape(count, -1, 3), deviations[:count])

    def shape(self, scores: np.ndarray) -> np.ndarray:
        """`scores` are in standard deviations."""
        return self.mean + np.tensordot(scores * self.deviations, self.modes, 1)


def procrustes(shapes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each shape moved, turned and scaled onto their common mean."""
    centred = shapes - shapes.mean(axis=1, keepdims=True)
    mean, size = np.tensordot(shares, centred, 1), shares @ np.linalg.norm(centred, axis=(1, 2))
    for _ in range(6):
        mean *= size / np.linalg.norm(mean)
        turned = np.stack([Rotation.align_vectors(mean, shape)[0].apply(shape) for shape in centred])
        aligned = turned * (size**2 / (turned * mean).sum(axis=(1, 2)))[:, None, None]
        mean = np.tensordot(shares, aligned, 1)
    return aligned
