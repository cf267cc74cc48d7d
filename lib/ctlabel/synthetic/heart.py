"""A synthetic heart as signed distances in mm, negative inside. Places are (x, y, z) from its centre, in LPS."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ctlabel.imaging.grid import Grid
from ctlabel.synthetic.shapes import Space, smooth_noise

TOP_MM = 38  # the heart ends under the right pulmonary artery
GROOVES_MM = 2.5  # it takes in the grooves between the chambers, and not the fat around them
_LONG_AXIS = Rotation.from_euler("yz", (24, -43), degrees=True).as_matrix()


@dataclass(frozen=True)
class Heart:
    """`pose` takes a place in the model to the scan. The fields are on `grid`."""

    grid: Grid
    pose: np.ndarray
    fields: dict[str, np.ndarray]

    def at(self, field: str, points_mm: np.ndarray) -> np.ndarray:
        indices = self.grid.to_index(points_mm)[:, ::-1].T
        return ndimage.map_coordinates(self.fields[field], indices, order=1, mode="nearest")


def synthetic_heart(grid: Grid, rng: np.random.Generator) -> Heart:
    pose = Rotation.from_rotvec(rng.normal(0, (0.1, 0.12, 0.17))).as_matrix()
    pose = pose * rng.uniform(0.88, 1.08) * np.exp(rng.normal(0, 0.05, 3))
    space, unposed = Space(grid), np.linalg.inv(pose).astype(np.float32)
    x, y, z = (
        row[0] * space.x + row[1] * space.y + row[2] * space.z + 1.5 * smooth_noise(grid.shape, 22 / space.spacing, rng)
        for row in unposed
    )

    def ball(centre: ArrayLike, radii: ArrayLike, axes: np.ndarray | None = None) -> np.ndarray:
        cx, cy, cz = np.add(centre, rng.normal(0, 1.5, 3)).astype(np.float32)
        sizes = radii * np.exp(rng.normal(0, 0.07, 3))
        rows = ((np.eye(3) if axes is None else axes) / sizes).T.astype(np.float32)
        reach = np.sqrt(sum((a * (x - cx) + b * (y - cy) + c * (z - cz)) ** 2 for a, b, c in rows))
        return (reach - 1) * np.float32(np.median(sizes))

    def pipe(*rows: tuple[float, float, float, float]) -> np.ndarray:
        points = (np.array(rows) + rng.normal(0, (1.2, 1.2, 1.2, 0.6), (len(rows), 4))).astype(np.float32)
        field = np.full(grid.shape, 99, np.float32)
        for start, end in pairwise(points):
            box = grid.box_around(np.array([start[:3], end[:3]]) @ pose.T, margin_mm=max(start[3], end[3]) + 16)
            offsets, step = [axis[box] - s for axis, s in zip((x, y, z), start, strict=False)], end - start
            along = np.clip(sum(o * s for o, s in zip(offsets, step, strict=False)) / (step[:3] @ step[:3]), 0, 1)
            away = np.sqrt(sum((o - along * s) ** 2 for o, s in zip(offsets, step, strict=False)))
            np.minimum(field[box], away - start[3] - along * step[3], out=field[box])
        return field

    def union(*parts: np.ndarray) -> np.ndarray:
        return np.minimum.reduce(parts)

    left_ventricle = ball((30, -5, -12), (47, 32, 32), _LONG_AXIS)
    outflow = pipe((2, -36, -5, 16), (10, -34, 28, 13), (16, -14, 50, 13), (40, 24, 58, 10))
    right_ventricle = union(ball((2, -30, -15), (46, 23, 31), _LONG_AXIS), outflow)
    right_atrium = union(ball((-38, -6, -5), (20, 25, 29)), pipe((-38, -16, 14, 10), (-30, -28, 28, 4)))
    left_atrium = union(ball((-4, 32, 16), (33, 19, 24)), pipe((18, 22, 28, 8), (32, 10, 35, 6), (41, 0, 33, 3)))
    aorta = pipe((-3, -3, 12, 14), (-7, -6, 22, 16), (-14, -14, 50, 14), (-10, -10, 110, 14))
    pulmonary_veins = [
        pipe((14 * s - 4, 34, h, 8), (50 * s - 4, 46, 1.4 * h - 6, 6), (85 * s, 58, 2 * h, 3))
        for s in (-1, 1)
        for h in (6, 28)
    ]
    systemic = union(pipe((-35, 2, 10, 11), (-32, 2, 110, 9)), pipe((-32, 14, -22, 12), (-28, 22, -90, 12)))
    chambers = union(left_ventricle, right_ventricle, right_atrium, left_atrium)
    rounded = ndimage.gaussian_filter(np.clip(chambers, -8, 12), 10 / grid.spacing_kji)
    sac = union(chambers - 1, rounded - rng.uniform(3, 6))
    left_cavity = union(left_ventricle + rng.uniform(7, 13), pipe((24, -2, -8, 12), (-3, -3, 12, 10)))
    return Heart(
        grid,
        pose,
        {
            "sac": sac,
            "heart": np.maximum(np.maximum(union(chambers, rounded - GROOVES_MM), z - TOP_MM), -aorta),
            "walls": union(chambers, aorta),
            "right_blood": np.maximum(
                union(right_ventricle + 2.5, right_atrium + 1.5, systemic, pipe((14, -6, 54, 11), (-55, 18, 54, 9))),
                -union(left_ventricle, aorta - 1.5, left_atrium - 1),
            ),
            "left_blood": union(left_cavity, left_atrium + 1.5, aorta, *pulmonary_veins),
            "ventricles": union(left_ventricle + 9, right_ventricle + 2.5),
            "aorta": aorta,
        },
    )
