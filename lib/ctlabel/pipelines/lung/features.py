"""The published method's inputs for one axial slice: enhancement, edges, colour and texture histograms, and fusion."""

import cv2
import numpy as np

FEATURE_SETS = ("hu", "colour", "texture", "fused")
BINS = 8
BLOCK = (5, 5)
WIDE_HU, LUNG_HU, SOFT_TISSUE_HU, BONE_HU = (-1000, 400), (-1000, -200), (-160, 240), (100, 900)
CHANNELS = {"hu": 2, "colour": BINS + 4, "texture": BINS + 1, "fused": BINS + 4}
_NEIGHBOURS = [(dy, dx) for dy in (-3, 0, 3) for dx in (-3, 0, 3) if dy or dx] + [(1, 1), (-1, 1), (1, -1), (-1, -1)]


def slice_features(hu: np.ndarray, feature_set: str) -> np.ndarray:
    """[channel, y, x] from 0 to 1, for float32 [y, x] in HU."""
    if feature_set == "hu":
        return np.stack([window(hu, WIDE_HU), window(hu, SOFT_TISSUE_HU)])
    enhanced = sharpen(denoise(hu))
    edges = adaptive_canny(enhanced)[None]
    if feature_set == "texture":
        return np.concatenate([texture_histogram(enhanced), edges])
    histogram, dominant = colour_histogram(enhanced)
    if feature_set == "fused":
        histogram = (histogram + texture_histogram(enhanced)) / 2
    return np.concatenate([histogram, dominant, edges])


def window(hu: np.ndarray, limits: tuple[int, int]) -> np.ndarray:
    return np.clip((hu - limits[0]) / (limits[1] - limits[0]), 0, 1)


def denoise(hu: np.ndarray) -> np.ndarray:
    """A bilateral filter: it averages over noise of some 50 HU, but not across the lung's edge."""
    return cv2.bilateralFilter(hu, 5, sigmaColor=60, sigmaSpace=1.5)


def sharpen(hu: np.ndarray) -> np.ndarray:
    return hu - 0.25 * cv2.Laplacian(hu, cv2.CV_32F)


def adaptive_canny(hu: np.ndarray) -> np.ndarray:
    """Canny edges after a Wiener filter, which smooths only where the slice is flat, with thresholds by Otsu."""
    grey = window(hu, WIDE_HU) * 255
    mean = cv2.blur(grey, BLOCK)
    variance = np.maximum(cv2.blur(grey * grey, BLOCK) - mean * mean, 1e-3)
    smoothed = (mean + np.clip(1 - np.median(variance) / variance, 0, 1) * (grey - mean)).astype(np.uint8)
    dx, dy = cv2.spatialGradient(smoothed)
    strength = np.minimum(np.hypot(dx, dy) / 4, 255).astype(np.uint8)
    high = 4 * max(cv2.threshold(strength, 0, 255, cv2.THRESH_OTSU)[0], 4)
    return (cv2.Canny(dx, dy, high / 2, high, L2gradient=True) > 0).astype(np.float32)


def colour_histogram(hu: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean local histogram of the HSV and LAB channels, and each block's dominant LAB colour.

    CT has no colour, so lung, soft-tissue and bone windows stand for red, green and blue.
    """
    rgb = (np.dstack([window(hu, limits) for limits in (LUNG_HU, SOFT_TISSUE_HU, BONE_HU)]) * 255).astype(np.uint8)
    channels = [*cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV_FULL)), *cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2LAB))]
    histograms = [local_histogram(channel) for channel in channels]
    dominant = np.stack([(histogram.argmax(axis=0) + 0.5) / BINS for histogram in histograms[3:]])
    return np.mean(histograms, axis=0), dominant.astype(np.float32)


def texture_histogram(hu: np.ndarray) -> np.ndarray:
    smoothed = cv2.GaussianBlur(lower_entropy(window(hu, WIDE_HU)), (0, 0), 0.8)
    return local_histogram((smoothed * 255).astype(np.uint8))


def lower_entropy(
    grey: np.ndarray, *, bandwidth: float = 0.08, tolerance: float = 0.002, rounds: int = 6
) -> np.ndarray:
    """Gradient descent on each pixel's entropy given its 5x5 neighbourhood, until the mean change is under `tolerance`.

    With a Gaussian Parzen estimate, the gradient points to the mean of nearby pixels weighted by how alike their
    neighbourhoods are.
    """
    height, width = grey.shape
    for _ in range(rounds):
        padded = np.pad(grey, 3, mode="reflect")
        total, pull = np.ones_like(grey), np.zeros_like(grey)
        for dy, dx in _NEIGHBOURS:
            difference = padded[3 + dy : 3 + dy + height, 3 + dx : 3 + dx + width] - grey
            likeness = cv2.exp(cv2.blur(difference * difference, BLOCK) / (-2 * bandwidth**2))
            total += likeness
            pull += likeness * difference
        change = 0.5 * pull / total
        grey = grey + change
        if np.abs(change).mean() < tolerance:
            break
    return grey


def local_histogram(channel: np.ndarray) -> np.ndarray:
    """[bin, y, x]: the share of each 5x5 block's bytes that fall in each bin."""
    bins = channel // (256 // BINS)
    return np.stack([cv2.boxFilter((bins == number).view(np.uint8), cv2.CV_32F, BLOCK) for number in range(BINS)])
