"""`lung_nodule` and one click on seven lung cancers with clinicians' outlines, and masses in seven LIDC scans."""

import numpy as np
from scipy import ndimage

import ctlabel
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.volume import Volume
from public_data.scans import CHEST_PATIENTS, DATA, chest_scan, upright_labels
from recipes.folders import WORK
from tests.support.annotator import dice_of


def deepest_point(tumour: Mask, volume: Volume) -> list[int]:
    """Return the voxel furthest from the tumour's edge, as an index [i, j, k] of the stored scan."""
    depth = ndimage.distance_transform_edt(np.pad(tumour.voxels, 1), sampling=volume.grid.spacing_kji)
    voxel = np.array(np.unravel_index(depth.argmax(), depth.shape)) - 1 + [side.start for side in tumour.box]
    return volume.stored_grid.to_index(volume.grid.to_lps(voxel[::-1])).round().astype(int).tolist()


if __name__ == "__main__":
    for outline in sorted((DATA / "scoring-only").glob("*/tumour.nii.gz")):
        scan = outline.with_name("ct.nii.gz")
        result = ctlabel.predict("lung_nodule", scan)
        result.preview(WORK / f"masses-{scan.parent.name}.png")
        pieces = Mask.of(upright_labels(outline, result.volume) > 0).pieces()
        tumour, found = max(pieces, key=lambda piece: piece.count), result.masks().get("lung_nodule", EMPTY).pieces()
        best = max((dice_of(one, tumour) for one in found), default=0)
        clicked = ctlabel.predict("lung_nodule_click", scan, points=[deepest_point(tumour, result.volume)])
        click = dice_of(clicked.masks()["lung_nodule"], tumour)
        print(f"{scan.parent.name}: Dice {best:.2f}, {len(result.findings)} findings; click {click:.2f}", flush=True)
    for patient in CHEST_PATIENTS:
        findings = ctlabel.predict("lung_nodule", chest_scan(patient).image()).findings
        print(f"{patient}: {len(findings)} findings; mL of masses {[f['volume_ml'] for f in findings if f['is_mass']]}")
