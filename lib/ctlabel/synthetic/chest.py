"""A seeded synthetic chest CT with known truth. No two seeds have the same build, and no chest is symmetric."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ctlabel.imaging.grid import Grid
from ctlabel.imaging.morphology import dilate, erode, largest_component
from ctlabel.imaging.volume import Volume, volume_from_array
from ctlabel.synthetic.shapes import Space, smooth_noise

FIELD_MM = (370, 290, 300)
FAT_HU, MUSCLE_HU, LIVER_HU, BLOOD_HU, BONE_HU = -100, 45, 60, 42, 550


@dataclass(frozen=True)
class Chest:
    """`truth` holds the structure table's organs and `lung_nodule`, and also `bronchi`, as masks on the scan's grid."""

    volume: Volume
    truth: dict[str, np.ndarray]
    nodule_centres_lps_mm: list[np.ndarray]


def synthetic_chest(
    seed: int,
    *,
    spacing_mm: tuple[float, float, float] = (2.0, 2.0, 2.5),
    nodules_mm: tuple[float, ...] = (),
    wall_nodules_mm: tuple[float, ...] = (),
    touching_lungs: bool = False,
    lung_hu: float | None = None,
) -> Chest:
    """`nodules_mm` and `wall_nodules_mm` are diameters. `touching_lungs` leaves only a faint anterior junction line."""
    rng = np.random.default_rng(seed)
    size = np.round(np.divide(FIELD_MM, spacing_mm))
    grid = Grid.from_steps(size, np.diag(spacing_mm), -(size - 1) / 2 * spacing_mm)
    space = Space(grid)
    build = rng.uniform(0.88, 1.06, 3)
    hu, cavity = _chest_wall(space, build, rng)
    blood_hu = rng.choice([BLOOD_HU, rng.uniform(150, 280)])
    truth, hila = _mediastinum(space, build, blood_hu, hu, rng)
    open_space = cavity & ~_abdomen(space, build, cavity, hu, truth, rng)
    lungs = _lungs(space, build, open_space, truth, touching_lungs)
    parenchyma_hu = rng.uniform(-890, -780) if lung_hu is None else lung_hu
    for name, lung in lungs.items():
        vessels = _vessel_tree(space, hila[name], lung, rng)
        gravity = np.broadcast_to(space.y * 0.25, hu.shape)
        air = parenchyma_hu + gravity[lung] + 15 * smooth_noise(hu.shape, 8 / grid.spacing_kji, rng)[lung]
        hu[lung] = air + vessels[lung] * (min(blood_hu, 120) - air)
    if touching_lungs:
        hu[lungs["right_lung"] & np.roll(lungs["left_lung"], -1, axis=2)] += 150
    hu[truth["trachea"] | truth["bronchi"]] = -1000
    truth |= lungs
    truth["lung_nodule"], centres = _nodules(space, grid, lungs, nodules_mm, wall_nodules_mm, rng)
    hu[truth["lung_nodule"]] = 30
    hu = ndimage.gaussian_filter(hu, 0.6 / grid.spacing_kji + 0.15)
    hu += rng.uniform(8, 22) * rng.standard_normal(hu.shape, np.float32)
    return Chest(volume_from_array(hu, grid, f"synthetic chest {seed}"), truth, centres)


def _chest_wall(space: Space, build: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Table, fat, muscle, ribs, spine and sternum, and the cavity that they enclose."""
    x, y, z = space.x / build[0], space.y / build[1], space.z / build[2]
    hu = np.full(space.shape, -1000, np.float32)
    fat = rng.uniform(5, 16)

    def section(half_width: float | np.ndarray, half_depth: float | np.ndarray) -> np.ndarray:
        return np.broadcast_to(np.abs(x / half_width) ** 2.5 + np.abs(y / half_depth) ** 2.5 < 1, space.shape)

    table_y = space.y + space.x**2 / 2500 - (110 + fat) * build[1]
    hu[np.broadcast_to((table_y > 2) & (table_y < 22), hu.shape)] = 150
    hu[np.broadcast_to((table_y > 4.5) & (table_y < 19.5), hu.shape)] = -950
    hu[section(153 + fat, 110 + fat)] = FAT_HU
    hu[section(153, 110)] = MUSCLE_HU
    taper = np.sqrt(np.clip(1 - (np.clip(z + 20, 0, None) / 152) ** 2.6, 1e-6, 1))
    ribs = section(137 * taper + 9, 94 * taper + 9) & ~section(137 * taper + 1, 94 * taper + 1)
    hu[ribs & ((z - 0.35 * y) % 26 < 11)] = BONE_HU
    cavity = section(135 * taper, 92 * taper).copy()
    hu[cavity] = FAT_HU + 25
    from_spine = np.broadcast_to(np.hypot(x, y - 62), hu.shape)
    behind_spine = np.broadcast_to((np.abs(x) < 22) & (y > 62), hu.shape)
    hu[behind_spine & cavity] = MUSCLE_HU
    hu[from_spine < 18] = BONE_HU
    hu[(from_spine < 15) & (z % 26 < 21)] = 180
    hu[(from_spine < 18) & (z % 26 >= 21)] = 80
    hu[(np.abs(x) < 14) & (np.abs(y + 98 * taper + 2) < 5) & (z > -50) & (z < 105)] = 350
    return hu, cavity & (from_spine > 21) & ~behind_spine


