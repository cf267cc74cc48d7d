"""Multi-scale directional number patterns: which Gabor orientation is strongest and which weakest, at each scale."""

from functools import lru_cache
from typing import Any, Self

import numpy as np
from scipy import fft
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA

from ctlabel.errors import Refusal
from ctlabel.pipelines.liver.regions import SCALES

ORIENTATIONS = 8
CODES = ORIENTATIONS * (ORIENTATIONS - 1)
SHORTEST_WAVE_MM = 2.4  # each scale's is longer by the square root of 2
SIGMA_WAVES = 0.5622  # a bandwidth of one octave


def gabor_kernel(scale: int, orientation: int, pixel_mm: float) -> np.ndarray:
    """Complex, cut off at three sigmas, and blind to the mean HU."""
    wave, angle = SHORTEST_WAVE_MM * 2 ** (scale / 2) / pixel_mm, np.pi * orientation / ORIENTATIONS
    reach = int(np.ceil(3 * SIGMA_WAVES * wave))
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    envelope = np.exp(-(x**2 + y**2) / (2 * (SIGMA_WAVES * wave) ** 2))
    carrier = np.exp(2j * np.pi * (x * np.cos(angle) + y * np.sin(angle)) / wave)
    return envelope / envelope.sum() * (carrier - np.average(carrier, weights=envelope))


@lru_cache(maxsize=16)
def _spectra(shape: tuple[int, ...], pixel_mm: float, scales: int) -> np.ndarray:
    """Each kernel wrapped onto the region and its mirror images, which repeat with twice its size."""
    wrapped = np.zeros((scales, ORIENTATIONS, 2 * shape[0], 2 * shape[1]), complex)
    for scale, orientation in np.ndindex(scales, ORIENTATIONS):
        kernel = gabor_kernel(scale, orientation, pixel_mm)
        rows, columns = np.indices(kernel.shape) - len(kernel) // 2
        np.add.at(wrapped[scale, orientation], (rows % (2 * shape[0]), columns % (2 * shape[1])), kernel)
    return fft.fft2(wrapped)


def gabor_magnitudes(region: np.ndarray, pixel_mm: float, scales: int = SCALES) -> np.ndarray:
    """[scale, orientation, y, x]. The region is mirrored at its edges, so nothing outside it is seen."""
    height, width = region.shape
    mirrored = fft.fft2(np.pad(region.astype(float), ((0, height), (0, width)), "symmetric"))
    down = fft.ifft(mirrored * _spectra(region.shape, round(pixel_mm, 3), scales), axis=2)[:, :, :height]
    return np.abs(fft.ifft(down, axis=3)[..., :width])


def directional_codes(magnitudes: np.ndarray) -> np.ndarray:
    """[scale, y, x] from 0 to 55: the paper's 8 x strongest + weakest, less the 8 values in which they are the same."""
    strongest, weakest = magnitudes.argmax(axis=1), magnitudes.argmin(axis=1)
    return (ORIENTATIONS - 1) * strongest + weakest - (weakest > strongest)


def block_histograms(codes: np.ndarray, bins: int, blocks: int) -> np.ndarray:
    """From [map, y, x]: for each map, and each of blocks x blocks cells, the share of its pixels that has each code."""
    rows, columns = (np.arange(n) * blocks // n for n in codes.shape[1:])
    cells = (np.arange(len(codes))[:, None, None] * blocks + rows[:, None]) * blocks + columns
    counts = np.bincount((cells * bins + codes).ravel(), minlength=len(codes) * blocks**2 * bins).reshape(-1, bins)
    return (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32).ravel()


def msdnp(region: np.ndarray, pixel_mm: float, *, scales: int = SCALES, blocks: int = 11) -> np.ndarray:
    if region.ndim != 2 or not 1 <= blocks <= min(region.shape):
        raise Refusal(f"A region of shape {region.shape} cannot be cut into {blocks} x {blocks} blocks.")
    return block_histograms(directional_codes(gabor_magnitudes(region, pixel_mm, scales)), CODES, blocks)


class MSDNP(TransformerMixin, BaseEstimator):
    """[n, y, x] regions in HU to [n, scales * blocks**2 * 56] histograms, or to their first `components`."""

    def __init__(
        self, pixel_mm: float = 0.75, scales: int = SCALES, blocks: int = 11, components: int | None = None
    ) -> None:
        self.pixel_mm, self.scales, self.blocks, self.components = pixel_mm, scales, blocks, components

    def fit(self, regions: np.ndarray, y: Any = None) -> Self:
        self.pca_ = PCA(self.components, random_state=0).fit(self._histograms(regions)) if self.components else None
        return self

    def transform(self, regions: np.ndarray) -> np.ndarray:
        return self.pca_.transform(self._histograms(regions)) if self.pca_ else self._histograms(regions)

    def _histograms(self, regions: np.ndarray) -> np.ndarray:
        return np.stack(
            [msdnp(np.asarray(one), self.pixel_mm, scales=self.scales, blocks=self.blocks) for one in regions]
        )
