"""Outlining one nodule from clicks. The network looks again, centred and scaled on what it first saw."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage

from ctlabel.imaging.mask import Mask
from ctlabel.imaging.morphology import dilate
from ctlabel.networks.runtime import infer
from ctlabel.networks.weights import Weights
from ctlabel.parallel import side_by_side
from ctlabel.pipelines.common.cubes import Cube
from ctlabel.pipelines.nodule.networks import unet, windows

SIDE = 32
CHANNELS = 5
NODULE_VOXELS = 18  # the cube is scaled so that the nodule is about this wide
MIN_STEP_MM, FIRST_STEP_MM, MAX_STEP_MM = 0.55, 1.0, 8.0
WIDER_STEPS_MM = (2.2, 4.5)
TISSUE_HU = -250
MUCH_TISSUE = 0.25  # of the first cube
LUNG_BORDER = 0.4  # the share of a nodule's surface that lies on lung, at the least
SURE_MERIT = 0.85
CLICK_VOXELS = 1.5
MAX_LOOKS = 5
MIRRORS = ((), (2, 3), (2, 4), (3, 4))
ALL_NEIGHBOURS = np.ones((3, 3, 3))


@dataclass(frozen=True)
class Outline:
    """`doubt` is the share of the nodule that the network is unsure of. `merit` is how much it looks like a nodule."""

    mask: Mask
    doubt: float
    merit: float = 1


def step_for(extent_mm: float) -> float:
    return float(np.clip(extent_mm / NODULE_VOXELS, MIN_STEP_MM, MAX_STEP_MM))


def click_channels(cube: Cube, clicks_mm: Sequence[np.ndarray], background_mm: Sequence[np.ndarray]) -> torch.Tensor:
    """[3, z, y, x]: the clicks, the background clicks, and the cube's scale."""
    channels = torch.zeros(3, SIDE, SIDE, SIDE)
    for channel, points in enumerate((clicks_mm, background_mm)):
        for point in points:
            z, y, x = torch.exp(
                -((torch.arange(SIDE) - torch.tensor(cube.to_index(point))[:, None]) ** 2) / (2 * CLICK_VOXELS**2)
            ).float()
            channels[channel] = torch.maximum(channels[channel], 2 * z[:, None, None] * y[:, None] * x)
    channels[2] = np.log(min(cube.step_mm, 2.0))
    return channels


def outline(
    hu: np.ndarray,
    spacing_mm: np.ndarray,
    weights: Weights,
    clicks: Sequence[np.ndarray],
    background_clicks: Sequence[np.ndarray] = (),
    *,
    first_step_mm: float | None = None,
) -> Outline:
    """Clicks are voxel indices [z, y, x]. The outline always holds the clicked voxels."""
    settings = weights.settings
    network = weights.network("outliner", lambda: unet(settings["architecture"], CHANNELS, settings["width"]))
    clicks_mm, background_mm = ([point * spacing_mm for point in points] for points in (clicks, background_clicks))
    search = _Search(network, hu, spacing_mm, clicks_mm, background_mm)
    first = Cube(
        np.mean(clicks_mm, axis=0), max(first_step_mm or FIRST_STEP_MM, step_for(np.ptp(clicks_mm, axis=0).max())), SIDE
    )
    cube, merit = search.settle(first)
    # Seen from close by, a large mass is just a wall. Where there is much tissue, wider views get a try.
    if first_step_mm is None and (first.cut(hu, spacing_mm) > TISSUE_HU).float().mean() > MUCH_TISSUE:
        for step in WIDER_STEPS_MM:
            if merit < SURE_MERIT:
                cube, merit = max(
                    (cube, merit), search.settle(replace(first, step_mm=step)), key=lambda tried: tried[1]
                )
    return replace(_on_scan(search.look(cube, MIRRORS), cube, hu.shape, spacing_mm, clicks), merit=merit)


