"""Folders with one binary mask for each structure, named after it, as TotalSegmentator has them."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from ctlabel.catalog.structures import with_parts_joined
from ctlabel.datasets.cases import LabelledCase
from ctlabel.imaging.formats import split_extension
from ctlabel.imaging.label_files import Segments, Unnamed, checked_name, read_segments
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.volume import Volume

MASKS, SCAN = "segmentations", "ct.nii.gz"


def find_cases(files: Sequence[Path], study: str | None) -> Iterator[LabelledCase]:
    """Find TotalSegmentator's cases: a scan with a folder of masks beside it. Each is another patient."""
    for scan in files:
        if scan.name == SCAN and (masks := [path for path in files if path.parent == scan.with_name(MASKS)]):
            name, read = scan.resolve().parent.name, partial(read_masks, masks)
            yield LabelledCase(study or name, None if study else scan, f"{name}/{MASKS}", read, name, form="exact")


def read_masks(paths: Sequence[Path], volume: Volume) -> Segments:
    """Read label files of one scan. A file that names no structures is one structure, called as the file is."""
    found: list[Segments] = []
    for path in (path for path in paths if split_extension(path)[1]):
        try:
            found.append(read_segments(path, volume.stored_grid, None, path.name))
        except Unnamed:
            found.append(read_segments(path, volume.stored_grid, {1: split_extension(path)[0]}, path.name))
    names, segments = with_parts_joined(name for one in found for name in one), dict[str, Mask]()
    for given, mask in (pair for one in found for pair in one.items() if pair[1]):
        name = checked_name(names.get(given, given), given)
        segments[name] = segments.get(name, EMPTY) | mask
    return segments
