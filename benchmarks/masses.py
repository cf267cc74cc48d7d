"""`lung_nodule` on five lung cancers with clinicians' outlines, and the masses that it reports in seven LIDC scans."""

import ctlabel
from benchmarks.annotator import dice_of
from ctlabel.imaging.mask import Mask
from recipes.public_data import CHEST_PATIENTS, DATA, WORK, chest_scan, upright_labels

if __name__ == "__main__":
    for scan in sorted((DATA / "scoring-only").glob("LUNG1-*/ct.nii.gz")):
        result = ctlabel.predict("lung_nodule", scan)
        result.preview(WORK / f"masses-{scan.parent.name}.png")
        pieces = Mask.of(upright_labels(scan.with_name("tumour.nii.gz"), result.volume) > 0).pieces()
        tumour, found = max(pieces, key=lambda piece: piece.count), result.masks()["lung_nodule"].pieces()
        best = max((dice_of(one, tumour) for one in found), default=0)
        print(f"{scan.parent.name}: Dice {best:.2f}, {len(result.findings)} findings", flush=True)
    for patient in CHEST_PATIENTS:
        findings = ctlabel.predict("lung_nodule", chest_scan(patient).image()).findings
        print(f"{patient}: {len(findings)} findings; mL of masses {[f['volume_ml'] for f in findings if f['is_mass']]}")
