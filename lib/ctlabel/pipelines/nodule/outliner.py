"""Outlining one nodule from clicks. The network looks again, centred and scaled on what it first saw."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from ctlabel.imaging.mask import Mask
from ctlabel.pipelines.common.runtime import infer
from ctlabel.pipelines.common.weights import Weights
from ctlabel.pipelines.nodule.networks import unet
from ctlabel.pipelines.nodule.patches import Cube, windows

SIDE = 32
CHANNELS = 5
NODULE_VOXELS = 18  # the cube is scaled so that the nodule is about this wide
MIN_STEP_MM, FIRST_STEP_MM, MAX_STEP_MM = 0.55, 1.0, 8.0
CLICK_VOXELS = 1.5
MAX_LOOKS = 5
MIRRORS = ((), (2, 3), (2, 4), (3, 4))
ALL_NEIGHBOURS = np.ones((3, 3, 3))


@dataclass(frozen=True)
class Outline:
    """`doubt` is the share of the nodule that the network is unsure of."""

    mask: Mask
    doubt: float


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
    first_step_mm: float = FIRST_STEP_MM,
) -> Outline:
    """Clicks are voxel indices [z, y, x]. The outline always holds the clicked voxels."""
    network = weights.network(
        "outliner", lambda: unet(weights.settings["architecture"], CHANNELS, weights.settings["width"])
    )
    clicks_mm, background_mm = ([point * spacing_mm for point in points] for points in (clicks, background_clicks))
    limits_mm = (np.array(hu.shape) - 0.5) * spacing_mm

    def look(cube: Cube, mirrors: Sequence[tuple[int, ...]]) -> np.ndarray:
        seen = torch.cat(
            [windows(cube.cut(hu, spacing_mm)[None]), click_channels(cube, clicks_mm, background_mm)[None]], 1
        )
        answers = infer(network, torch.cat([seen.flip(axes) for axes in mirrors])).sigmoid()
        return (
            torch.cat([one[None].flip(axes) for one, axes in zip(answers, mirrors, strict=True)]).mean(dim=0)[0].numpy()
        )

    cube = Cube(np.mean(clicks_mm, axis=0), max(first_step_mm, step_for(np.ptp(clicks_mm, axis=0).max())), SIDE)
    for _ in range(MAX_LOOKS):
        points = cube.points_mm().numpy()
        in_scan = ((points > -0.5 * spacing_mm) & (points < limits_mm)).all(axis=-1)
        found = _part_at(look(cube, MIRRORS[:1]) * in_scan, [cube.to_index(point) for point in clicks_mm])
        held = np.concatenate([points[found], clicks_mm])
        cut_off = np.count_nonzero(found) > np.count_nonzero(found[1:-1, 1:-1, 1:-1])
        step = step_for((np.ptp(held, axis=0).max() + cube.step_mm) * (1.2 if cut_off else 1))
        settled = not cut_off and abs(np.log(step / cube.step_mm)) < 0.25
        cube = Cube((held.min(axis=0) + held.max(axis=0)) / 2, step, SIDE)
        if settled:
            break
    return _on_scan(look(cube, MIRRORS), cube, hu.shape, spacing_mm, clicks)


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
