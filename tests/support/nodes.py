"""A synthetic chest with two lymph nodes."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy import ndimage

from ctlabel.imaging.morphology import dilate, erode
from ctlabel.imaging.volume import Volume
from ctlabel.synthetic.shapes import Space
from tests.support.scans import chest


@cache
def chest_with_nodes():
    scan = chest(5, spacing_mm=(1.6, 1.6, 2.5))
    grid, hu, nodes = scan.volume.grid, scan.volume.hu.astype(np.float32), np.zeros(scan.volume.hu.shape, bool)
    fat = erode(np.abs(ndimage.gaussian_filter(hu, 1) + 75) < 30, 7, grid.spacing_kji)
    sites = np.argwhere(fat & dilate(scan.truth["trachea"], 22, grid.spacing_kji) & (Space(grid).z < 105))
    for site, radii in ((sites[0], (7, 8, 9)), (sites[-1], (6.5, 6.5, 8))):
        nodes |= Space(grid).ellipsoid(grid.to_lps(site[::-1]), radii)
    hu += 120 * ndimage.gaussian_filter(np.float32(nodes), 0.5)
    return replace(scan, volume=Volume(hu.astype(np.int16), grid), truth={**scan.truth, "lymph_node": nodes})
