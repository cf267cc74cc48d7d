"""`ctlabel train` at default settings, on five lung cancer patients with clinicians' outlines as a site.

    python -m benchmarks.site_training spinal_cord|mediastinum

It scores the two patients that the run leaves out. The data is for scoring only, so the weights are thrown away.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import ctlabel
from benchmarks.timing import seconds_of
from ctlabel.imaging.mask import Mask
from ctlabel.learning.versions import Versions
from ctlabel.metrics.overlap import dice
from ctlabel.store.site import Site
from public_data.scans import DATA, upright_labels
from recipes.folders import WORK

LABELLED = {"spinal_cord": ("spinal_cord",), "mediastinum": ("heart", "esophagus")}
PATIENTS = DATA / "scoring-only"


def as_a_site(folder: Path, structures: tuple[str, ...]) -> Site:
    site = Site(folder)
    for patient in sorted(PATIENTS.glob("LUNG1-*")):
        (folder / f"{patient.name}.nii.gz").symlink_to(patient / "ct.nii.gz")
        volume, files = site.studies.volume(patient.name), {name: patient / f"{name}.nii.gz" for name in structures}
        masks = {name: Mask.of(upright_labels(path, volume) > 0) for name, path in files.items() if path.exists()}
        site.import_segments(patient.name, masks, author="NSCLC-Radiomics", source=patient.name, form="exact")
    return site


def report(site: Site, model: str, study: str) -> None:
    """The cord's ends are arbitrary, so it is scored on the slices that its outline spans."""
    path, labels = site.folder / f"{study}.nii.gz", site.saved(study)
    result = ctlabel.predict(model, path, studies=site.folder)
    result.preview(WORK / f"{model}-{study}.png")
    shipped = ctlabel.predict(model, path).masks() if model == "mediastinum" else {}
    for name, mask in result.masks().items():
        found, shape = mask.full(result.volume.hu.shape), result.volume.hu.shape
        if name not in labels:
            print(f"  {study} {name}: {dice(found, shipped[name].full(shape)):.3f} with the shipped model's")
            continue
        truth = labels[name].mask.full(shape)
        span = labels[name].mask.box[0] if name == "spinal_cord" else np.s_[:]
        before = f"{dice(shipped[name].full(shape), truth):.3f}, then " if shipped else ""
        print(f"  {study} {name}: {before}{dice(found[span], truth[span]):.3f} with the clinicians'")


def main(model: str, folder: Path) -> None:
    site, command = as_a_site(folder, LABELLED[model]), [sys.executable, "-m", "ctlabel", "train", model]
    print(f"{seconds_of(lambda: subprocess.run([*command, '--studies', folder], check=True)):.0f} s all told")
    for score in Versions(site).get(model, 1).record["held_out"]:
        report(site, model, score["study"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
