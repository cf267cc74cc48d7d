"""A synthetic chest with two lymph nodes."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy import ndimage
from skimage.feature import hessian_matrix, hessian_matrix_eigvals

from ctlabel.imaging.morphology import dilate, erode
from ctlabel.imaging.volume import Volume
from ctlabel.synthetic.shapes import Space
from tests.support.scans import chest


@cache
def chest_with_nodes(seed=5):
    scan = chest(seed, spacing_mm=(1.6, 1.6, 2.5))
    grid, hu, nodes = scan.volume.grid, scan.volume.hu.astype(np.float32), np.zeros(scan.volume.hu.shape, bool)
    fat = erode(np.abs(ndimage.gaussian_filter(hu, 1) + 75) < 30, 7, grid.spacing_kji)
    sites = np.argwhere(fat & dilate(scan.truth["trachea"], 22, grid.spacing_kji) & (Space(grid).z < 105))
    for site, radii in ((sites[0], (7, 8, 9)), (sites[-1], (6.5, 6.5, 8))):
        nodes |= Space(grid).ellipsoid(grid.to_lps(site[::-1]), radii)
    hu += 120 * ndimage.gaussian_filter(np.float32(nodes), 0.5)
    return replace(scan, volume=Volume(hu.astype(np.int16), grid), truth={**scan.truth, "lymph_node": nodes})


def literal_response(plane: np.ndarray, sigma: float) -> np.ndarray:
    matrix = hessian_matrix(plane, sigma, mode="nearest", order="rc", use_gaussian_derivatives=False)
    weaker, stronger = hessian_matrix_eigvals(matrix)
    return np.where(weaker < 0, sigma**2 * weaker**2 / np.maximum(-stronger, 1e-12), 0)
