"""The nnU-Net and Decathlon layout: dataset.json, imagesTr and labelsTr."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from ctlabel.catalog.structures import in_drawing_order
from ctlabel.datasets.cases import LabelledCase
from ctlabel.datasets.json_files import read_json_object
from ctlabel.errors import Refusal
from ctlabel.files import write_text
from ctlabel.imaging.formats import split_extension
from ctlabel.imaging.label_files import Names, Segments, read_segments
from ctlabel.imaging.volume import Volume
from ctlabel.imaging.writing import write_image, write_masks
from ctlabel.store.site import Site


def find_cases(folder: Path, names: Names | None) -> Iterator[LabelledCase]:
    names = names or _names_in(folder / "dataset.json")
    images = {
        split_extension(path)[0]: path for path in (folder / "imagesTr").glob("[!.]*") if split_extension(path)[1]
    }
    for path in sorted(path for path in (folder / "labelsTr").glob("[!.]*") if split_extension(path)[1]):
        name = split_extension(path)[0]
        image = images.get(f"{name}_0000") or images.get(name) or folder / "imagesTr" / path.name
        yield LabelledCase(name, image, path.name, partial(_read, path, names), searched_whole=True)


def export(
    site: Site, studies: Mapping[str, str], structures: Sequence[str], folder: Path
) -> Iterator[tuple[str, str]]:
    """Yields each study with its problem, if any. To nnU-Net, 0 is background, so a study needs every structure."""
    names, count = in_drawing_order(structures), 0
    for study, file_name in studies.items():
        try:
            volume = site.studies.volume(study, keep=False)
            masks = {name: base.mask for name, base in site.saved(study, names).items() if base.coverage == "whole"}
            if missing := [name for name in names if name not in masks]:
                raise Refusal(f"it has no complete label of {', '.join(missing)}; choose fewer with --structure.")
        except Refusal as refusal:
            yield study, str(refusal)
            continue
        write_image(volume.image(), folder / "imagesTr" / f"{file_name}_0000.nii.gz")
        write_masks(masks, volume.stored_grid, folder / "labelsTr" / f"{file_name}.nii.gz")
        count += 1
        yield study, ""
    labels = {name: value for value, name in enumerate(["background", *names])}
    description = {"channel_names": {"0": "CT"}, "labels": labels, "numTraining": count, "file_ending": ".nii.gz"}
    write_text(folder / "dataset.json", json.dumps(description, indent=2))


def _names_in(path: Path) -> dict[int, str]:
    """nnU-Net maps names to values; the Decathlon maps values to names."""
    labels = read_json_object(path).get("labels")
    try:
        pairs = [(k, v) if str(k).isdigit() and isinstance(v, str) else (v, k) for k, v in labels.items()]  # type: ignore[union-attr]
        return {int(value): name for value, name in pairs if int(value)}
    except (AttributeError, TypeError, ValueError) as error:
        raise Refusal(f"{path} must give one value for each name under 'labels'; or pass --names.") from error


def _read(path: Path, names: Names, volume: Volume) -> Segments:
    return read_segments(path, volume.stored_grid, names, path.name)
