"""DICOM SEG and RTSTRUCT files as a layout."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

from ctlabel.datasets.cases import Drawing, LabelledCase
from ctlabel.datasets.exporting import Chosen
from ctlabel.errors import Refusal
from ctlabel.files import replacing
from ctlabel.imaging.dicom_labels import is_dicom, read_dicom_label
from ctlabel.imaging.selection import Selection
from ctlabel.imaging.volume import Volume
from ctlabel.store.seg_export import Maker, saved_as_dicom
from ctlabel.store.site import Site


def find_cases(
    files: Iterable[Path], study: str | None, names: Mapping[int, str] | None, selection: Selection
) -> Iterator[LabelledCase]:
    """Each file belongs to the series that it refers to."""
    for path in filter(is_dicom, files):
        try:
            label = read_dicom_label(path)
        except Refusal as refusal:
            yield LabelledCase(path.name, None, path.name, lambda volume: {}, problem=str(refusal))
            continue
        if label:
            yield LabelledCase(
                study or label.series_uid,
                None,
                path.name,
                partial(_drawing, path, names, selection),
                partial=label.is_partial,
                form="exact",
                problem="" if study or label.series_uid else f"{path.name} names no series; say which with --study.",
                slices=frozenset() if study else frozenset({label.series_uid, *label.instance_uids}),
            )


def export(make: Maker, site: Site, studies: Chosen, folder: Path) -> Iterator[tuple[str, str]]:
    """Write a SEG or an RTSTRUCT for each study, and yield the study with its problem, if any."""
    for study, file_name in studies.file_names.items():
        try:
            label = saved_as_dicom(site, study, studies.labels[study], make)
        except Refusal as refusal:
            yield study, str(refusal)
            continue
        with replacing(folder / f"{file_name}.dcm") as draft:
            label.save_as(draft, write_like_original=False)
        yield study, ""


def _drawing(path: Path, names: Mapping[int, str] | None, selection: Selection, volume: Volume) -> Drawing:
    label = read_dicom_label(path)  # again, so that a large folder is not held in memory
    segments, notes = label.segments(volume.stored_grid, names, selection) if label else ({}, [])
    return Drawing(segments, notes, is_selected=True)
