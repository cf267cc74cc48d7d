"""A seeded synthetic coronary CT angiogram with known truth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ctlabel.imaging.grid import Grid
from ctlabel.imaging.resampling import resample, straight_grid
from ctlabel.imaging.volume import Volume, volume_from_array
from ctlabel.synthetic.coronary_tree import MIN_RADIUS_MM, STEP_MM, Vessel, arteries, lung_vessels, veins
from ctlabel.synthetic.heart import Heart, synthetic_heart
from ctlabel.synthetic.shapes import Space, smooth_noise

FIELD_MM = np.array([196, 178, 148])
COARSE_MM = 2.0


@dataclass(frozen=True)
class Cta:
    """`truth` holds `heart` and `coronary_artery`. `centreline_mm` is the length of all arteries as drawn."""

    volume: Volume
    truth: dict[str, np.ndarray]
    centreline_mm: float


def synthetic_cta(
    seed: int, *, spacing_mm: Sequence[float] = (0.7, 0.7, 0.7), lung_hu: np.ndarray | None = None
) -> Cta:
    """`lung_hu` is a block of real lung at 1 mm, which is mirrored to fill the lungs."""
    rng = np.random.default_rng(seed)
    size = np.round(FIELD_MM / spacing_mm)
    grid = Grid.from_steps(size, np.diag(spacing_mm), -(size - 1) / 2 * spacing_mm + rng.normal((8, 0, 2), 3))
    heart = synthetic_heart(straight_grid(grid, COARSE_MM), rng)
    blood, fat, muscle = rng.uniform(230, 580), rng.uniform(-115, -55), rng.uniform(55, 130)
    canvas = Canvas(grid, heart, _lungs(grid, lung_hu, rng))
    canvas.blend(_cover(Space(grid), lung_vessels(heart, rng)), blood * rng.uniform(0.5, 1))
    _paint_chest(canvas, blood, fat, rng)
    _paint_chambers(canvas, blood, fat, muscle, rng)
    lumen, length_mm = paint_vessels(canvas, blood, fat, rng)
    sigma = np.array([rng.uniform(0.3, 0.65), *[rng.uniform(0.25, 0.55)] * 2]) / grid.spacing_kji
    noise = ndimage.gaussian_filter(rng.standard_normal(grid.shape, np.float32), rng.uniform(0.3, 0.7))
    hu = ndimage.gaussian_filter(canvas.hu, sigma) + noise * np.float32(rng.uniform(8, 42) / noise.std())
    truth = {"heart": canvas.fine(heart.fields["heart"]) < 0, "coronary_artery": lumen >= 0.5}
    return Cta(volume_from_array(hu, grid, f"synthetic CTA {seed}"), truth, length_mm)


def paint_vessels(canvas: "Canvas", blood: float, fat: float, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Paint arteries, veins and plaque. Returns the share of each voxel that is lumen, and the arteries' length."""
    heart, space = canvas.heart, Space(canvas.grid)
    tree, outside_aorta = arteries(heart, rng), canvas.fine(heart.fields["aorta"]) > 0
    sheath = _cover(space, [Vessel(v.points_mm, v.radii_mm + rng.uniform(0, 1.6)) for v in tree])
    canvas.blend(sheath * outside_aorta, fat + rng.uniform(0, 90))
    canvas.blend(_cover(space, veins(heart, rng)), 40 + rng.uniform(0.1, 0.55) * (blood - 40))
    lumen = [_diseased(canvas, vessel, blood, rng) for vessel in tree]
    moved = [_moved(vessel, rng) for vessel in lumen]
    still = _cover(space, lumen)
    blurred = (still + sum(_cover(space, phase) for phase in zip(*moved, strict=True))) / 3
    canvas.blend(blurred * outside_aorta, blood * rng.uniform(0.85, 1.05))
    steps = [np.linalg.norm(np.diff(v.points_mm, axis=0), axis=1)[heart.at("aorta", v.points_mm[1:]) > 0] for v in tree]
    return still * outside_aorta, float(sum(map(np.sum, steps)))


@dataclass
class Canvas:
    grid: Grid
    heart: Heart
    hu: np.ndarray

    def fine(self, coarse: np.ndarray) -> np.ndarray:
        return resample(np.broadcast_to(coarse, self.heart.grid.shape), self.heart.grid, self.grid, outside=9)

    def blend(self, cover: np.ndarray, value: float | np.ndarray) -> None:
        self.hu += cover * (value - self.hu)

    def paint(self, distance: np.ndarray, value: float | np.ndarray) -> None:
        cover = np.clip(0.5 - self.fine(distance) / np.float32(self.grid.spacing_mm[0]), 0, 1)
        self.blend(cover, self.fine(value) if isinstance(value, np.ndarray) else value)

    def noise(self, scale_mm: float, rng: np.random.Generator) -> np.ndarray:
        return smooth_noise(self.heart.grid.shape, scale_mm / COARSE_MM, rng)


