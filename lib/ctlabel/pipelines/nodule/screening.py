"""Scoring candidates with the screen, and training it on blended nodules against the candidates it finds hardest."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from scipy.special import expit, logit
from torch.nn import functional

from ctlabel.networks.runtime import forward, infer
from ctlabel.networks.training import Budget, adam, train_network
from ctlabel.networks.weights import Weights
from ctlabel.parallel import in_parts, side_by_side
from ctlabel.pipelines.common.cubes import Cube, cut_straight, random_turn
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
VIEWS, CUBES_AT_ONCE = 8, 48
VIEW_SPREAD = 3.5  # how far one view's logit may lie under the mean of all


def screen_logits(hu: np.ndarray, candidates: np.ndarray, weights: Weights, view: int = 0) -> np.ndarray:
    """Score each row of (z, y, x, diameter) from one of `VIEWS` angles. The first is along the scan's own axes."""
    network = weights.network("screen", lambda: Screen(CHANNELS))
    steps, logits = np.array([_step_for(mm) for mm in candidates[:, 3]]), np.empty(len(candidates), np.float32)

    def score(rows: np.ndarray) -> None:
        if view:
            turned = (Cube(candidates[row, :3], steps[row], SIDE, _turns()[view]) for row in rows)
            cubes = torch.stack([cube.cut(hu, 1.0) for cube in turned])
        else:
            cubes = cut_straight(hu, 1.0, candidates[rows, :3], steps[rows[0]], SIDE)
        logits[rows] = infer(network, _inputs(cubes, steps[rows].tolist()))[:, 0]

    alike = [np.arange(len(steps))] if view else [np.flatnonzero(steps == step) for step in np.unique(steps)]
    side_by_side(score, [rows[some] for rows in alike for some in in_parts(len(rows), CUBES_AT_ONCE)])
    return logits


def screen_chances(
    hu: np.ndarray, candidates: np.ndarray, weights: Weights, *, first_bar: float = 0, bar: float = 0
) -> np.ndarray:
    """Return each candidate's chance of being a nodule, from its mean score over all the views.

    It is 0 if the first view gives no more than `first_bar`, or if the views so far leave `bar` out of reach.
    """
    rows, totals = np.arange(len(candidates)), np.zeros(len(candidates))
    for seen in range(1, VIEWS + 1):
        totals[rows] += screen_logits(hu, candidates[rows], weights, seen - 1)
        rows = rows[totals[rows] > logit(first_bar)] if seen == 1 else rows
        rows = rows[totals[rows] / seen + VIEW_SPREAD * np.sqrt(1 / seen - 1 / VIEWS) >= logit(bar)]
    chances = np.zeros(len(candidates))
    chances[rows] = expit(totals[rows] / VIEWS)
    return chances


@cache
def _turns() -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [np.eye(3), *(random_turn(rng, stretch=0) for _ in range(VIEWS - 1))]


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
        varied = vary_values(torch.stack(hu_views), rng, max_noise_hu=35)
        logits = forward(network, _inputs(varied, [float(cube.step_mm) for cube in cubes]))[:, 0]
        for (scan, row), chance_of_nodule in zip(drawn, logits[POSITIVES:].sigmoid().tolist(), strict=True):
            hardness[scan][row] = max(chance_of_nodule, 0.4 * hardness[scan][row])
        target = (torch.arange(len(logits), device=logits.device) < POSITIVES).float()
        return functional.binary_cross_entropy_with_logits(logits, target)

    return train_network("screen", network, batch_loss, budget, adam(learning_rate, weight_decay=0.05))


def _step_for(diameter_mm: float) -> float:
    return float(np.clip(0.55 + diameter_mm / 12, 0.9, 8))


def _inputs(hu: torch.Tensor, steps_mm: Sequence[float]) -> torch.Tensor:
    scale = torch.tensor(steps_mm).clamp(max=3).log().view(-1, 1, 1, 1, 1)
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
