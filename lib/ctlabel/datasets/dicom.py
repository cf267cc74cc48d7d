"""DICOM SEG and RTSTRUCT files as a layout."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from ctlabel.datasets.cases import LabelledCase
from ctlabel.errors import Refusal
from ctlabel.files import replacing
from ctlabel.imaging.dicom_labels import is_dicom, read_dicom_label
from ctlabel.imaging.label_files import Segments
from ctlabel.imaging.volume import Volume
from ctlabel.store.seg_export import saved_seg
from ctlabel.store.site import Site


def find_cases(files: Iterable[Path], study: str | None, names: Mapping[int, str] | None) -> Iterator[LabelledCase]:
    """Each file belongs to the series that it refers to."""
    for path in filter(is_dicom, files):
        try:
            label = read_dicom_label(path)
        except Refusal as refusal:
            yield LabelledCase(path.name, None, path.name, lambda volume: {}, problem=str(refusal))
            continue
        if label:
            skipped = ", ".join(label.names[number] for number in sorted(label.automatic))
            yield LabelledCase(
                study or label.series_uid,
                None,
                path.name,
                partial(_segments, path, names),
                form="exact",
                note=f"left out as a machine's: {skipped}" if skipped else "",
                problem="" if study or label.series_uid else f"{path.name} names no series; say which with --study.",
            )


def export(
    site: Site, studies: Mapping[str, str], structures: Sequence[str], folder: Path
) -> Iterator[tuple[str, str]]:
    """Yields each study with its problem, if any."""
    for study, file_name in studies.items():
        try:
            seg = saved_seg(site, study, structures)
        except Refusal as refusal:
            yield study, str(refusal)
            continue
        with replacing(folder / f"{file_name}.dcm") as draft:
            seg.save_as(draft)
        yield study, ""


def _segments(path: Path, names: Mapping[int, str] | None, volume: Volume) -> Segments:
    label = read_dicom_label(path)  # again, so that a large folder is not held in memory
    return label.segments(volume.stored_grid, names) if label else {}
