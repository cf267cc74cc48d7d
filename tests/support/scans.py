"""Scans and masks for tests."""

from functools import cache
from itertools import permutations, product

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from ctlabel.imaging.grid import Grid
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.volume import volume_from_array
from ctlabel.synthetic.chest import synthetic_chest
from ctlabel.synthetic.cta import synthetic_cta

SHAPE = (12, 16, 20)
ORIENTATIONS = ["".join(code) for axes in permutations(("LR", "PA", "SI")) for code in product(*axes)]


def small_scan(seed=0):
    """Noise in the CT range: no two voxels, sides or axes are alike."""
    voxels = np.random.default_rng(seed).integers(-1000, 400, SHAPE).astype(np.int16)
    return volume_from_array(voxels, Grid(SHAPE[::-1], (0.7, 0.9, 2.5), (-40.0, 12.5, 100.0)), "small")


@cache
def chest(seed=1, **features):
    return synthetic_chest(seed, **{"spacing_mm": (2.5, 2.5, 3.0), **features})


@cache
def angiogram(seed=2000, spacing_mm=(0.8, 0.8, 0.8)):
    return synthetic_cta(seed, spacing_mm=spacing_mm)


def block(z, y, x):
    array = np.zeros(SHAPE, bool)
    array[slice(*z), slice(*y), slice(*x)] = True
    return Mask.of(array)


def minus(mask, other):
    return Mask.of(mask.voxels & ~other.within(mask.box), mask.box)


def write(scan, path):
    """A Volume or an image, under any name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lower = path.name.lower()
    plain = (
        path
        if lower.endswith(".mhd")
        else path.with_name("plain" + (".nii.gz" if lower.endswith(".gz") else path.suffix.lower()))
    )
    sitk.WriteImage(scan if isinstance(scan, sitk.Image) else scan.image(), str(plain))
    return plain.rename(path)


def reoriented(image, code):
    return sitk.DICOMOrient(image, code)


def turned(volume, degrees_xyz):
    """The same anatomy, resampled on an oblique grid."""
    image, axes = volume.image(), Rotation.from_euler("xyz", degrees_xyz, degrees=True).as_matrix()
    size, spacing = np.array(image.GetSize()) + 24, np.array(image.GetSpacing())
    origin = volume.grid.corners_lps().mean(axis=0) - axes @ ((size - 1) / 2 * spacing)
    return sitk.Resample(image, size.tolist(), sitk.Transform(), sitk.sitkLinear, origin, spacing, axes.ravel(), -1024)


def array(source):
    return sitk.GetArrayFromImage(source if isinstance(source, sitk.Image) else sitk.ReadImage(str(source)))


def labelled_site(folder, cases):
    """`cases` gives each study's Volume and its masks by name."""
    from ctlabel.store.site import Site

    for study, (volume, _) in cases.items():
        write(volume, folder / f"{study}.nrrd")
    site = Site(folder)
    site.studies.refresh()
    for study, (_, masks) in cases.items():
        site.import_segments(study, {n: Mask.of(m) for n, m in masks.items()}, author="test", source="truth")
    return site
