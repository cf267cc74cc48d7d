"""Stacking a DICOM series into a volume, or saying why its slices do not form one."""

from dataclasses import replace
from itertools import groupby
from math import prod

import numpy as np
import SimpleITK as sitk

from ctlabel import memory
from ctlabel.errors import Refusal
from ctlabel.imaging.dicom_headers import Series
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.volume import Volume, check_square_axes, check_voxel_count, volume_from_array

# Scanners round positions, some of them to 0.1 mm.
_POSITION_TOLERANCE_MM = 0.11


def series_grid(series: Series, name: str) -> Grid:
    slices, first = series.slices, series.slices[0]
    if first.modality != "CT":
        raise Refusal(f"{name} has modality {first.modality}, so it is not in Hounsfield units; a CT is needed.")
    broken = [*series.damaged, *(one.path for one in slices if not one.complete)]
    if broken:
        raise Refusal(
            f"{name}: {broken[0].name} is truncated or corrupt; copy it again, or remove it if it is no slice."
        )
    check_voxel_count(first.size_ij[0] * first.size_ij[1] * len(slices), name)
    layouts = np.array([(*one.size_ij, *one.spacing_ij_mm, *one.orientation) for one in slices])
    odd = np.flatnonzero(np.abs(layouts - np.median(layouts, axis=0)).max(axis=1) > 2e-3)
    if odd.size:
        raise Refusal(f"{name}: {slices[odd[0]].path.name} differs from the other slices in size, spacing or angle.")

    in_plane = np.reshape(first.orientation, (2, 3)).T
    positions = np.array([one.position_lps_mm for one in slices])
    if min(first.spacing_ij_mm) <= 0 or np.linalg.norm(np.cross(*in_plane.T)) < 0.5:
        raise Refusal(f"{name} has no valid pixel spacing or orientation.")
    _check_even(series, positions, name)
    step = (positions[-1] - positions[0]) / (len(slices) - 1)
    check_square_axes(np.column_stack([in_plane, step]), name)
    left, _, right = np.linalg.svd(np.column_stack([in_plane, np.cross(*in_plane.T)]))
    squared_axes = left @ right  # the nearest exactly square axes, which NIfTI needs
    spacing = [*first.spacing_ij_mm, np.linalg.norm(step)]
    return Grid.from_steps((*first.size_ij, len(slices)), squared_axes.round(12) * spacing, positions[0])


def read_series(series: Series, name: str) -> Volume:
    grid = series_grid(series, name)
    memory.claim(prod(grid.shape))
    voxels = np.empty(grid.shape, np.int16)
    reader = sitk.ImageFileReader()
    reader.SetImageIO("GDCMImageIO")
    for path, members in groupby(enumerate(series.slices), key=lambda member: member[1].path):
        reader.SetFileName(str(path))
        try:
            frames = sitk.GetArrayFromImage(reader.Execute())
        except RuntimeError as error:
            raise Refusal(f"{name}: the pixels of {path.name} are corrupt or cannot be decoded.") from error
        if frames.shape[1:] != grid.shape[1:]:
            raise Refusal(f"{name}: {path.name} is a colour picture, not a CT slice.")
        for k, one in members:
            frame = frames[one.frame]
            voxels[k] = np.clip(np.rint(frame) if frame.dtype.kind == "f" else frame, -32768, 32767)
    return replace(volume_from_array(voxels, grid, name), series=series)


def _check_even(series: Series, positions: np.ndarray, name: str) -> None:
    gaps = np.diff([one.height_mm for one in series.slices])
    usual = float(np.median(gaps))
    worst = int(np.argmin(gaps) if gaps.min() < 1e-3 else np.argmax(np.abs(gaps - usual)))
    pair = f"{series.slices[worst].path.name} and {series.slices[worst + 1].path.name}"
    if gaps.min() < 1e-3:
        raise Refusal(f"{name}: {pair} are duplicate slices at one position; put each phase in its own series.")
    drift = np.linalg.norm(positions - np.linspace(positions[0], positions[-1], len(positions)), axis=1)
    if drift.max() > max(_POSITION_TOLERANCE_MM, 0.1 * usual):
        raise Refusal(
            f"{name} has missing or unevenly spaced slices: {pair} are {gaps[worst]:.2f} mm apart, "
            f"most others {usual:.2f} mm. Copy the whole series, or resample it to even spacing."
        )
