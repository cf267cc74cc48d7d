"""Scoring candidates with the screen, and training it on blended nodules against the candidates it finds hardest."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from ctlabel.networks.runtime import forward, infer
from ctlabel.networks.training import Budget, adam, train_network
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.cubes import Cube, random_turn
from ctlabel.pipelines.common.pipeline import Example
from ctlabel.pipelines.nodule.blending import choose_site, room_for_nodule, vary_values
from ctlabel.pipelines.nodule.examples import MASK, TIGHT, WIDE, equivalent_diameter
from ctlabel.pipelines.nodule.networks import Screen, windows

SIDE = 24
CHANNELS = 3
POSITIVES, NEGATIVES = 16, 32
IN_PLACE_SHARE = 0.35  # of the positives, once there are enough nodules in their own scans
EASY_NEGATIVE_WEIGHT = 0.01
DECOY_SHARE = 0.1


def screen_logits(hu: np.ndarray, candidates: np.ndarray, weights: Weights, *, views: int = 1) -> np.ndarray:
    """The mean over `views` turns of each row of (z, y, x, diameter)."""
    network = weights.network("screen", lambda: Screen(CHANNELS))
    rng = np.random.default_rng(0)
    turns = [np.eye(3), *(random_turn(rng, stretch=0) for _ in range(views - 1))]
    cubes = [Cube(row[:3], _step_for(row[3]), SIDE, turn) for row in candidates for turn in turns]
    logits = [torch.empty(0, 1)]
    for start in range(0, len(cubes), 64):
        some = cubes[start : start + 64]
        logits.append(infer(network, _inputs(torch.stack([cube.cut(hu, 1.0) for cube in some]), some)))
    return torch.cat(logits).view(-1, views).mean(dim=1).numpy()


def fit_screen(
    network: Screen, nodules: Sequence[Example], lungs: Sequence[Example], budget: Budget, learning_rate: float
) -> int:
    """At least one of `lungs` must have negatives."""
    complete = [lung for lung in lungs if len(lung["negatives"])]
    hardness = [np.full(len(lung["negatives"]), 0.5, np.float32) for lung in complete]
    with_nodules = [lung for lung in lungs if len(lung["nodules"])]
    in_place = IN_PLACE_SHARE * min(sum(len(lung["nodules"]) for lung in with_nodules) / 60, 1)

    def batch_loss(rng: np.random.Generator) -> torch.Tensor:
        views, drawn = [], []
        for _ in range(POSITIVES):
            if rng.random() < in_place:
                lung = with_nodules[rng.integers(len(with_nodules))]
                cube = _near(rng.choice(lung["nodules"]), rng)
                views.append((cube.cut(lung["hu"], 1.0), cube))
            else:
                views.append(_blended(nodules[rng.integers(len(nodules))], lungs[rng.integers(len(lungs))], rng))
        for scan in rng.integers(len(complete), size=NEGATIVES // 4):
            chance = hardness[scan] + EASY_NEGATIVE_WEIGHT
            hu, rows = complete[scan]["hu"], complete[scan]["negatives"]
            for row in rng.choice(len(rows), 4, p=chance / chance.sum()):
                drawn.append((scan, row))
                views.append(_negative(hu, rows[row], nodules, rng))
        hu_views, cubes = zip(*views, strict=True)
        logits = forward(network, _inputs(vary_values(torch.stack(hu_views), rng, max_noise_hu=35), cubes))[:, 0]
        for (scan, row), chance_of_nodule in zip(drawn, logits[POSITIVES:].sigmoid().tolist(), strict=True):
            hardness[scan][row] = max(chance_of_nodule, 0.4 * hardness[scan][row])
        target = (torch.arange(len(logits), device=logits.device) < POSITIVES).float()
        return functional.binary_cross_entropy_with_logits(logits, target)

    return train_network("screen", network, batch_loss, budget, adam(learning_rate, weight_decay=0.05))


def _step_for(diameter_mm: float) -> float:
    return float(np.clip(0.55 + diameter_mm / 12, 0.9, 8))


def _inputs(hu: torch.Tensor, cubes: Sequence[Cube]) -> torch.Tensor:
    scale = torch.tensor([min(cube.step_mm, 3.0) for cube in cubes]).log().view(-1, 1, 1, 1, 1)
    return torch.cat([windows(hu), scale.expand(-1, 1, *hu.shape[1:])], dim=1)


def _near(row: np.ndarray, rng: np.random.Generator) -> Cube:
    """A cube placed and sized about as well as the candidate stage places and sizes them."""
    centre = row[:3] + rng.normal(0, 0.35 + 0.07 * row[3], 3)
    return Cube(centre, _step_for(row[3] * np.exp(rng.normal(-0.05, 0.22))), SIDE, random_turn(rng))


def _layer_at(nodule: Example, site: np.ndarray, scale: float, cube: Cube, rng: np.random.Generator) -> torch.Tensor:
    layer = nodule["layers"][TIGHT if rng.random() < 0.4 else WIDE]
    turn = random_turn(rng, stretch=0.12)
    centre = (np.array(layer.shape) - 1) / 2 * scale + turn @ (cube.centre_mm - site)
    return Cube(centre, cube.step_mm, SIDE, turn @ cube.turn).cut(layer, scale, "zeros")


def _blended(nodule: Example, lung: Example, rng: np.random.Generator) -> tuple[torch.Tensor, Cube]:
    diameter = equivalent_diameter(nodule["layers"][MASK].sum(dtype=np.float32))
    scale = np.exp(rng.normal(0, 0.12)) * (rng.uniform(1, 2.5) if diameter > 18 and rng.random() < 0.3 else 1)
    hu = lung["hu"]
    for _ in range(5):  # a nodule sunk in a large vessel or in the wall would teach that those are nodules
        site = choose_site(lung, diameter * scale, rng)
        if room_for_nodule(Cube(site, diameter * scale / 5, 4).cut(hu, 1.0)).mean() > 0.6:
            break
    cube = _near(np.array([*site, diameter * scale]), rng)
    around = cube.cut(hu, 1.0)
    faintness = rng.uniform(0.35, 0.6) if diameter > 7 and rng.random() < 0.08 else rng.uniform(0.85, 1.1)
    return around + faintness * _layer_at(nodule, site, scale, cube, rng) * room_for_nodule(around), cube


def _negative(
    hu: np.ndarray, row: np.ndarray, nodules: Sequence[Example], rng: np.random.Generator
) -> tuple[torch.Tensor, Cube]:
    """Some get a nodule off to one side, so that traces of blending do not mean that the centre is a nodule."""
    cube = _near(row, rng)
    around = cube.cut(hu, 1.0)
    if rng.random() < DECOY_SHARE:
        nodule, direction = nodules[rng.integers(len(nodules))], rng.standard_normal(3)
        distance = max(nodule["layers"].shape[1:]) / 2 - 4 + 0.7 * row[3]
        site = row[:3] + direction / np.linalg.norm(direction) * distance
        around = around + _layer_at(nodule, site, 1.0, cube, rng) * room_for_nodule(around)
    return around, cube