def _lungs(grid: Grid, block: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    if block is None:
        space, cover = Space(Grid((70, 70, 70), (1, 1, 1))), np.zeros((70, 70, 70), np.float32)
        for start in rng.uniform(0, 70, (60, 3)):
            space.draw_segment(cover, start, start + rng.normal(0, 14, 3), rng.uniform(0.4, 2))
        block = -850 + 1000 * cover
    source = straight_grid(grid, 1.0)
    boosted = np.minimum(block + (block - np.median(block)) * rng.uniform(0, 0.35), 450)
    starts = rng.integers(0, block.shape)
    tiled = np.pad(boosted, [(0, s + n) for s, n in zip(starts, source.shape, strict=True)], "reflect")
    return resample(tiled[tuple(slice(s, s + n) for s, n in zip(starts, source.shape, strict=True))], source, grid)


def _paint_chest(canvas: Canvas, blood: float, fat: float, rng: np.random.Generator) -> None:
    space, sac = Space(canvas.heart.grid), canvas.heart.fields["sac"]
    x, y, z, wobble = space.x, space.y, space.z, 2.5 * canvas.noise(25, rng)
    inside = sac < 0
    front, back, bottom = (f(np.broadcast_to(a, sac.shape)[inside]) for f, a in ((np.min, y), (np.max, y), (np.min, z)))
    wall = y - (front - rng.uniform(-1, 9)) - np.minimum(((x - 15) / 24) ** 2, 30) + wobble / 4
    dome = z - bottom - rng.uniform(2, 16) + ((x + 20) / 30) ** 2 + (y / 20) ** 2 + wobble
    between = np.abs(x + 2) - np.where((y > -25) & (y < 35), 26, rng.uniform(4, 16)) - wobble
    canvas.paint(np.minimum.reduce([sac - rng.uniform(0, 4) - wobble / 2, wall, dome - 2, between]), fat)
    canvas.paint(np.maximum(np.minimum(wall + 4, dome), -sac + 1), rng.uniform(45, 105))
    ribs = np.maximum(np.abs(wall + 12) - 4, np.where(np.abs(x) < 15, -3, np.abs(z % 28 - 14) - 5))
    canvas.paint(np.minimum(ribs, np.hypot(x + 6, y - back - 34) - 17), 330 + 130 * canvas.noise(4, rng))
    mammary = np.hypot(np.abs(x) - 27, wall + 3) - rng.uniform(1.4, 2)
    canvas.paint(np.minimum(mammary, np.hypot(x - 24, y - back - 15) - 12), blood)


def _paint_chambers(canvas: Canvas, blood: float, fat: float, muscle: float, rng: np.random.Generator) -> None:
    fields = canvas.heart.fields
    canvas.paint(fields["sac"], fat + 10 * canvas.noise(6, rng))
    canvas.paint(np.abs(fields["sac"]) - rng.uniform(0.1, 0.9), 20)
    canvas.paint(fields["walls"], muscle + 8 * canvas.noise(12, rng))
    # Trabeculae leave threads of blood in the wall, which look like small vessels.
    ridges = rng.uniform(0.8, 2.6) * canvas.noise(rng.uniform(3, 5), rng)
    right = np.maximum(fields["right_blood"] + ridges * (fields["walls"] < -1.5), fields["right_blood"] - 0.5)
    canvas.paint(right, 60 + rng.uniform(0.1, 1.1) * (blood - 60) * (1 + 0.17 * canvas.noise(14, rng)))
    left = fields["left_blood"] + ridges * (fields["ventricles"] < 4) * (fields["aorta"] > 3)
    papillary = np.where((fields["ventricles"] < 0) & (fields["aorta"] > 8), 4 * (canvas.noise(9, rng) - 1.3), -9)
    canvas.paint(np.maximum(left, papillary), blood * (1 + 0.04 * canvas.noise(30, rng)))


def _cover(space: Space, vessels: Sequence[Vessel]) -> np.ndarray:
    cover = np.zeros(space.shape, np.float32)
    for vessel in vessels:
        for start, end, radius in zip(vessel.points_mm, vessel.points_mm[1:], vessel.radii_mm, strict=False):
            space.draw_segment(cover, start, end, float(radius))
    return cover


def _diseased(canvas: Canvas, vessel: Vessel, blood: float, rng: np.random.Generator) -> Vessel:
    """Paints plaque, soft or calcified, and returns the narrowed lumen."""
    space, radii, along = Space(canvas.grid), vessel.radii_mm.copy(), np.arange(len(vessel.radii_mm)) * STEP_MM
    wide = np.flatnonzero((radii > 1.1) & (along > 18))[:-3]
    for at in rng.choice(wide, rng.poisson(len(wide) / 35)) if len(wide) else ():
        profile = np.exp(-(((along - along[at]) / rng.uniform(2, 6)) ** 2))
        calcified, side = rng.random() < 0.55, rng.standard_normal(3)
        shift = side / np.linalg.norm(side) * radii[at] * (0.9 if calcified else 0.3)
        plaque = Vessel(vessel.points_mm[profile > 0.3] + shift, (radii * profile)[profile > 0.3] * 0.9 + 0.2)
        box = canvas.grid.box_around(plaque.points_mm, margin_mm=5)
        value = blood + rng.uniform(300, 900) if calcified else rng.uniform(20, 90)
        canvas.hu[box] += _cover(Space(canvas.grid.cropped(box)), [plaque]) * (value - canvas.hu[box])
        radii = np.maximum(
            radii * (1 - rng.uniform(0.2, 0.7) * profile), max(MIN_RADIUS_MM, 0.75 * space.spacing.min())
        )
    return Vessel(vessel.points_mm, radii)


def _moved(vessel: Vessel, rng: np.random.Generator) -> list[Vessel]:
    """The vessel at two other moments of the beat."""
    swing = np.sin(np.linspace(0, np.pi, len(vessel.radii_mm))) ** 2
    shift = swing[:, None] * rng.normal(0, 0.9 if rng.random() < 0.25 else 0.2, 3)
    return [Vessel(vessel.points_mm + sign * shift, vessel.radii_mm) for sign in (-1, 1)]
