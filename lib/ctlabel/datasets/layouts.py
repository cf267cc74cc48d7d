"""Recognising what `ctlabel import` was pointed at, and running an export."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from ctlabel.catalog.names import name_key
from ctlabel.catalog.structures import BOXES
from ctlabel.datasets import binary_masks, ct_lymph_nodes, dicom, luna16, monai_label, nnunet
from ctlabel.datasets.cases import LabelledCase
from ctlabel.errors import NotFound, Refusal, TooLarge
from ctlabel.files import write_text
from ctlabel.imaging.formats import split_extension
from ctlabel.imaging.label_files import MAX_SEGMENTS, has_layers, read_segments
from ctlabel.imaging.reading import visible_files
from ctlabel.store.checking import stranded_labels
from ctlabel.store.site import Site
from ctlabel.store.study_ids import file_names

EXPORTERS = {"monailabel": monai_label.export, "nnunet": nnunet.export, "seg": dicom.export}


def find_cases(source: Path, study: str | None, names: Mapping[int, str] | None) -> list[LabelledCase]:
    if not source.exists():
        raise NotFound(f"{source} does not exist.")
    if split_extension(source)[1]:
        return [_label_file(source, study, names)]
    if source.is_file():
        cases = list(dicom.find_cases([source], study, names))
    elif (source / "dataset.json").exists():
        cases = list(nnunet.find_cases(source, names))
    elif (source / monai_label.FINAL).is_dir():
        cases = list(monai_label.find_cases(source, names))
    elif luna16.annotation_file(source):
        cases = list(luna16.find_cases(source))
    else:
        files = sorted(visible_files(source))
        cases = [*ct_lymph_nodes.find_cases(files), *binary_masks.find_cases(files)]
    if source.is_dir() and not cases:
        cases = [_label_file(path, None, names) for path in sorted(source.glob("[!.]*")) if split_extension(path)[1]]
        cases += dicom.find_cases(sorted(visible_files(source)), study, names)
    if not cases:
        raise Refusal(
            f"{source} holds no labels in a known layout: label files, SEG, RTSTRUCT, MONAI Label, nnU-Net, "
            "LUNA16, CT Lymph Nodes, LNQ2023, ImageCAS or ASOCA."
        )
    return cases


def export_labels(
    site: Site, layout: str, folder: Path, structures: Sequence[str] = (), limit: int | None = None
) -> Iterator[tuple[str, str]]:
    """Yields each labelled study with the reason why it was left out, or an empty one."""
    if layout not in EXPORTERS:
        raise Refusal(f"There is no format {layout!r}; choose {', '.join(EXPORTERS)}.")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise Refusal(f"{folder} is not empty; export into a new folder, so that nothing is overwritten.")
    if folder.resolve().is_relative_to(site.folder) and not folder.resolve().is_relative_to(site.state):
        raise Refusal(f"{folder} is inside the studies folder, where the copies would be listed as new studies.")
    site.refresh_if_reachable()
    current, catalog = site.labels.all_current(), site.definitions.structures()
    stored = {name: name for revisions in current.values() for name in revisions}
    if not stored:
        raise Refusal(" ".join([f"{site.location} has no labels to export.", *stranded_labels(site.labels)]))
    by_key, names = {name_key(name): name for name in stored}, file_names(current)
    asked = {name: stored.get(name) or by_key.get(name_key(catalog.standard_name(name))) for name in structures}
    if unknown := [name for name, found in asked.items() if found is None]:
        raise Refusal(f"No study has a label of {unknown[0]!r}; there are labels of {', '.join(stored)}.")
    chosen = set(filter(None, asked.values())) or set(stored)
    boxed = {study: revisions for study, revisions in current.items() if BOXES in revisions.keys() & chosen}
    for study, revisions in boxed.items():
        write_text(folder / "labels" / "boxes" / f"{names[study]}.mrk.json", revisions[BOXES].boxes or "")
    chosen -= {BOXES}
    if len(chosen) > MAX_SEGMENTS:
        raise TooLarge(
            f"There are {len(chosen)} structures, and a label map holds {MAX_SEGMENTS}; choose with --structure."
        )
    outlined = sorted(study for study, revisions in current.items() if revisions.keys() & chosen)
    written = EXPORTERS[layout](
        site, {study: names[study] for study in outlined[: limit or None]}, sorted(chosen), folder
    )
    return chain(((study, "") for study in boxed), written)


def _label_file(path: Path, study: str | None, names: Mapping[int, str] | None) -> LabelledCase:
    name = study or split_extension(path)[0]
    return LabelledCase(
        name,
        None,
        path.name,
        lambda volume: read_segments(path, volume.stored_grid, names, path.name),
        form="layers" if has_layers(path) else "flat",
    )
