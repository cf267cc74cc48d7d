"""The public scans that the shipped weights are trained and measured on."""

import os
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.volume import Volume

REPOSITORY = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("CTLABEL_DATA", REPOSITORY.parent / "shared" / "data"))
REFERENCE_SERIES = DATA / "lidc" / "dicom" / "LIDC-IDRI-0001"
CHEST_PATIENTS = tuple(f"LIDC-IDRI-{number:04}" for number in (1, 2, 4, 5, 6, 7, 8))


def chest_scan(patient: str) -> Volume:
    return read_volume(
        REFERENCE_SERIES if patient == REFERENCE_SERIES.name else DATA / "lidc" / "images" / f"{patient}.nii.gz"
    )


def upright_labels(path: Path, volume: Volume) -> np.ndarray:
    return np.ascontiguousarray(volume.stored_grid.to_upright(sitk.GetArrayFromImage(sitk.ReadImage(str(path)))))
