"""The LIDC crops and whole scans as nodule examples, split by patient."""

import csv
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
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
from recipes.organ_masks import diseased_part, labelled_scan
from recipes.public_data import CHEST_PATIENTS, DATA, WORK, chest_scan, upright_labels


@dataclass(frozen=True)
class Crop:
    name: str
    patient: str
    diameter_mm: float
    ground_glass: bool

    @property
    def role(self) -> str:
        """A fifth of the patients are for testing, and so are the seven with whole scans; a tenth are for tuning."""
        draw = int(hashlib.sha256(self.patient.encode()).hexdigest(), 16) % 10
        return "test" if draw < 2 or self.patient in CHEST_PATIENTS else "tuning" if draw == 2 else "training"

    def load(self) -> tuple[Volume, np.ndarray]:
        volume = read_volume(DATA / "nodule-crops" / "images" / f"{self.name}.nii.gz")
        return volume, upright_labels(DATA / "nodule-crops" / "masks" / f"{self.name}.nii.gz", volume) > 0

    def example(self) -> Example:
        volume, mask = self.load()
        return nodule_example(volume.hu, mask, volume.grid.spacing_kji)


def crops(*roles: str) -> list[Crop]:
    with (DATA / "nodule-crops" / "nodules.csv").open(encoding="utf-8", newline="") as table:
        every = [
            Crop(row["case"], row["patient_id"], float(row["diameter_mm"]), _mean(row["texture"]) <= 2)
            for row in csv.DictReader(table)
        ]
    return [crop for crop in every if crop.role in roles]


@cache
def crop_examples(role: str) -> list[Example]:
    stored = stored_examples(WORK / "nodule-crops" / role, lambda: (crop.example() for crop in crops(role)))
    return [{name: np.array(array) for name, array in example.items()} for example in stored]


def scan_nodules(patient: str, volume: Volume) -> tuple[np.ndarray, list[int]]:
    """One value for each nodule, and the values that three or more readers outlined."""
    with (DATA / "lidc" / "nodules.csv").open(encoding="utf-8", newline="") as table:
        agreed = [
            int(r["nodule_id"]) for r in csv.DictReader(table) if r["case"] == patient and int(r["n_readers"]) >= 3
        ]
    return upright_labels(DATA / "lidc" / "nodule_ids" / f"{patient}.nii.gz", volume), agreed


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


def _mean(ratings: str) -> float:
    return float(np.mean([int(rating) for rating in ratings.split(";")]))
