"""Recognising what `ctlabel import` was pointed at."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from ctlabel.datasets import binary_masks, ct_lymph_nodes, dicom, luna16, mask_folders, monai_label, nnunet
from ctlabel.datasets.cases import LabelledCase
from ctlabel.errors import NotFound, Refusal
from ctlabel.imaging.formats import split_extension
from ctlabel.imaging.image_files import read_header, read_voxels
from ctlabel.imaging.label_files import MAX_SEGMENTS, Segments, Unnamed, has_layers, read_segments
from ctlabel.imaging.reading import visible_files
from ctlabel.imaging.selection import Selection
from ctlabel.imaging.volume import Volume
from ctlabel.store.overlaps import Form


def find_cases(
    source: Path, study: str | None, names: Mapping[int, str] | None, selection: Selection | None = None
) -> list[LabelledCase]:
    if not source.exists():
        raise NotFound(f"{source} does not exist.")
    if split_extension(source)[1] and source.is_file():
        return [_label_file(source, study, names)]
    files = [source] if source.is_file() else sorted(visible_files(source))
    cases = _data_set(source, files, study, names) if source.is_dir() else []
    if study and (len(cases) > 1 or any(case.image for case in cases)):
        raise Refusal(f"{source} is a data set that brings its own scans, so --study does not apply; leave it out.")
    if not cases:
        labels = [path for path in files if path.parent == source and split_extension(path)[1] and not _is_scan(path)]
        if study and not names and len(labels) > 1:
            cases = [LabelledCase(study, None, source.name, partial(mask_folders.read_masks, labels), form="exact")]
        elif study and len(labels) > 1:
            raise Refusal(
                f"{source} has {len(labels)} label files, and --names cannot fit them all; import each alone."
            )
        else:
            cases = [_label_file(path, study, names) for path in labels]
        cases += dicom.find_cases(files, study, names, selection or Selection())
    if not cases:
        raise Refusal(
            f"{source} holds no labels in a known layout: label files, SEG, RTSTRUCT, MONAI Label, nnU-Net, "
            "TotalSegmentator, LUNA16, CT Lymph Nodes, LNQ2023, ImageCAS or ASOCA. Scans need no import."
        )
    return cases


def _data_set(
    folder: Path, files: list[Path], study: str | None, names: Mapping[int, str] | None
) -> list[LabelledCase]:
    if (folder / "dataset.json").exists():
        return list(nnunet.find_cases(folder, names))
    if (folder / monai_label.FINAL).is_dir():
        return list(monai_label.find_cases(folder, names))
    if luna16.annotation_file(folder):
        return list(luna16.find_cases(folder))
    return [*ct_lymph_nodes.find_cases(files), *binary_masks.find_cases(files), *mask_folders.find_cases(files, study)]


def _is_scan(path: Path) -> bool:
    """A scan has negative values, or more different ones than a label can have. A damaged file is named later."""
    try:
        voxels = read_voxels(path, read_header(path, path.name), path.name)[::2, ::4, ::4]
    except Refusal:
        return False
    return bool(voxels.min() < -100 or (voxels.max() > 255 and len(np.unique(voxels)) > MAX_SEGMENTS / 4))


def _label_file(path: Path, study: str | None, names: Mapping[int, str] | None) -> LabelledCase:
    def read(volume: Volume) -> Segments:
        try:
            return read_segments(path, volume.stored_grid, names, path.name)
        except Unnamed as unnamed:
            raise Refusal(f"{unnamed} Give them with --names.") from unnamed

    form: Form = "layers" if has_layers(path) else "flat"
    return LabelledCase(study or split_extension(path)[0], None, path.name, read, form=form)
