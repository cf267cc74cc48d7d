"""Writes site.zip: a site as ctlabel 0.1.0 stores it, and what that release reads back from it.

Run it in a checkout of that release (commit 2196aca), whose internals it calls:

    PYTHONPATH=lib:. python write_site.py site.zip

Every scan is synthetic, and every label is made by this script.
"""

import json
import shutil
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import ctlabel
from ctlabel.engine.registry import PIPELINES
from ctlabel.engine.training import carry_out, run_to_do
from ctlabel.imaging.boxes import LesionBox
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.learning.versions import Versions
from ctlabel.store.lab_table import read_labs
from ctlabel.store.rules import Base
from ctlabel.store.site import Site
from tests.support.scans import block, chest, small_scan, write

LUNG, WIDER, NODULE = block((1, 9), (2, 12), (1, 8)), block((1, 9), (2, 12), (1, 9)), block((4, 6), (5, 8), (12, 15))


def submit(site, study, author, segments, served=None):
    volume, client = site.studies.volume(study), f"127.0.0.1  {author}"
    site.leases.open(client, study)
    site.leases.add_bases(client, study, volume, served or {})
    return site.submit(study, volume, segments, client=client, author=author)


def write_labels(site):
    model = {"right_lung": Base(LUNG, "model", "lung shipped-0.1.0")}
    submit(site, "a", "reader-1", {"right_lung": LUNG}, model)
    submit(site, "a", "reader-1", {"right_lung": WIDER, "Old scar": NODULE}, model)
    submit(site, "a", "reader-2", {"right_lung": LUNG}, model)
    submit(site, "a", "reader-2", {"Old scar": LUNG})
    submit(site, "a", "reader-2", {"lung_nodule": NODULE}, {"lung_nodule": Base(NODULE, "clicks", "c", None, False)})
    submit(site, "b", "reader-1", {"lung_nodule": EMPTY}, {"lung_nodule": Base(NODULE, "model", "lung_nodule x")})
    first = site.import_segments("b", {"heart": LUNG}, author="lead", source="heart.nrrd")[0].revision
    site.import_segments("b", {"heart": WIDER}, author="lead", source="heart-2.nrrd")
    site.labels.restore(first.id, "lead")
    submit(site, "b", "reader-1", {"liver_low_risk": NODULE})
    submit(site, "b", "reader-1", {"liver_low_risk": EMPTY, "liver_high_risk": NODULE}, site.saved("b"))
    volume = site.studies.volume("b")
    box = LesionBox(tuple(volume.grid.to_lps((4, 4, 3))), (3, 4, 6))
    site.submit_boxes("b", volume, [box], client="boxes", author="reader-2")
    submit(site, site.studies.add_upload(small_scan(5), "from a viewer"), "reader-1", {"liver": LUNG})
    # Two copies of one scan, labelled apart.
    submit(site, "twin-1", "reader-1", {"heart": LUNG, "liver": WIDER})
    submit(site, "twin-2", "reader-2", {"heart": WIDER, "liver": LUNG}, {"liver": Base(LUNG, "model", "liver x")})
    # Swapping two names strands their labels in this release.
    submit(site, "left", "reader-1", {"aorta": LUNG})
    submit(site, "right", "reader-1", {"aorta": WIDER})
    write(small_scan(4), site.folder / "left.nii.gz")
    write(small_scan(3), site.folder / "right.nii.gz")
    site.studies.refresh()
    # A viewer that is open across the upgrade.
    site.leases.add_bases("127.0.0.1  reader-3", "a", site.studies.volume("a"), site.saved("a"))


def train(site):
    for seed in range(4):
        scan = chest(seed, spacing_mm=(4.0, 4.0, 5.0))
        write(scan.volume, site.folder / f"chest-{seed}.nii.gz")
        lungs = {name: Mask.of(scan.truth[name]) for name in ("right_lung", "left_lung")}
        site.import_segments(f"chest-{seed}", lungs, author="script", source="truth")
    for _ in range(2):
        carry_out(site, run_to_do(site, PIPELINES["lung"], {"steps": 10, "width": 4, "depth": 2, "pixels": "128"}).id)
    Versions(site).roll_back(PIPELINES["lung"].learner, 2)


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch, "studies")
    for name, seed in {"a": 0, "b": 1, "twin-1": 2, "twin-2": 2, "left": 3, "right": 4}.items():
        write(small_scan(seed), folder / f"{name}.nii.gz")
    (folder / "patients.csv").write_text("study,patient,date\na,P1,2024-03-01\nb,P2,2024-03-02\n")
    table = Path(scratch, "labs.csv")
    table.write_text("patient,date,bilirubin_mg_dl,creatinine_mg_dl,inr,cause\nP1,2024-03-03,4.5,2.1,1.9,other\n")
    site = Site(folder)
    site.studies.refresh()
    write_labels(site)
    site.labs.add(read_labs(table)[0])
    train(site)
    result = ctlabel.predict("lung", folder / "chest-0.nii.gz", studies=folder)
    result.save(Path(scratch, "lungs.nii.gz"))
    read_back = {
        "history": [{**asdict(r), "is_correction": r.is_correction} for r in site.labels.history()],
        "current": {study: {n: r.id for n, r in now.items()} for study, now in site.labels.all_current().items()},
        "meld": {study: lab.values.meld for study, lab in site.labs.matched(site.patients()).items()},
        "roles": dict(map(tuple, site.index.rows("SELECT study, role FROM splits"))),
        "versions": [asdict(version) for version in Versions(site).all("lung")],
    }
    Path(scratch, "read-back.json").write_text(json.dumps(read_back, indent=1))
    shutil.rmtree(site.state / "cache")
    shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", scratch)
