"""Stacking a DICOM series into a volume, or saying why its slices do not form one."""

from dataclasses import replace
from itertools import groupby
from math import prod
from pathlib import Path

import numpy as np

from ctlabel import memory
from ctlabel.errors import Refusal
from ctlabel.imaging.dicom_headers import SAME_PLACE_MM, Series, Slice
from ctlabel.imaging.dicom_pixels import hounsfield_units_of, read_frames
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.slice_stack import stacked
from ctlabel.imaging.volume import Volume, check_square_axes, check_voxel_count, volume_from_array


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
    gaps = np.diff([one.height_mm for one in slices])
    if gaps.min() < SAME_PLACE_MM:
        pair = " and ".join(one.path.name for one in slices[gaps.argmin() :][:2])
        raise Refusal(
            f"{name}: {pair} are duplicate slices at one position, with different pixels, and nothing in their "
            "headers tells them apart. Remove the wrong one, or put each phase in its own series."
        )
    check_square_axes(np.column_stack([in_plane, np.cross(*in_plane.T)]), name)
    return stacked(first.size_ij, in_plane * first.spacing_ij_mm, positions)


def read_series(series: Series, name: str) -> Volume:
    grid = series_grid(series, name)
    memory.claim(prod(grid.shape))
    voxels = np.empty(grid.shape, np.int16)
    for path, members in groupby(sorted(enumerate(series.slices), key=_file_of), key=_file_of):
        frames = read_frames(path, name)
        if frames.shape[1:] != grid.shape[1:]:
            raise Refusal(f"{name}: {path.name} is a colour picture, not a CT slice.")
        for k, one in members:
            voxels[k] = hounsfield_units_of(one, frames[one.frame])
    return replace(volume_from_array(voxels, grid, name), series=series)


def _file_of(member: tuple[int, Slice]) -> Path:
    return member[1].path
