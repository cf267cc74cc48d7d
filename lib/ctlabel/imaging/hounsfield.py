"""Telling whether a scan's values are Hounsfield units, and mending those that plainly once were."""

import numpy as np

from ctlabel.errors import Refusal

AIR_HU = -1024
MAX_HU = 3071
CLIPPED_SHARE = 0.02  # of the voxels; no real tissue has so many at exactly the scan's lowest or highest value
_USE_THE_ORIGINAL = "Use the original CT, not an MRI or a windowed or normalised copy."


def in_hounsfield_units(voxels: np.ndarray, name: str, slice_axis: int = 0) -> np.ndarray:
    """Return the voxels as int16 from air to `MAX_HU`. Padding becomes air, and a lost intercept is put back."""
    padding = _bright_padding(voxels, slice_axis)
    offset = _offset(_sample_of(voxels)[~_sample_of(padding)] if padding is not None else _sample_of(voxels), name)
    hu = np.empty(voxels.shape, np.int16)
    for start in range(0, len(hu), 8):  # in slabs, so that no full-size float copy is made
        slab = voxels[start : start + 8]
        if slab.dtype != np.int16 or offset:
            slab = np.rint(np.nan_to_num(slab.astype(np.float32), nan=AIR_HU)) + offset
        hu[start : start + 8] = np.clip(slab, AIR_HU, MAX_HU)
    if padding is not None:
        hu[padding] = AIR_HU
    return hu


def check_unclipped(hu: np.ndarray, name: str) -> None:
    """Refuse a scan that was cut to a display window. It can be viewed and labelled, but no model can read it."""
    sample = _sample_of(hu)
    if sample.min() > -800 and np.mean(sample == sample.min()) > CLIPPED_SHARE:
        raise Refusal(
            f"{name} is not in Hounsfield units throughout: it was clipped to a window from {sample.min()} to "
            f"{sample.max()}, so lung and air look alike. {_USE_THE_ORIGINAL}"
        )


def ceiling_of(hu: np.ndarray) -> int | None:
    """Return the value at which contrast and bone were cut off, if they were."""
    sample = _sample_of(hu)
    is_clipped = 0 < sample.max() < 350 and np.mean(sample == sample.max()) > CLIPPED_SHARE / 4
    return int(sample.max()) if is_clipped else None


def _sample_of(voxels: np.ndarray) -> np.ndarray:
    return voxels[tuple(slice(None, None, max(1, n // 64)) for n in voxels.shape)]


def _bright_padding(voxels: np.ndarray, slice_axis: int) -> np.ndarray | None:
    """Find padding that reads as metal, as -2000 does when it is stored unsigned. It fills the slices' corners."""
    slices = np.moveaxis(voxels, slice_axis, 0)
    corners = slices[:, [0, 0, -1, -1], [0, -1, 0, -1]]
    if not (corners.min() == corners.max() >= MAX_HU):
        return None
    everywhere = np.logical_and.reduce([plane == corners.max() for plane in slices])
    return np.broadcast_to(np.expand_dims(everywhere, slice_axis), voxels.shape)


def _offset(sample: np.ndarray, name: str) -> int:
    """Return 0 for Hounsfield units, and -1024 for a CT that lost its intercept. Anything else is refused."""
    sample = sample.astype(np.float32)
    sample = sample[np.isfinite(sample)]
    if not sample.size or sample.min() == sample.max():
        raise Refusal(f"{name} is blank: every voxel has the same value.")
    low, high = float(sample.min()), float(sample.max())
    # Padding may be negative in any units, so only the values above it can tell.
    is_negative = np.mean((sample > max(low, -1500)) & (sample < -60)) > 1e-4 or np.median(sample[sample > low]) < 300
    is_shifted_twice = np.mean(sample < -1900) > 0.02 and np.mean(sample > -250) < 0.01
    if low < -30 and high - low > 100 and is_negative and not is_shifted_twice and not _has_lost_intercept(sample):
        return 0
    if _has_ct_peaks(sample + AIR_HU):
        return AIR_HU
    raise Refusal(
        f"{name} is not in Hounsfield units: its values run from {low:g} to {high:g}, where a CT has air near -1000 "
        f"and soft tissue near 40. {_USE_THE_ORIGINAL}"
    )


def _has_lost_intercept(sample: np.ndarray) -> bool:
    """Tell whether soft tissue lies near 1024, and nothing at all where lung or air would."""
    return bool(np.mean((sample > max(sample.min(), -1000)) & (sample < -400)) < 1e-3 and np.mean(sample > 850) > 0.1)


def _has_ct_peaks(hu: np.ndarray) -> bool:
    """A body CT is mostly air and water-like tissue, with bone above and almost nothing between; an MRI is not."""
    body = hu[hu > -600]
    if body.size < 0.05 * hu.size or np.mean(hu < -700) < 0.02:
        return False
    soft, between, bone = np.mean(np.abs(body) < 150), np.mean(body < -200), np.mean(body > 250)
    return bool(soft > 0.65 and between < 0.2 and bone > 0.003)
