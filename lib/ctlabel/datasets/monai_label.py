"""MONAI Label's own folder layout: images at the top, labels in labels/final, names in datastore_v2.json."""

import json
import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ctlabel.datasets.cases import LabelledCase, import_cases
from ctlabel.datasets.exporting import Chosen
from ctlabel.datasets.json_files import read_json_object
from ctlabel.errors import Refusal
from ctlabel.files import write_text
from ctlabel.imaging.formats import IMAGE_EXTENSIONS, split_extension
from ctlabel.imaging.label_files import MAX_SEGMENTS, Names, Segments, Unnamed, read_segments
from ctlabel.imaging.mask import EMPTY
from ctlabel.imaging.volume import Volume
from ctlabel.imaging.writing import write_image, write_masks
from ctlabel.store.site import Site
from ctlabel.store.stamps import file_stamp

logger = logging.getLogger(__name__)

INDEX_NAME = "datastore_v2.json"
FINAL = Path("labels", "final")


def find_cases(folder: Path, names: Names | None) -> Iterator[LabelledCase]:
    described = _described_labels(folder)
    images = {
        split_extension(path)[0]: path for path in folder.iterdir() if split_extension(path)[1] in IMAGE_EXTENSIONS
    }
    for path in _label_files(folder):
        name = split_extension(path)[0]
        yield LabelledCase(name, images.get(name), path.name, partial(_read, path, names or described.get(name)))


def read_in(site: Site) -> None:
    """Take in the labels that MONAI Label's own datastore left in the studies folder, each file once."""
    known = dict(map(tuple, site.index.rows("SELECT path, stamp FROM imported_files")))
    new = [path for path in _label_files(site.folder) if known.get(path.name) != file_stamp(path)]
    try:
        described = _described_labels(site.folder) if new else {}
    except Refusal as refusal:  # the stock server leaves its index cut short when it is killed
        logger.warning("%s Its labels are read in under numbered names.", refusal)
        described = {}
    for path in new:
        name = split_extension(path)[0]
        case = LabelledCase(name, None, path.name, partial(_read_or_number, path, described.get(name)))
        # These files are older than anything submitted here, so they never replace it.
        for outcome in import_cases(site, [case], author="MONAI Label folder", supersede=False):
            if outcome.problem:
                logger.warning("%s was not read in: %s", FINAL / path.name, outcome.problem)
            else:
                site.index.change("INSERT OR REPLACE INTO imported_files VALUES (?, ?)", path.name, file_stamp(path))


def export(site: Site, studies: Chosen, folder: Path) -> Iterator[tuple[str, str]]:
    """Write MONAI Label's layout, in which a structure has the same value in every file."""
    names, objects = studies.structures, {}
    for study, file_name in studies.file_names.items():
        try:
            volume, masks = studies.read(site, study)
        except Refusal as refusal:
            yield study, str(refusal)
            continue
        name = f"{file_name}.nii.gz"
        write_image(volume.image(), folder / name)
        write_masks({**dict.fromkeys(names, EMPTY), **masks}, volume.stored_grid, folder / FINAL / name)
        label_info = [{"name": structure, "idx": value} for value, structure in enumerate(names, 1)]
        annotated = {structure: revision.kind for structure, revision in studies.labels[study].items()}
        final = {"ext": ".nii.gz", "info": {"label_info": label_info, "annotated": annotated, "name": name}}
        objects[file_name] = {
            "image": {"ext": ".nii.gz", "info": {"name": name, "study": study}},
            "labels": {"final": final},
        }
        yield study, ""
    index = {
        "name": "ctlabel",
        "description": "Exported labels",
        "images_dir": ".",
        "labels_dir": "labels",
        "objects": objects,
    }
    write_text(folder / INDEX_NAME, json.dumps(index, indent=2))


def _label_files(folder: Path) -> list[Path]:
    return sorted(path for path in (folder / FINAL).glob("[!.]*") if split_extension(path)[1])


def _described_labels(folder: Path) -> dict[str, Any]:
    if not (folder / INDEX_NAME).exists():
        return {}
    try:
        objects = read_json_object(folder / INDEX_NAME).get("objects", {})
        return {
            name: entry.get("labels", {}).get("final", {}).get("info", {}).get("label_info")
            for name, entry in objects.items()
        }
    except AttributeError as error:
        raise Refusal(f"{folder / INDEX_NAME} is not a MONAI Label index.") from error


def _read(path: Path, names: Names | None, volume: Volume) -> Segments:
    return read_segments(path, volume.stored_grid, names, path.name)


def _read_or_number(path: Path, names: Names | None, volume: Volume) -> Segments:
    """Values that nothing names are kept as label_1, label_2 and so on: no anatomy is guessed."""
    try:
        return _read(path, names, volume)
    except Unnamed:
        numbered = _read(path, {value: f"label_{value}" for value in range(1, MAX_SEGMENTS + 1)}, volume)
        return {name: mask for name, mask in numbered.items() if mask}
