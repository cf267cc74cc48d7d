"""Synthetic coronary trees laid on a real heart, so that its bones, veins, lungs and noise are real."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ctlabel.imaging.grid import Grid
from ctlabel.imaging.morphology import dilate, fill_holes, largest_component, opening
from ctlabel.imaging.resampling import resample, straight_grid
from ctlabel.synthetic.cta import COARSE_MM, Canvas, paint_vessels
from ctlabel.synthetic.heart import Heart

# Places in the model that the trees' courses are drawn in.
_ROOT, _MIDDLE, _APEX = np.array([(-5, -6, 20), (6, -4, -4), (66, -40, -34)])
OSTIA_ABOVE_VALVE_MM = 16
ABOVE_SAC = 6  # coarse voxels; the left arteries can run above the top of the heart


@dataclass(frozen=True)
class RealHeart:
    """`grid` is moved to the model's origin. `own_vessels` may be the patient's arteries, which nobody has outlined."""

    grid: Grid
    hu: np.ndarray
    heart: Heart
    own_vessels: np.ndarray

    @classmethod
    def of(cls, grid: Grid, hu: np.ndarray, sac: np.ndarray, aorta: np.ndarray) -> Self:
        """The arrays are on `grid`, which runs along the patient's axes. `sac` is the heart with its fat."""
        coarse = straight_grid(grid, COARSE_MM)
        sac, aorta = (resample(mask.view(np.uint8), grid, coarse, above=0.5) for mask in (sac, aorta))
        aorta = largest_component(aorta & (np.arange(coarse.shape[1])[:, None] < np.nonzero(sac)[1].mean() + 20))
        solid = (resample(hu, grid, coarse) > 10) & dilate(sac | aorta, 3, COARSE_MM)
        walls = fill_holes(largest_component(opening(solid, 6, COARSE_MM))) | aorta
        points, root = (coarse.to_lps(np.argwhere(mask)[:, ::-1]) for mask in (sac, aorta))
        root = root[np.abs(root[:, 2] - root[:, 2].min() - OSTIA_ABOVE_VALVE_MM) < 3].mean(axis=0)
        own = np.array([points.mean(axis=0), points[(points @ _APEX).argmax()]]) - root
        model = np.array([_MIDDLE, _APEX]) - _ROOT
        pose = Rotation.align_vectors(own, model)[0].as_matrix() * np.linalg.norm(own[1]) / np.linalg.norm(model[1])
        fields = {"walls": _distance(walls), "aorta": _distance(aorta)}
        sac[ABOVE_SAC:] |= sac[:-ABOVE_SAC]
        surface = resample(
            (sac & (fields["walls"] > -5) & (fields["aorta"] > 0)).view(np.uint8), coarse, grid, above=0.3
        )
        tissue = ndimage.gaussian_filter(np.maximum(hu, -100), 1)
        thin = surface & (tissue > 30) & (tissue - ndimage.grey_opening(tissue, 11) > 45)
        origin = root - pose @ _ROOT
        grid, coarse = (Grid(g.size_ijk, g.spacing_mm, tuple(g.origin_lps_mm - origin)) for g in (grid, coarse))
        return cls(grid, hu, Heart(coarse, pose, fields), dilate(thin, 2, grid.spacing_kji))

    def with_trees(self, blood_hu: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the scan with arteries, veins and plaque, and the share of each voxel that is arterial lumen."""
        canvas = Canvas(self.grid, self.heart, self.hu.copy())
        lumen, _ = paint_vessels(canvas, blood_hu * rng.uniform(0.75, 1.05), rng.uniform(-105, -50), rng)
        sigma = np.array([rng.uniform(0.4, 1.1), *[rng.uniform(0.35, 0.8)] * 2]) / self.grid.spacing_kji
        noise = ndimage.gaussian_filter(rng.standard_normal(self.hu.shape, np.float32), rng.uniform(0.4, 0.9))
        hu = self.hu + ndimage.gaussian_filter(canvas.hu - self.hu, sigma)
        return hu + noise * np.float32(rng.uniform(5, 35) / noise.std()), lumen


def _distance(mask: np.ndarray) -> np.ndarray:
    outside, inside = (ndimage.distance_transform_edt(part, COARSE_MM) for part in (~mask, mask))
    return ndimage.gaussian_filter(np.float32(outside - inside), 0.7)