def _mediastinum(
    space: Space, build: np.ndarray, blood_hu: float, hu: np.ndarray, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    def at(*points: tuple[float, float, float]) -> np.ndarray:
        return (np.array(points) + rng.normal(0, 1.5, (len(points), 3))) * build

    heart_centre, heart_radii = at((20, -26, -36))[0], np.array([60, 46, 48]) * build * rng.uniform(0.9, 1.1)
    carina, right_hilum, left_hilum = at((-2, 12, 48), (-38, 16, 22), (42, 22, 20))
    truth = {"heart": space.ellipsoid(heart_centre, heart_radii)}
    arch = at((-6, -28, 0), (-14, -30, 40), (-4, -22, 70), (18, 2, 78), (28, 34, 62), (26, 40, 0), (14, 32, -190))
    truth["aorta"] = space.tube(arch, rng.uniform(11, 14)) & ~truth["heart"]
    truth["trachea"] = space.tube([at((0, -8, 190))[0], carina], rng.uniform(7.5, 10)) & ~truth["aorta"]
    bronchi = space.tube([right_hilum, carina, left_hilum], rng.uniform(5.5, 6.5))
    truth["bronchi"] = bronchi & ~truth["trachea"] & ~truth["aorta"]
    gullet = space.tube(at((4, 12, 190), (3, 32, 50), (-4, 31, -40), (6, 8, -110)), 6)
    truth["esophagus"] = gullet & ~np.any(list(truth.values()), axis=0)
    hu[truth["heart"]], hu[truth["esophagus"]] = MUSCLE_HU + 0.2 * (blood_hu - BLOOD_HU), 30
    for shift in ((18, 8, -4), (-22, -8, 0)):
        hu[space.ellipsoid(heart_centre + shift, heart_radii * 0.5) & truth["heart"]] = blood_hu
    hu[truth["aorta"] | space.tube(at((-34, 0, 14), (6, -6, 24), (38, 4, 30)), 9)] = blood_hu
    return truth, {"right_lung": right_hilum, "left_lung": left_hilum}


def _abdomen(
    space: Space,
    build: np.ndarray,
    cavity: np.ndarray,
    hu: np.ndarray,
    truth: dict[str, np.ndarray],
    rng: np.random.Generator,
) -> np.ndarray:
    """Everything under the diaphragm, whose right dome is the higher."""
    x, y, z = space.x / build[0], space.y / build[1], space.z / build[2]
    right_dome = rng.uniform(-72, -58) - ((x + 62) / 11) ** 2 - ((y + 12) / 13) ** 2
    left_dome = rng.uniform(-90, -78) - ((x - 66) / 11) ** 2 - ((y + 12) / 14) ** 2
    below = z < np.maximum(np.maximum(right_dome, left_dome), -128)
    free = cavity & below & ~np.any(list(truth.values()), axis=0)
    truth["liver"] = free & (z < right_dome - 3) & (x < 15 - 0.4 * y)
    hu[truth["liver"]] = LIVER_HU
    hu[free & space.ellipsoid(np.array([92, 38, -135]) * build, (32, 36, 38))] = MUSCLE_HU
    hu[free & space.ellipsoid(np.array([58, -18, -124]) * build, (34, 32, 28))] = 20
    hu[free & space.ellipsoid(np.array([58, -24, -122]) * build, (26, 20, 19))] = -1000  # the stomach's gas bubble
    return below


def _lungs(
    space: Space, build: np.ndarray, open_space: np.ndarray, truth: dict[str, np.ndarray], touching: bool
) -> dict[str, np.ndarray]:
    x, y = space.x / build[0], space.y / build[1]
    organs = dilate(np.any([mask for name, mask in truth.items() if name != "liver"], axis=0), 4.5, space.spacing[::-1])
    half_width = 26 * np.clip((y + 62) / 26, 0, 1) + (0 if touching else 4 * (y < -36))
    free = open_space & ~organs & (np.abs(x) >= half_width)
    return {"right_lung": largest_component(free & (x < 0)), "left_lung": largest_component(free & (x >= 0))}


def _vessel_tree(space: Space, hilum: np.ndarray, lung: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each vessel heads for the middle of the tissue it feeds, then splits it in two."""
    cover = np.zeros(space.shape, np.float32)
    voxels = np.flatnonzero(lung)
    points = np.column_stack(np.unravel_index(rng.choice(voxels, 3000), lung.shape))[:, ::-1]
    branches = [(hilum, points * space.spacing + space.origin, 6.0)]
    while branches:
        start, fed, radius = branches.pop()
        centred = fed - fed.mean(axis=0)
        halves = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1] > 0
        for half in (fed[halves], fed[~halves]):
            if 5 <= len(half) < len(fed):  # on a coarse grid, the points can all be one voxel
                end = start + 0.55 * (half.mean(axis=0) - start)
                space.draw_segment(cover, start, end, radius * 0.77)
                branches.append((end, half, radius * 0.77))
    return cover


def _nodules(
    space: Space,
    grid: Grid,
    lungs: dict[str, np.ndarray],
    free_mm: tuple[float, ...],
    wall_mm: tuple[float, ...],
    rng: np.random.Generator,
) -> tuple[np.ndarray, list[np.ndarray]]:
    mask, centres = np.zeros(space.shape, bool), []
    for number, diameter in enumerate((*free_mm, *wall_mm)):
        lung = list(lungs.values())[number % 2]
        if number < len(free_mm):
            sites = erode(lung, diameter / 2 + 6, grid.spacing_kji)
        else:
            depth = max(diameter / 4, float(grid.spacing_kji.max()))
            sites = lung & ~erode(lung, depth, grid.spacing_kji) & (np.abs(space.x) > 95) & (np.abs(space.z) < 35)
            sites &= np.abs(space.y) < 40
            sites &= ~dilate(~lung & (np.abs(space.x) < 90), 20, grid.spacing_kji)
        sites &= ~dilate(mask, diameter + 10, grid.spacing_kji)
        centres.append(grid.to_lps(rng.choice(np.argwhere(sites))[::-1]))
        mask |= space.ellipsoid(centres[-1], diameter / 2 * rng.uniform(0.9, 1.1, 3)) & lung
    return mask, centres
