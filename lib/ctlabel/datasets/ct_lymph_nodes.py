"""TCIA's "CT Lymph Nodes": DICOM series, with masks or with lists of centres and sizes."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import zip_longest
from pathlib import Path

import numpy as np

from ctlabel.datasets.binary_masks import placed, read_mask
from ctlabel.datasets.cases import LabelledCase
from ctlabel.errors import Refusal
from ctlabel.imaging.boxes import MAX_SIDE_MM, LesionBox, ellipsoids
from ctlabel.imaging.label_files import Segments
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.volume import Volume

CASE = re.compile(r"MED_LYMPH_\d+")
UNMEASURED_MM = 10  # the collection's lower limit, for a node that it lists without a size


def find_cases(files: Sequence[Path]) -> Iterator[LabelledCase]:
    """The mediastinal cases whose scan is there; the abdominal ones are not for this model."""
    notes = {path.name: path for path in files if CASE.match(path.name)}
    folders = {path.parent for path in files if path.name not in notes}
    scans = {
        parent.name: parent for folder in folders for parent in (folder, *folder.parents) if CASE.fullmatch(parent.name)
    }
    if notes and not scans:
        raise Refusal(
            "There are CT Lymph Nodes annotations but no MED_LYMPH_ scans; import the folder that holds both."
        )
    for case, folder in sorted(scans.items()):
        mask, points = notes.get(f"{case}_mask.nii.gz"), notes.get(f"{case}_lymphnodes_physicalPoints.txt")
        source = mask or points
        yield LabelledCase(
            case,
            folder,
            source.name if source else "",
            partial(_segments, mask, points),
            patient=case,
            searched_whole=True,
            outlined=mask is not None,
            problem="" if source else "It has no mask in MED_ABD_LYMPH_MASKS and no list in MED_ABD_LYMPH_ANNOTATIONS.",
        )


def read_nodes(points: Path) -> list[LesionBox]:
    sizes = points.with_name(points.name.replace("physicalPoints", "sizes"))
    centres, diameters = _numbers(points), _numbers(sizes) if sizes.exists() else []
    if len(diameters) > len(centres) or any(len(centre) != 3 for centre in centres):
        raise Refusal(f"{points.name} must have a line of x, y and z for each line of {sizes.name}.")
    if not all(0 <= row[0] <= MAX_SIDE_MM for row in diameters):
        raise Refusal(f"{sizes.name} has an impossible size.")
    return [
        LesionBox(tuple(c), (d[0] or UNMEASURED_MM,) * 3) for c, d in zip_longest(centres, diameters, fillvalue=[0.0])
    ]


def _numbers(path: Path) -> list[list[float]]:
    try:
        rows = [list(map(float, line.split())) for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    except ValueError as error:
        raise Refusal(f"{path.name} must hold only numbers, parted by spaces.") from error
    if not all(np.isfinite(row).all() for row in rows):
        raise Refusal(f"{path.name} holds a number that is not finite.")
    return rows


def _segments(mask: Path | None, points: Path | None, volume: Volume) -> Segments:
    nodes = read_nodes(points) if points else []
    if mask is None:
        return {"lymph_node": ellipsoids(nodes, volume.grid, volume.name)}
    voxels, grid = read_mask(mask)
    if grid.upright.matches(volume.grid, tolerance_voxels=0.5) or voxels.shape != volume.stored_grid.shape:
        return {"lymph_node": placed(voxels, grid, volume, mask.name)}
    # A mask can have its scan's size and not its place. The listed centres then tell which way round it lies.
    centres = [LesionBox(node.center, (3, 3, 3)).ellipsoid(volume.grid) for node in nodes]
    flips = ((), (0,), (1, 2), (0, 1, 2), (1,), (0, 1))
    readings = {Mask.of(volume.stored_grid.to_upright(np.flip(voxels, axes))) for axes in flips}
    fitting = [one for one in readings if sum(bool(centre.overlap(one)) for centre in centres) > len(centres) / 2]
    if len(fitting) != 1:
        raise Refusal(f"{mask.name} is not in the place of {volume.name}, and no list of centres settles how it lies.")
    return {"lymph_node": fitting[0]}
