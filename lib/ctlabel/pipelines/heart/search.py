"""Placing the shape model, and moving it onto the heart from coarse to fine."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ctlabel.pipelines.heart.landmarks import VOXEL_MM, neighbours, normals_of
from ctlabel.pipelines.heart.profiles import STEPS_MM, ProfileModel, Pyramid
from ctlabel.pipelines.heart.shapes import PLAUSIBLE_SD, ShapeModel

TRIES = np.linspace(-3, 3, 13)  # along the normal, in steps of the level
MAX_ITERATIONS, SETTLED_MM = 25, 0.1
STARTS, LATTICE_MM, START_SIZES = 5, 10, (0.85, 1.0, 1.15)
# How far a heart's place (mm), lie (radians) and size (log) stray from the mean.
POSE_SD = np.array([np.inf, np.inf, np.inf, 0.12, 0.12, 0.12, 0.1])
SLACK_MM = 4.0  # neighbouring landmarks err together, so each counts for less than its own precision


@dataclass(frozen=True)
class Fit:
    """`parameters` holds the pose, then the mode scores."""

    parameters: np.ndarray
    points: np.ndarray
    cost: float


@dataclass(frozen=True)
class ActiveShapeModel:
    shapes: ShapeModel
    profiles: ProfileModel

    def find(self, pyramid: Pyramid) -> Fit | None:
        """None if no place in the scan is solid enough to be a heart."""
        fits = [self._settle(pyramid, 0, start) for start in self._starts(pyramid)]
        return self.refine(pyramid, min(fits, key=lambda fit: fit.cost).parameters) if fits else None

    def refine(self, pyramid: Pyramid, parameters: np.ndarray) -> Fit:
        for level in range(len(STEPS_MM)):
            fit = self._settle(pyramid, level, parameters)
            parameters = fit.parameters
        return fit

    def from_centre(self, pyramid: Pyramid, centre_mm: np.ndarray) -> Fit:
        return self.refine(pyramid, self._at(centre_mm))

    def surface(self, pyramid: Pyramid, fit: Fit) -> np.ndarray:
        """The fitted shape, let out by a few smooth mm to edges that the modes cannot reach."""
        normals, shifts, trust, _ = self._look(pyramid, len(STEPS_MM) - 1, fit.points)
        pooled = [(values[neighbours()]).mean(axis=1) for values in (shifts * trust, trust)]
        return fit.points + normals * (pooled[0] / (pooled[1] + 0.2 / SLACK_MM**2))[:, None]

    def _at(self, centre_mm: np.ndarray, size: float = 1) -> np.ndarray:
        return np.concatenate([centre_mm, [0, 0, 0, np.log(size)], np.zeros(len(self.shapes.modes))])

    def _starts(self, pyramid: Pyramid) -> list[np.ndarray]:
        """The best few places for the mean shape, on a lattice through the solid tissue that has lung on both sides."""
        lattice = (slice(None, None, round(LATTICE_MM / VOXEL_MM)),) * 3
        solid = ndimage.minimum_filter(pyramid.levels[0].min(axis=0)[lattice] > 0.4, 3)
        lung = ndimage.maximum_filter(ndimage.uniform_filter(np.float32(pyramid.lung), 5)[lattice] > 0.8, (3, 5, 1))
        between = np.logical_or.accumulate(lung, axis=2) & np.logical_or.accumulate(lung[..., ::-1], axis=2)[..., ::-1]
        centres = pyramid.grid.to_lps(lattice[0].step * np.argwhere(solid & between)[:, ::-1])
        some = slice(None, None, 4)
        points, normals = self.shapes.mean[some, None], normals_of(self.shapes.mean)[some, None]
        costs = np.zeros((len(START_SIZES), len(centres)))
        for (number, size), start in product(enumerate(START_SIZES), range(0, len(centres), 1000)):
            profiles = pyramid.profiles(0, size * points + centres[start : start + 1000], normals, "nearest")
            costs[number, start : start + 1000] = self.profiles.cost(0, profiles, some).mean(axis=0)
        chosen: list[np.ndarray] = []
        while len(chosen) < STARTS and np.isfinite(costs).any():
            number, best = divmod(int(costs.argmin()), len(centres))
            chosen.append(self._at(centres[best], START_SIZES[number]))
            costs[:, np.linalg.norm(centres - centres[best], axis=1) < 2.5 * LATTICE_MM] = np.inf
        return chosen

    def _points(self, parameters: np.ndarray) -> np.ndarray:
        return (
            Rotation.from_rotvec(parameters[3:6]).apply(self.shapes.shape(parameters[7:])) * np.exp(parameters[6])
            + parameters[:3]
        )

    def _look(
        self, pyramid: Pyramid, level: int, points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """Normals, how far along them the edge seems to be, how sure that is, and the cost of staying."""
        normals, tries = normals_of(points), TRIES * STEPS_MM[level]
        tried = points[:, None] + normals[:, None] * tries[:, None]
        costs = self.profiles.cost(level, pyramid.profiles(level, tried, normals[:, None]))
        belief = np.exp(costs.min(axis=1, keepdims=True) - costs)
        belief /= belief.sum(axis=1, keepdims=True)
        shifts = belief @ tries
        trust = 1 / (SLACK_MM**2 + 3 * (belief @ tries**2 - shifts**2))
        return normals, shifts, trust, float(costs[:, len(TRIES) // 2].mean())

    def _settle(self, pyramid: Pyramid, level: int, parameters: np.ndarray) -> Fit:
        """Each round finds the edges, then the likeliest pose and shape whose surface passes through them."""
        stiffness = 1 / np.concatenate([POSE_SD, np.ones(len(self.shapes.modes))]) ** 2
        for _ in range(MAX_ITERATIONS):
            points = self._points(parameters)
            normals, shifts, trust, cost = self._look(pyramid, level, points)
            arms, unturned = points - parameters[:3], Rotation.from_rotvec(parameters[3:6]).apply(normals, inverse=True)
            by_mode = (self.shapes.modes * unturned).sum(axis=2).T * self.shapes.deviations * np.exp(parameters[6])
            effects = np.column_stack([normals, np.cross(arms, normals), (arms * normals).sum(axis=1), by_mode])
            weighted = effects.T * trust
            step = np.linalg.solve(weighted @ effects + np.diag(stiffness), weighted @ shifts - stiffness * parameters)
            parameters = parameters + step
            parameters[3:] = np.clip(parameters[3:], *np.outer((-PLAUSIBLE_SD, PLAUSIBLE_SD), stiffness[3:] ** -0.5))
            if np.abs(effects @ step).mean() < SETTLED_MM:
                break
        return Fit(parameters, self._points(parameters), cost + float(stiffness @ parameters**2) / len(points))
