"""Filters along the slice axis. They give what SciPy's filters give, and are quicker along that axis."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy import ndimage, sparse


def blur_along_z(array: np.ndarray, sigma: float, *, mode: str = "reflect", truncate: float = 4.0) -> np.ndarray:
    """Return `ndimage.gaussian_filter1d` along the first axis, as float32."""
    return _apply(array, ndimage.gaussian_filter1d, sigma=float(sigma), mode=mode, truncate=truncate)


def mean_along_z(array: np.ndarray, size: int, origin: int) -> np.ndarray:
    """Return `ndimage.uniform_filter1d` along the first axis, as float32. The end slices repeat."""
    return _apply(array, ndimage.uniform_filter1d, size=size, mode="nearest", origin=origin)


def _apply(array: np.ndarray, linear_filter: Callable[..., np.ndarray], **settings: object) -> np.ndarray:
    rows = array.astype(np.float32, copy=False).reshape(len(array), -1)
    return (_matrix(linear_filter, len(array), **settings) @ rows).reshape(array.shape)


@lru_cache(maxsize=32)
def _matrix(linear_filter: Callable[..., np.ndarray], slices: int, **settings: object) -> sparse.csr_matrix:
    matrix = linear_filter(np.eye(slices, dtype=np.float32), axis=0, **settings)
    return sparse.csr_matrix(matrix * (matrix > 1e-9))
