"""Training the mass network. Each patch gets made-up tumours, beside any real ones that it has.

The network also draws the lungs, the hila and the organs. Nothing uses those results, but their labels tell where a
tumour can be put, and learning them teaches the normal anatomy that a central mass must be told from.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ctlabel.imaging.grid import Box, Grid, grown
from ctlabel.imaging.mask import Mask, label_map, separate
from ctlabel.imaging.morphology import dilate
from ctlabel.imaging.volume import Volume
from ctlabel.networks.augmentation import Patch, smooth_field
from ctlabel.networks.examples import shares_on, stage_example
from ctlabel.networks.fitting import fit_stage
from ctlabel.networks.inference import body_at_coarse_spacing
from ctlabel.networks.stored_examples import Example
from ctlabel.networks.training import Budget
from ctlabel.networks.truth import Truth
from ctlabel.networks.unet import FoldedUNet
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.nodule.masses import MIN_MASS_ML, STAGE
from ctlabel.synthetic.shapes import smooth_noise

PATCH = (32, 64, 64)
MASS, LUNG, HILUM, ORGAN = range(4)
DIAMETERS_MM = (17, 80)
HILUM_FROM_CARINA_MM, HILUM_RADIUS_MM = np.array([-22, 5, 42]), 34  # down, back and to either side


def mass_example(
    volume: Volume, lesions: Truth, lungs: np.ndarray, organs: Mapping[str, np.ndarray], unsure: np.ndarray | None
) -> Example:
    """Lesions too small to be masses count neither way, and nor do `unsure` ones or those that have no outline."""
    hu, grid = body_at_coarse_spacing(volume)
    pieces = separate(lesions.mask)
    large = [one for one in pieces if lesions.outlined and one.count * volume.grid.voxel_ml >= MIN_MASS_ML]
    masses = label_map(large, volume.hu.shape).view(bool)
    unknown = (lesions.mask & ~masses) if unsure is None else (lesions.mask | unsure) & ~masses
    masks = {
        "mass": Truth(masses, lesions.complete),
        "lung": Truth(lungs),
        "unknown": Truth(unknown),
        "organ": Truth(np.logical_or.reduce([np.zeros_like(lungs), *organs.values()])),
    }
    shares = shares_on(volume, masks, list(masks), grid)
    shares[MASS][dilate(shares[HILUM] > 0.05, 2, 1)] = np.nan
    trachea = Mask.of(organs["trachea"]) if "trachea" in organs else None
    shares[HILUM] = _hila(trachea, volume.grid, grid) * shares[LUNG] if trachea else np.nan
    return stage_example(hu, shares, STAGE)


def _hila(trachea: Mask, scan: Grid, grid: Grid) -> np.ndarray:
    lowest = trachea.indices()[: np.count_nonzero(trachea.voxels[0])].mean(axis=0)
    carina = grid.to_index(scan.to_lps(lowest[::-1]))[::-1]
    z, y, x = (
        (axis - at) * grid.spacing_mm[0] for axis, at in zip(np.indices(grid.shape, sparse=True), carina, strict=True)
    )
    down, back, aside = HILUM_FROM_CARINA_MM
    return (z - down) ** 2 / 1.5 + (y - back) ** 2 + (np.abs(x) - aside) ** 2 < HILUM_RADIUS_MM**2


def fit_masses(
    examples: Sequence[Example], budget: Budget, *, start: Weights | None = None, features: Weights | None = None
) -> FoldedUNet:
    return fit_stage(STAGE, examples, PATCH, budget, start=start, features=features, vary=with_disease)


def with_disease(hu: torch.Tensor, target: torch.Tensor, rng: np.random.Generator) -> Patch:
    """Add tumours to a patch, and what is no tumour: a shallow breath, full vessels, and fluid. Sizes are in voxels."""
    values, layers = hu.numpy(), target.numpy()
    lung = layers[LUNG] > 0.5
    if lung.sum() < 200:
        return hu, target
    if rng.random() < 0.5:
        haze = rng.uniform(0, 130) * (1 + 0.6 * smooth_field(8, hu.shape, rng).numpy())
        values += lung * haze * np.clip(-values / 850, 0, 1)
    if rng.random() < 0.4:
        values += lung * rng.uniform(0.2, 0.6) * (np.minimum(ndimage.maximum_filter(values, 2), 60) - values).clip(0)
    if rng.random() < 0.15:
        _add_effusion(values, layers, rng)
    for _ in range(rng.choice(3, p=(0.2, 0.55, 0.25))):
        _add_tumour(values, layers, rng)
    return hu, target


def _add_effusion(hu: np.ndarray, layers: np.ndarray, rng: np.random.Generator) -> None:
    lung = layers[LUNG] > 0.5
    behind = np.cumsum(lung[:, ::-1], axis=1)[:, ::-1]
    shallow = (behind < rng.uniform(3, 14)) & ~lung[:, -1:] & (np.arange(hu.shape[1])[:, None] > hu.shape[1] / 3)
    cover = np.clip(ndimage.gaussian_filter(shallow.astype(np.float32), 1.5) * 6 - 2.5, 0, 1) * dilate(lung, 1.5, 1)
    hu += cover * (rng.uniform(0, 18) - hu).clip(0)
    layers[LUNG : HILUM + 1] *= 1 - cover


def _add_tumour(hu: np.ndarray, layers: np.ndarray, rng: np.random.Generator) -> None:
    """It is hilar, on the pleura or free. It may invade its surroundings, cavitate, and have a halo or spicules."""
    lung, draw = layers[LUNG] > 0.5, rng.random()
    is_hilar = draw < 0.55 and (layers[HILUM] > 0.5).any()
    radius = np.exp(rng.uniform(*np.log(DIAMETERS_MM))) / 2 / STAGE.spacing_mm
    sites = layers[HILUM] > 0.5 if is_hilar else lung
    if draw < 0.8 and (edge := sites & dilate(~lung, max(0.6 * radius, 1), 1)).any():
        sites = edge
    if not sites.any():
        return
    centre = np.array(np.unravel_index(rng.choice(np.flatnonzero(sites)), hu.shape))
    box = grown(tuple(slice(c, c + 1) for c in centre), 2 * radius + 3, hu.shape)
    depth, hu, layers, lung = _lobulated(box, centre, radius, rng), hu[box], layers[:, *box], lung[box]
    invasion = rng.uniform(1.5, 8) if rng.random() < (0.8 if is_hilar else 0.3) else 1
    room = dilate(lung, invasion, 1) & (layers[ORGAN] < 0.5) & (lung | (hu < rng.uniform(110, 260)))
    if rng.random() < 0.6:  # it leaves the large bronchi open
        room &= lung | (hu > -500) | dilate(lung, 1, 1)
    edge_depth = depth + rng.uniform(0, 0.7) * lung * smooth_noise(hu.shape, 1.2, rng)
    cover = np.clip(edge_depth / rng.uniform(0.7, 1.8) + 0.5, 0, 1) * room
    tissue = rng.uniform(15, 75) + rng.uniform(0, 14) * smooth_noise(hu.shape, 4, rng)
    tissue = tissue + rng.uniform(2, 9) * rng.standard_normal(hu.shape)
    if rng.random() < 0.6:  # enhanced vessels still show inside it
        tissue = np.where(hu > 110, hu, tissue)
    if rng.random() < 0.14:
        hollow = depth + 0.8 * smooth_noise(hu.shape, 3, rng) - max(rng.uniform(0.2, 0.7) * radius, 1.3)
        tissue += np.clip(hollow + 0.5, 0, 1) * (-950 - tissue)
    elif rng.random() < 0.3:  # air bronchograms, or a tumour that is only partly solid
        cover *= 1 - lung * np.clip(smooth_noise(hu.shape, 2, rng) - rng.uniform(0.3, 1.4), 0, 0.9)
    if rng.random() < 0.45:  # a halo, or strands and patches of the lung beyond it
        patches = np.clip(smooth_noise(hu.shape, rng.uniform(1.2, 3), rng) * 0.35 + rng.uniform(0, 0.35), 0, 0.9)
        hu += lung * patches * np.clip(1 + depth / (rng.uniform(0.3, 0.9) * radius), 0, 1) * (30 - hu).clip(0)
    hu += cover * (tissue - hu)
    share = np.clip(depth + 0.9, 0, 1) * room
    layers[MASS] = np.where(share > 0, np.fmax(layers[MASS], share), layers[MASS])


def _lobulated(box: Box, centre: np.ndarray, radius: float, rng: np.random.Generator) -> np.ndarray:
    """Return roughly the depth inside a few merged ellipsoids."""
    offsets = np.stack(np.broadcast_arrays(*np.ogrid[box]), axis=-1).astype(np.float32) - np.float32(centre)
    lobes = []
    for number in range(rng.integers(1, 4)):
        axes = Rotation.random(random_state=rng).as_matrix() * np.exp(rng.normal(0, 0.22, 3))
        middle, size = (rng.normal(0, 0.45 * radius, 3), rng.uniform(0.5, 0.8) * radius) if number else (0, radius)
        lobes.append(size - np.linalg.norm((offsets - middle) @ axes, axis=-1))
    return np.max(lobes, axis=0) + rng.uniform(0.03, 0.14) * radius * smooth_noise(lobes[0].shape, 0.6 * radius, rng)
