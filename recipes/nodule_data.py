"""The LIDC crops and whole scans as nodule examples, split by patient."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.resampling import resample_labels
from ctlabel.imaging.volume import Volume
from ctlabel.networks.stored_examples import stored_examples
from ctlabel.pipelines.common.pipeline import Example, Truth
from ctlabel.pipelines.lung.classical import threshold, to_scan_grid
from ctlabel.pipelines.nodule.examples import lung_example, nodule_example
from ctlabel.pipelines.nodule.mass_fitting import mass_example
from public_data.nodules import crops, scan_nodules
from public_data.scans import CHEST_PATIENTS, DATA, chest_scan
from recipes.folders import WORK
from recipes.organ_masks import diseased_part, labelled_scan


@cache
def crop_examples(role: str) -> list[Example]:
    def make() -> Iterator[Example]:
        for crop in crops(role):
            volume, mask = crop.load()
            yield nodule_example(volume.hu, mask, volume.grid.spacing_kji)

    stored = stored_examples(WORK / "nodule-crops" / role, make)
    return [{name: np.array(array) for name, array in example.items()} for example in stored]


@cache
def scan_example(patient: str) -> Example:
    def make() -> list[Example]:
        volume = chest_scan(patient)
        nodules, agreed = scan_nodules(patient, volume)
        counted = np.isin(nodules, agreed)
        return [lung_example(volume, _lungs(volume), counted, (nodules > 0) & ~counted, complete=True)]

    return dict(stored_examples(WORK / "nodule-scans" / patient, make)[0])


@cache
def outliner_lungs() -> list[Example]:
    """Lungs to blend into that hold no test nodule: the one chest without an agreed nodule, and two lung bases."""

    def bases() -> Iterator[Example]:
        for path in sorted((DATA / "liver").glob("*portal.nii.gz")):
            volume = read_volume(path)
            yield lung_example(volume, _lungs(volume), np.zeros(volume.hu.shape, bool), None, complete=False)

    return [scan_example("LIDC-IDRI-0002"), *map(dict, stored_examples(WORK / "nodule-scans" / "bases", bases))]


def mass_scan(name: str) -> Example:
    """Return one of the scans with organ masks as an example for the mass network."""

    def make() -> list[Example]:
        volume, organs = labelled_scan(name)
        nodules = np.zeros(volume.hu.shape, bool)
        if name in CHEST_PATIENTS:
            native = chest_scan(name)
            nodules = resample_labels(scan_nodules(name, native)[0], native.grid, volume.grid) > 0
        return [mass_example(volume, Truth(nodules), _lungs(volume) | nodules, organs, diseased_part(name))]

    return stored_examples(WORK / "mass-examples" / name, make)[0]


def _lungs(volume: Volume) -> np.ndarray:
    thresholded = threshold(volume)
    return to_scan_grid(thresholded.lungs, thresholded.grid, volume) > 0
