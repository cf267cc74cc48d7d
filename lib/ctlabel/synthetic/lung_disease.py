"""Disease that thresholding misses, inserted into a real or synthetic chest."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ctlabel.imaging.grid import Box, Grid, bounding_box, grown
from ctlabel.imaging.morphology import dilate, erode
from ctlabel.synthetic.shapes import smooth_noise

KINDS = ("wall_mass", "hilar_mass", "consolidation", "effusion")


@dataclass
class DiseasedChest:
    """Arrays [z, y, x] along the patient's axes. `lungs` is the truth: 1 right, 2 left, with tumour, without fluid."""

    grid: Grid
    hu: np.ndarray
    lungs: np.ndarray
    lesions: np.ndarray  # 1 + the index in KINDS

    @classmethod
    def healthy(cls, grid: Grid, hu: np.ndarray, lungs: np.ndarray) -> "DiseasedChest":
        return cls(grid, hu.astype(np.float32), lungs.copy(), np.zeros(lungs.shape, np.uint8))

    def insert_some(self, rng: np.random.Generator) -> None:
        for side in (1, 2):
            for kind in rng.choice(KINDS, rng.choice([1, 2], p=[0.6, 0.4]), p=[0.45, 0.33, 0.14, 0.08]):
                self.insert(str(kind), side, float(np.exp(rng.uniform(np.log(25), np.log(105)))), rng)

    def insert(self, kind: str, side: int, size_mm: float, rng: np.random.Generator) -> None:
        """`size_mm` is a lesion's diameter, or twice the depth of fluid. A lung that is out of view is left alone."""
        box = bounding_box(self.lungs == side, 2)
        if box is None:
            return
        if kind == "effusion":
            self._effusion(box, side, size_mm / 2, rng)
            return
        centre = self._site(box, side, kind == "hilar_mass", size_mm, rng)
        box = grown(tuple(slice(c, c + 1) for c in centre), 0.85 * size_mm / self.grid.spacing_kji, self.hu.shape)
        depth_mm = self._blob(box, centre, size_mm, rng)
        if kind == "consolidation":
            patches = self._field(box, rng.uniform(5, 14), rng)
            cover = np.clip(depth_mm / rng.uniform(3, 14) + 0.5 + 0.25 * patches, 0, 1) * (depth_mm > -8)
            bronchograms = np.abs(self._field(box, 9, rng)) + np.abs(self._field(box, 9, rng)) < rng.uniform(0.1, 0.3)
            cover *= rng.uniform(0.75, 1) * (1 - 0.7 * bronchograms)
        else:
            spicules = rng.uniform(0, 1.8) * self._field(box, 3, rng)
            cover = np.clip((depth_mm + spicules) / rng.uniform(1.5, 4) + 0.5, 0, 1)
            if rng.random() < 0.2:  # a ground-glass halo
                cover = np.maximum(cover, 0.35 * np.clip(depth_mm / 9 + 1, 0, 1))
        tissue = rng.uniform(15, 70) + rng.uniform(0, 16) * self._field(box, 12, rng)
        if kind != "consolidation" and rng.random() < 0.08:  # a cavity
            tissue = np.where(depth_mm + 3 * self._field(box, 8, rng) > 0.3 * size_mm, -950, tissue)
        self._paint(box, side, cover, tissue, kind, rng)

    def _site(self, box: Box, side: int, hilar: bool, size_mm: float, rng: np.random.Generator) -> list[int]:
        lung, spacing = self.lungs[box][::2, ::2, ::2] == side, 2 * self.grid.spacing_kji
        shell = lung & ~erode(lung, max(0.35 * size_mm, spacing.max()), spacing)
        sites = np.argwhere(shell if shell.any() else np.ones_like(lung))
        if hilar:
            hilum = np.array(lung.shape) * (0.58, 0.52, 0.85 if side == 1 else 0.15)
            chance = np.exp(-np.linalg.norm((sites - hilum) * spacing, axis=1) / 14)
        else:
            chance = 0.25 + (sites[:, 0] / len(lung)) ** 2  # most lung cancers are in the upper lobes
        return [
            int(2 * index + part.start)
            for index, part in zip(rng.choice(sites, p=chance / chance.sum()), box, strict=True)
        ]

    def _blob(self, box: Box, centre: list[int], size_mm: float, rng: np.random.Generator) -> np.ndarray:
        """Roughly the depth in mm inside a lobulated ellipsoid."""
        offsets = np.ix_(
            *(
                (np.arange(s.start, s.stop) - c) * mm
                for s, c, mm in zip(box, centre, self.grid.spacing_kji, strict=True)
            )
        )
        axes = np.linalg.qr(rng.standard_normal((3, 3)))[0] * rng.uniform(0.8, 1.3, (3, 1))
        radius = np.sqrt(
            sum(sum((a * o).astype(np.float32) for a, o in zip(axis, offsets, strict=True)) ** 2 for axis in axes)
        )
        lobes = rng.uniform(0.02, 0.07) * self._field(box, size_mm / 4, rng) + 0.015 * self._field(
            box, size_mm / 10, rng
        )
        return size_mm * (0.5 + lobes) - radius

    def _effusion(self, box: Box, side: int, depth_mm: float, rng: np.random.Generator) -> None:
        """Fluid lies along the back of a supine chest, deepest at the base, and climbs the wall in a meniscus."""
        lung, spacing = self.lungs[box] == side, self.grid.spacing_kji
        shift = round(depth_mm / spacing[1])
        lung_behind = np.cumsum(lung[:, ::-1], axis=1)[:, ::-1]
        fall = np.linspace(1, rng.uniform(0, 0.6), len(lung))[:, None, None]
        back = np.arange(lung.shape[1])[:, None] > lung.shape[1] * 0.55 - shift
        thickness = ndimage.gaussian_filter((lung_behind < shift * fall) * np.float32(1) * back, 4 / spacing)
        cover = np.clip((thickness - 0.5) * 6 + 0.5, 0, 1)
        self._paint(box, side, cover, np.full(lung.shape, rng.uniform(0, 18)), "effusion", rng)
        self.lungs[box][lung & (cover > 0.5)] = 0

    def _paint(
        self, box: Box, side: int, cover: np.ndarray, tissue: np.ndarray, kind: str, rng: np.random.Generator
    ) -> None:
        """Replace lung, and the blurred voxels at its edge, so that no dark seam gives the old outline away."""
        hu, lung = self.hu[box], self.lungs[box] == side
        rim = dilate(lung, 1.1 * self.grid.spacing_kji.max() + 1.5, self.grid.spacing_kji) & (self.lungs[box] == 0)
        reach = lung | (rim & (hu < rng.choice([-110, -40, 10])) & (hu > -800))
        noise = (
            rng.uniform(6, 20) * ndimage.gaussian_filter(rng.standard_normal(hu.shape, np.float32), (0, 0.5, 0.5)) * 1.5
        )
        hu += reach * cover * (tissue + noise - hu)
        self.lesions[box][lung & (cover > 0.5)] = KINDS.index(kind) + 1

    def _field(self, box: Box, scale_mm: float, rng: np.random.Generator) -> np.ndarray:
        return smooth_noise(self.hu[box].shape, scale_mm / self.grid.spacing_kji, rng)
