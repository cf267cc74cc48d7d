"""Public sets whose masks hold one structure: LNQ2023, ImageCAS and ASOCA."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ctlabel.datasets.cases import LabelledCase
from ctlabel.errors import Refusal
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.image_files import read_header, read_voxels
from ctlabel.imaging.label_files import Segments
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.resampling import resample_labels
from ctlabel.imaging.volume import Volume


def find_cases(files: Sequence[Path]) -> Iterator[LabelledCase]:
    """Each case is another patient. A scan without a mask, as in a test set, is passed over."""
    for path in files:
        if match := re.fullmatch(r"(lnq2023-([a-z]+)-\d+)-seg(\.nrrd)", path.name, re.IGNORECASE):
            image, is_partial = path.with_name(f"{match[1]}-ct{match[3]}"), match[2].lower() == "train"
            yield _case(match[1], image, path, "lymph_node", is_partial)
        elif match := re.fullmatch(r"(\d+)\.label(\.nii\.gz)", path.name, re.IGNORECASE):
            yield _case(f"imagecas-{match[1]}", path.with_name(f"{match[1]}.img{match[2]}"), path, "coronary_artery")
        elif path.parent.name == "Annotations" and re.fullmatch(
            r"(Normal|Diseased)_\d+\.nrrd", path.name, re.IGNORECASE
        ):
            yield _case(f"asoca-{path.stem}", path.parent.with_name("CTCA") / path.name, path, "coronary_artery")


def _case(name: str, image: Path, label: Path, structure: str, is_partial: bool = False) -> LabelledCase:
    segments = partial(_segments, label, structure)
    return LabelledCase(name, image, label.name, segments, patient=name, searched_whole=True, partial=is_partial)


def _segments(path: Path, structure: str, volume: Volume) -> Segments:
    voxels, grid = read_mask(path)
    return {structure: placed(voxels, grid, volume, path.name)}


def read_mask(path: Path) -> tuple[np.ndarray, Grid]:
    header = read_header(path, path.name)
    return read_voxels(path, header, path.name, lambda slab: slab > 0).any(axis=-1), header.grid


def placed(voxels: np.ndarray, grid: Grid, volume: Volume, name: str) -> Mask:
    """By position, as some masks differ in size from their scan. All that is labelled must lie in the scan."""
    mask = Mask.of(resample_labels(np.ascontiguousarray(grid.to_upright(voxels)), grid.upright, volume.grid))
    if not np.isclose(mask.count * volume.grid.voxel_ml, np.count_nonzero(voxels) * grid.voxel_ml, rtol=0.15, atol=0):
        raise Refusal(f"{name} has labelled voxels outside {volume.name}; it is on another scan's grid.")
    return mask