@dataclass(frozen=True)
class _Search:
    network: torch.nn.Module
    hu: np.ndarray
    spacing_mm: np.ndarray
    clicks_mm: list[np.ndarray]
    background_mm: list[np.ndarray]

    def look(self, cube: Cube, mirrors: Sequence[tuple[int, ...]]) -> np.ndarray:
        """Each voxel's chance of being the nodule."""
        clicks = click_channels(cube, self.clicks_mm, self.background_mm)
        seen = torch.cat([windows(cube.cut(self.hu, self.spacing_mm)[None]), clicks[None]], dim=1)
        restored = side_by_side(lambda axes: infer(self.network, seen.flip(axes)).sigmoid().flip(axes), mirrors)
        return torch.cat(restored).mean(dim=0)[0].numpy()

    def settle(self, cube: Cube) -> tuple[Cube, float]:
        """The cube that fits what is found, and how far to trust it: a nodule is seen clearly, and borders on lung."""
        limits_mm = (np.array(self.hu.shape) - 0.5) * self.spacing_mm
        for _ in range(MAX_LOOKS):
            seen, points = cube, cube.points_mm().numpy()
            chance = self.look(cube, MIRRORS[:1]) * ((points > -0.5 * self.spacing_mm) & (points < limits_mm)).all(
                axis=-1
            )
            found = _part_at(chance, [cube.to_index(point) for point in self.clicks_mm])
            held = np.concatenate([points[found], self.clicks_mm])
            cut_off = np.count_nonzero(found) > np.count_nonzero(found[1:-1, 1:-1, 1:-1])
            step = step_for((np.ptp(held, axis=0).max() + cube.step_mm) * (1.2 if cut_off else 1))
            cube = Cube((held.min(axis=0) + held.max(axis=0)) / 2, step, SIDE)
            if not cut_off and abs(np.log(step / seen.step_mm)) < 0.25:
                break
        if not found.any():
            return cube, 0.0
        border = seen.cut(self.hu, self.spacing_mm).numpy()[dilate(found, 2, 1) & ~found]
        return cube, float(chance[found].mean()) * min(
            np.count_nonzero(border < TISSUE_HU) / (LUNG_BORDER * border.size + 1), 1
        )


def _part_at(chance: np.ndarray, points: Sequence[np.ndarray]) -> np.ndarray:
    """The likely parts nearest to the points. The bar drops for a faint nodule: the click vouches for it."""
    parts, count = ndimage.label(chance > min(0.5, max(0.6 * chance.max(), 0.02)), ALL_NEIGHBOURS)
    if count < 2:
        return parts > 0
    voxels = np.argwhere(parts)
    return np.isin(parts, [parts[tuple(voxels[((voxels - point) ** 2).sum(axis=1).argmin()])] for point in points])


def _on_scan(
    chance: np.ndarray, cube: Cube, shape: tuple[int, ...], spacing_mm: np.ndarray, clicks: Sequence[np.ndarray]
) -> Outline:
    reach = cube.step_mm * SIDE / 2
    low = np.maximum(np.minimum(np.floor((cube.centre_mm - reach) / spacing_mm), np.min(clicks, axis=0)), 0).astype(int)
    high = np.minimum(
        np.maximum(np.ceil((cube.centre_mm + reach) / spacing_mm), np.max(clicks, axis=0)) + 1, shape
    ).astype(int)
    start = cube.to_index(low * spacing_mm)
    fine = ndimage.affine_transform(chance, spacing_mm / cube.step_mm, start, tuple(high - low), order=1)
    local = [click - low for click in clicks]
    mask = _part_at(fine, local)
    mask[tuple(np.transpose(local))] = True
    doubt = np.count_nonzero((chance > 0.1) & (chance < 0.9)) / max(np.count_nonzero(chance > 0.1), 1)
    return Outline(Mask.of(mask, tuple(map(slice, low, high))), doubt)
