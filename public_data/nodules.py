"""The radiologists' nodules of LIDC-IDRI, in crops and in whole scans, split by patient."""

import csv
import hashlib
from dataclasses import dataclass

import numpy as np

from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.volume import Volume
from public_data.scans import CHEST_PATIENTS, DATA, upright_labels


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


def crops(*roles: str) -> list[Crop]:
    with (DATA / "nodule-crops" / "nodules.csv").open(encoding="utf-8", newline="") as table:
        every = [
            Crop(row["case"], row["patient_id"], float(row["diameter_mm"]), _mean(row["texture"]) <= 2)
            for row in csv.DictReader(table)
        ]
    return [crop for crop in every if crop.role in roles]


def scan_nodules(patient: str, volume: Volume) -> tuple[np.ndarray, list[int]]:
    """One value for each nodule, and the values that three or more readers outlined."""
    with (DATA / "lidc" / "nodules.csv").open(encoding="utf-8", newline="") as table:
        agreed = [
            int(r["nodule_id"]) for r in csv.DictReader(table) if r["case"] == patient and int(r["n_readers"]) >= 3
        ]
    return upright_labels(DATA / "lidc" / "nodule_ids" / f"{patient}.nii.gz", volume), agreed


def _mean(ratings: str) -> float:
    return float(np.mean([int(rating) for rating in ratings.split(";")]))
