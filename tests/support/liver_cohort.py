"""A synthetic cohort of livers with lab values."""

from pathlib import Path

import numpy as np

from ctlabel.synthetic.liver import textured_liver
from tests.support.scans import write


def write_cohort(folder: Path, patients: int, *, signal: bool) -> Path:
    """Scans, patients.csv and the lab table. Without `signal`, each patient has a texture of their own."""
    rng, listed, labs = (
        np.random.default_rng(0),
        ["study,patient,date"],
        ["patient,date,bilirubin (mg/dL),creatinine (mg/dL),INR,cause"],
    )
    for number in range(patients):
        meld = rng.uniform(16, 24) if number % 2 else rng.uniform(7, 14)
        texture = ((meld - 7) / 25, 0.0) if signal else (0.9, rng.uniform(0, np.pi, 5))
        write(textured_liver(number, *texture), folder / f"ct-{number}.nrrd")
        listed.append(f"ct-{number},P{number},2024-03-04")
        labs.append(f"P{number},2024-03-06,1,1,{np.exp((meld - 6.4) / 11.2):.2f},viral")
    (folder / "patients.csv").write_text("\n".join(listed))
    (folder / "labs.csv").write_text("\n".join(labs))
    return folder / "labs.csv"
