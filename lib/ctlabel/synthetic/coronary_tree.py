"""Branching arteries and veins that run over a synthetic heart."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.interpolate import CubicSpline

from ctlabel.synthetic.heart import Heart

STEP_MM = 1.5
MIN_RADIUS_MM = 0.5
_APEX = np.array([70, -44, -36])
# Each course, the range of its first radius, and its number of side branches.
_LAD = ([(0, -2, 24), (18, -2, 28), (34, -20, 24), (48, -44, 4), (62, -52, -18), (70, -42, -38)], (1.8, 2.5), 4)
_CIRCUMFLEX = ([(18, -2, 28), (33, 12, 20), (40, 28, 0), (28, 34, -22), (10, 26, -38)], (1.3, 2.0), 3)
_RCA = (
    [(-10, -14, 21), (-20, -34, 18), (-36, -40, -5), (-34, -28, -32), (-15, 2, -42), (15, -12, -47), (40, -28, -46)],
    (1.5, 2.3),
    4,
)
_VEINS = (
    ([(-22, 14, -26), (10, 38, -24), (40, 34, -2), (42, 10, 20), (42, -16, 20), (56, -36, 0)], (3.2, 5.0), 3),
    ([(-10, 22, -32), (8, 4, -46), (28, -10, -48), (52, -24, -44)], (1.6, 2.6), 1),
)


@dataclass(frozen=True)
class Vessel:
    points_mm: np.ndarray
    radii_mm: np.ndarray


def arteries(heart: Heart, rng: np.random.Generator) -> list[Vessel]:
    lad = _tree(heart, *_LAD, rng)
    fork = lad[0].points_mm[int(rng.integers(13, 18))]
    return [*lad, *_tree(heart, *_CIRCUMFLEX, rng, start=fork), *_tree(heart, *_RCA, rng)]


def veins(heart: Heart, rng: np.random.Generator) -> list[Vessel]:
    return [vessel for vein in _VEINS for vessel in _tree(heart, *vein, rng)]


def lung_vessels(heart: Heart, rng: np.random.Generator) -> list[Vessel]:
    """From the hila down past the heart, as bright and as wide as its arteries."""
    vessels = []
    for side in (-1, 1) * 7:
        ends = np.array([(50 * side, 35, 25), (70 * side + 12, 0, -40)]) + rng.normal(0, ((6,) * 3, (12, 35, 25)))
        points = _evenly(np.linspace(ends[0], ends[1], 4) + rng.normal(0, 4, (4, 3)))
        vessels.append(Vessel(points, np.linspace(rng.uniform(1.2, 3.5), MIN_RADIUS_MM, len(points))))
    return vessels


def _tree(
    heart: Heart,
    course: list[tuple[int, int, int]],
    radius_range: tuple[float, float],
    branches: int,
    rng: np.random.Generator,
    start: np.ndarray | None = None,
) -> list[Vessel]:
    knots = (np.array(course) + rng.normal(0, 2.5, (len(course), 3))) @ heart.pose.T
    knots[0] = np.array(course[0]) @ heart.pose.T if start is None else start
    vessels = [_laid(heart, knots, rng.uniform(*radius_range), rng)]
    for number in range(branches + int(rng.integers(0, 4))):
        parent = vessels[0] if number < branches else vessels[rng.integers(len(vessels))]
        at = int(len(parent.points_mm) * rng.uniform(0.22, 0.85))
        origin = parent.points_mm[at]
        heading = _unit(_APEX @ heart.pose.T - origin) + rng.normal(0, 0.5, 3)
        heading -= _unit(origin) * (heading @ _unit(origin))
        lengths = np.linspace(0, rng.uniform(18, 60), 4)[:, None]
        knots = origin + _unit(heading) * lengths + rng.normal(0, 0.07, (4, 3)) * lengths
        vessels.append(_laid(heart, knots, max(parent.radii_mm[at] * rng.uniform(0.55, 0.85), 0.65), rng))
    return vessels


def _laid(heart: Heart, knots: np.ndarray, radius_mm: float, rng: np.random.Generator) -> Vessel:
    """A winding, tapering curve, eased to a little above the walls. Its first point stays."""
    points = _evenly(knots)
    points += 4 * ndimage.gaussian_filter1d(rng.normal(0, rng.uniform(0.2, 1.3), points.shape), 3, axis=0)
    points[0] = knots[0]
    taper = lambda count: MIN_RADIUS_MM + (radius_mm - MIN_RADIUS_MM) * np.linspace(1, 0, count) ** 0.8  # noqa: E731
    gap = rng.uniform(0, 2.2) + 2.5 * ndimage.gaussian_filter1d(rng.standard_normal(len(points)), 6)
    freedom = np.clip(np.arange(len(points)) / 8, 0, 1)[:, None]
    for _ in range(12):
        slope = np.stack([heart.at("walls", points + e) - heart.at("walls", points - e) for e in 2 * np.eye(3)], axis=1)
        excess = np.clip(heart.at("walls", points) - taper(len(points)) - gap, -2.5, 2.5)[:, None]
        points -= freedom * ndimage.gaussian_filter1d(excess * slope / 4, 2, axis=0)
    points = _evenly(np.vstack([points[:1], ndimage.gaussian_filter1d(points, 1, axis=0, mode="nearest")[1:]]))
    return Vessel(points, taper(len(points)))


def _evenly(knots: np.ndarray) -> np.ndarray:
    along = np.r_[0, (np.linalg.norm(np.diff(knots, axis=0), axis=1) + 1e-3).cumsum()]
    return CubicSpline(along, knots)(np.linspace(0, along[-1], int(along[-1] / STEP_MM) + 2))


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)
