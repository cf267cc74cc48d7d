"""What a radiologist notes of each nodule."""

from typing import Any

import numpy as np
from scipy import ndimage

from ctlabel.imaging.mask import Mask
from ctlabel.imaging.measuring import axial_diameters_mm, measure_lesion
from ctlabel.imaging.morphology import largest_component
from ctlabel.imaging.volume import Volume

SOLID_HU = -350
MASS_MM = 30


def describe(nodule: Mask, volume: Volume, side: str | None, confidence: float | None) -> dict[str, Any]:
    size = measure_lesion(nodule, volume)
    kind = solidity(nodule, volume)
    solid_mm = _solid_part_mm(nodule, volume) if kind == "part-solid" else size["long_axis_mm"] * (kind == "solid")
    return {
        "label": "lung_nodule",
        **size,
        "mean_diameter_mm": round((size["long_axis_mm"] + size["short_axis_mm"]) / 2, 1),
        "solidity": kind,
        "solid_part_mm": solid_mm,
        "is_mass": size["long_axis_mm"] > MASS_MM,
        "side": side,
        "confidence": None if confidence is None else round(confidence, 3),
    }


def _solid_part_mm(nodule: Mask, volume: Volume) -> float:
    """Return the long axis of the largest solid piece, which is what guidelines measure in a part-solid nodule."""
    solid = largest_component(nodule.voxels & (volume.hu[nodule.box] > SOLID_HU))
    return round(axial_diameters_mm(solid, volume.grid.spacing_kji)[0], 1)


def solidity(nodule: Mask, volume: Volume) -> str:
    """By the share of the nodule's core that is as dense as a solid nodule of its size would look."""
    spacing = volume.grid.spacing_kji
    largest = int(nodule.voxels.sum(axis=(1, 2)).argmax())
    depth_mm = ndimage.distance_transform_edt(np.pad(nodule.voxels[largest], 1), spacing[1:])[1:-1, 1:-1]
    core = volume.hu[nodule.box][largest][depth_mm >= min(0.45 * depth_mm.max(), 3)]
    # A solid nodule that is hardly thicker than a slice is averaged with the air around it.
    blur = np.clip(1.5 * max(spacing[0], 1.0) / (2 * depth_mm.max()), 0, 0.6)
    solid_share = np.mean(core > SOLID_HU - 300 * blur)
    return "solid" if solid_share > 0.6 else "part-solid" if solid_share > 0.1 else "ground-glass"
