"""Choosing a network's spacing, patch, window and clean-up from the labels of a new structure."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
from scipy import ndimage

from ctlabel.imaging.mask import Mask
from ctlabel.imaging.volume import Volume
from ctlabel.networks.tiles import SIDE_MULTIPLE
from ctlabel.networks.truth import Truth
from ctlabel.networks.unet import WINDOWS_HU, FoldedUNet

COARSE_MM = 2.5  # the spacing of the shipped features
FINEST_MM = 0.7
VOXELS_ACROSS = 3  # a structure that is thinner than this at the coarse spacing is refined at a finer one
MAX_FINE_VOXELS = 20_000_000
LARGEST_PATCH, SMALLEST_PATCH = (48, 80, 80), (32, 48, 48)
MIN_WINDOW_HU = 150
SLICES_MEASURED = 12


@dataclass(frozen=True)
class Stage:
    """One network of a model. `part` names its tensors in the weights."""

    part: str
    spacing_mm: float
    structures: int
    windows_hu: Sequence[Sequence[float]]

    def network(self) -> FoldedUNet:
        return FoldedUNet(self.structures, self.windows_hu)


@dataclass(frozen=True)
class Plan:
    """What travels with a segmentation network's weights. The defaults are those of the shipped organ networks.

    A piece of a structure is kept if it has `min_piece_ml`, and `min_piece_share` of the largest piece. With
    `overlaps`, a voxel may belong to several structures. `smoothing` is in voxels of the network's grid. `kept` names,
    for each structure that a site has not corrected, the part of the weights with the earlier network that draws it.
    """

    structures: tuple[str, ...]
    spacing_mm: float = COARSE_MM
    patch: Sequence[int] = LARGEST_PATCH
    windows_hu: Sequence[Sequence[float]] = WINDOWS_HU
    smoothing: float = 0.55
    overlaps: bool = False
    min_piece_ml: Sequence[float] = ()
    min_piece_share: Sequence[float] = ()
    kept: Mapping[str, str] = field(default_factory=dict)
    max_hu: Mapping[str, float] = field(default_factory=dict)  # for a structure that is only a lumen

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        return cls(tuple(settings["organs"]), **settings.get("plan", {}))

    def as_settings(self) -> dict[str, Any]:
        fields = asdict(self)
        return {"organs": list(fields.pop("structures")), "plan": fields}

    @property
    def outliner(self) -> Stage:
        return Stage("unet", self.spacing_mm, len(self.structures), self.windows_hu)

    @property
    def locator(self) -> Stage | None:
        """The coarse network that says where to outline, if outlining the whole scan would be too slow."""
        is_fine = self.spacing_mm < COARSE_MM
        return Stage("locator", COARSE_MM, len(self.structures), self.windows_hu) if is_fine else None


@dataclass(frozen=True)
class _Measures:
    """One label's shape and values. `extent_mm` is [z, y, x]."""

    thickness_mm: float
    extent_mm: np.ndarray
    hu_percentiles: np.ndarray  # 5th, 50th and 95th
    piece_ml: np.ndarray
    pixel_mm: float
    is_whole: bool


def plan_for(structures: Sequence[str], labelled: Iterable[tuple[Volume, Mapping[str, Truth]]]) -> Plan:
    """Plan a network for these structures from a sample of their labels."""
    measured: dict[str, list[_Measures]] = {name: [] for name in structures}
    for volume, truth in labelled:
        for name in measured.keys() & truth.keys():
            if mask := Mask.of(truth[name].mask):
                measured[name].append(_measure(mask, volume, truth[name].complete))
    known = [own for own in measured.values() if own]
    if not known:
        return Plan(tuple(structures), overlaps=True)
    extent_mm = np.max([np.median([one.extent_mm for one in own], axis=0) for own in known], axis=0)
    spacing_mm = _spacing_mm(known, extent_mm)
    # A patch holds the structure's width, with as much again around it.
    sides = np.ceil((2 * extent_mm.min() / spacing_mm + SIDE_MULTIPLE) / SIDE_MULTIPLE) * SIDE_MULTIPLE
    return Plan(
        tuple(structures),
        spacing_mm,
        np.clip(sides * np.array([2 / 3, 1, 1]) // SIDE_MULTIPLE * SIDE_MULTIPLE, SMALLEST_PATCH, LARGEST_PATCH)
        .astype(int)
        .tolist(),
        _windows_hu(known),
        smoothing=0,
        overlaps=True,
        min_piece_ml=[_min_piece_ml(own) for own in measured.values()],
        min_piece_share=[_min_piece_share(own) for own in measured.values()],
    )


def _measure(mask: Mask, volume: Volume, is_whole: bool) -> _Measures:
    spacing, planes = volume.grid.spacing_kji, np.flatnonzero(mask.voxels.any(axis=(1, 2)))
    # Thickness is taken within axial slices, as a label may be on some of them only.
    radii = [
        ndimage.distance_transform_edt(np.pad(mask.voxels[k], 1), spacing[1:]).max()
        for k in planes[np.linspace(0, len(planes) - 1, SLICES_MEASURED).astype(int)]
    ]
    return _Measures(
        2 * float(np.median(radii)),
        np.array(mask.voxels.shape) * spacing,
        np.percentile(volume.hu[mask.box][mask.voxels], [5, 50, 95]),
        np.array([piece.count for piece in mask.pieces()]) * volume.grid.voxel_ml,
        float(spacing[1:].max()),
        is_whole,
    )


def _spacing_mm(known: Sequence[Sequence[_Measures]], extent_mm: np.ndarray) -> float:
    thinnest_mm = min(np.median([one.thickness_mm for one in own]) for own in known)
    if thinnest_mm >= VOXELS_ACROSS * COARSE_MM:
        return COARSE_MM
    pixel_mm = np.median([one.pixel_mm for own in known for one in own])
    affordable_mm = np.cbrt(extent_mm.prod() / MAX_FINE_VOXELS)
    spacing_mm = float(np.max([thinnest_mm / (VOXELS_ACROSS + 1), pixel_mm, FINEST_MM, affordable_mm]))
    # A second network halves the time for each, which a small gain in detail does not repay.
    return round(spacing_mm, 2) if spacing_mm < 0.8 * COARSE_MM else COARSE_MM


def _windows_hu(known: Sequence[Sequence[_Measures]]) -> list[list[float]]:
    """Give the narrowest window to the labels' own values, if the soft-tissue window shows none of the structures."""
    ranges = np.array([np.median([one.hu_percentiles for one in own], axis=0) for own in known])
    windows, (soft_low, soft_high) = [list(map(float, window)) for window in WINDOWS_HU], WINDOWS_HU[1]
    if all(not soft_low < middle < soft_high for middle in ranges[:, 1]):
        low, high = float(ranges.min()), float(ranges.max())
        windows[-1] = [low - MIN_WINDOW_HU / 2, high + MIN_WINDOW_HU / 2]
    return windows


def _min_piece_ml(own: Sequence[_Measures]) -> float:
    """Specks go: pieces under a tenth of the smallest piece that matters in any label."""
    sizes = [one.piece_ml[one.piece_ml >= 0.01 * one.piece_ml.max()].min() for one in own]
    return round(0.1 * float(min(sizes, default=0)), 4)


def _min_piece_share(own: Sequence[_Measures]) -> float:
    """A structure that is always in one piece keeps only pieces that are not much smaller than the largest."""
    whole = [one.piece_ml for one in own if one.is_whole]
    return 0.2 if whole and all(pieces.max() > 0.95 * pieces.sum() for pieces in whole) else 0.0
