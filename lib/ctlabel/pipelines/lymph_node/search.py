"""A scan's mediastinum at 1 mm, with its search region and candidates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ctlabel.errors import Refusal
from ctlabel.imaging.filtering import blur_along_z
from ctlabel.imaging.grid import Grid, bounding_box
from ctlabel.imaging.hounsfield import AIR_HU
from ctlabel.imaging.resampling import resample, straight_grid
from ctlabel.pipelines.common.pipeline import Case
from ctlabel.pipelines.lymph_node.candidates import disc_filter, node_candidates
from ctlabel.pipelines.lymph_node.region import AORTA, search_region

LUNGS, ORGANS = ("right_lung", "left_lung"), ("heart", "aorta", "trachea", "esophagus")
ONE_MM = np.ones(3)
MIN_TRACHEA_ML = 1.5
UNENHANCED_HU = 45
MARGIN_MM = np.array([90, 60, 200])  # around the trachea: sideways, to the front, and down
SLICE_MM = 2.5  # thinner slices are blurred to this, which most training scans have


@dataclass(frozen=True)
class Search:
    """`organs` and `lungs` are label maps in the order of ORGANS and LUNGS."""

    grid: Grid
    hu: np.ndarray
    lungs: np.ndarray
    organs: np.ndarray
    region: np.ndarray

    @cached_property
    def blood_hu(self) -> float:
        aorta = self.hu[self.organs == AORTA]
        return float(np.median(aorta)) if aorta.size else UNENHANCED_HU

    def candidates(self) -> np.ndarray:
        """Rows of [z, y, x]."""
        box = bounding_box(self.region, 4)
        if box is None:
            return np.zeros((0, 3), int)
        response, diameters = disc_filter(self.hu[box], self.region[box], ONE_MM)
        centres = node_candidates(response, diameters, ONE_MM)
        return np.argwhere(centres) + [part.start for part in box]


def search_of(case: Case) -> Search:
    volume, masks = case.volume, case.structures
    trachea, chest = bounding_box(masks["trachea"]), bounding_box(masks["right_lung"] | masks["left_lung"])
    if trachea is None or chest is None or np.count_nonzero(masks["trachea"]) * volume.grid.voxel_ml < MIN_TRACHEA_ML:
        raise Refusal(f"{volume.name} has no mediastinum in view; this model needs a CT of the chest with the trachea.")
    windpipe, lung_corners = volume.grid.cropped(trachea).corners_lps(), volume.grid.cropped(chest).corners_lps()
    low, high = lung_corners.min(axis=0), lung_corners.max(axis=0)
    low[0], high[0] = windpipe[:, 0].mean() - MARGIN_MM[0], windpipe[:, 0].mean() + MARGIN_MM[0]
    low[1], low[2] = min(low[1], windpipe[:, 1].min() - MARGIN_MM[1]), max(low[2], windpipe[:, 2].min() - MARGIN_MM[2])
    high[2] += 5
    whole = straight_grid(volume.grid, 1.0)
    grid = whole.cropped(whole.box_around([low, high]))
    hu = resample(volume.hu, volume.grid, grid, outside=AIR_HU)
    if (thickness := volume.grid.spacing_mm[2]) < 0.8 * SLICE_MM:
        hu = blur_along_z(hu, 0.42 * np.sqrt(SLICE_MM**2 - max(thickness, 1) ** 2))
    lungs, organs = np.zeros((2, *grid.shape), np.uint8)
    for labels, names in ((lungs, LUNGS), (organs, ORGANS)):
        for value, name in enumerate(names, 1):
            if box := bounding_box(masks[name], 1):
                near = grid.box_around(volume.grid.cropped(box).corners_lps())
                labels[near][resample(masks[name], volume.grid, grid.cropped(near), above=0.5)] = value
    return Search(grid, hu, lungs, organs, search_region(hu, lungs, organs, ONE_MM))
