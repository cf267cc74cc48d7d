"""Frangi's vesselness, the classical way to find the arteries."""

import numpy as np
import SimpleITK as sitk

from ctlabel.imaging.morphology import connected_to, dilate, erode

SCALES_MM = (0.6, 1.0, 1.6)
STRONG, WEAK = 0.6, 0.4
LUMEN_SHARE = 0.45  # of the way from fat to blood


def vesselness(hu: np.ndarray, blood_hu: float, spacing_mm: np.ndarray) -> np.ndarray:
    """From 0 to 1. Lung, with its vessels, counts as fat."""
    relative = np.clip((hu + 100) / (blood_hu + 100), 0, 1.1) * ~dilate(hu < -400, 2.5, spacing_mm)
    image, best = sitk.GetImageFromArray(relative.astype(np.float32)), np.zeros(hu.shape, np.float32)
    image.SetSpacing(spacing_mm[::-1].tolist())
    for sigma in SCALES_MM:
        smooth = sitk.SmoothingRecursiveGaussian(image, sigma) * sigma**2
        tubes = sitk.ObjectnessMeasure(smooth, 0.5, 0.5, 0.1, scaleObjectnessMeasure=False, objectDimension=1)
        np.maximum(best, sitk.GetArrayViewFromImage(tubes), out=best)
    return best


def vessels_from(
    tubes: np.ndarray,
    hu: np.ndarray,
    blood_hu: float,
    spacing_mm: np.ndarray,
    strong: float = STRONG,
    weak: float = WEAK,
) -> np.ndarray:
    """The bright voxels beside tubular ones, apart from the chambers and their ragged walls."""
    bright = hu + 100 > LUMEN_SHARE * (blood_hu + 100)
    bright &= ~dilate(erode(bright, 3.2, spacing_mm), 3.2 + 1.5, spacing_mm)
    return bright & dilate(connected_to(bright & (tubes > weak), tubes > strong), 1.1, spacing_mm)
