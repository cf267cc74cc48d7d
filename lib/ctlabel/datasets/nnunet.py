"""The nnU-Net and Decathlon layout: dataset.json, imagesTr and labelsTr."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from ctlabel.catalog.names import name_key
from ctlabel.catalog.structures import BUILT_IN, with_parts_joined
from ctlabel.datasets.cases import Drawing, LabelledCase
from ctlabel.datasets.exporting import Chosen
from ctlabel.datasets.json_files import read_json_object
from ctlabel.errors import Refusal
from ctlabel.files import write_text
from ctlabel.imaging.formats import split_extension
from ctlabel.imaging.label_files import checked_name, read_regions
from ctlabel.imaging.mask import EMPTY
from ctlabel.imaging.volume import Volume
from ctlabel.imaging.writing import write_image, write_masks
from ctlabel.store.site import Site

IGNORE = "ignore"


def find_cases(folder: Path, names: Mapping[int, str] | None) -> Iterator[LabelledCase]:
    given = {name: [value for value in names if names[value] == name] for name in names.values()} if names else {}
    regions = with_tumours_in_liver(given) or values_by_name(folder / "dataset.json")
    images = {
        split_extension(path)[0]: path for path in (folder / "imagesTr").glob("[!.]*") if split_extension(path)[1]
    }
    for path in sorted(path for path in (folder / "labelsTr").glob("[!.]*") if split_extension(path)[1]):
        name = split_extension(path)[0]
        image = images.get(f"{name}_0000") or images.get(name) or folder / "imagesTr" / path.name
        yield LabelledCase(name, image, path.name, partial(_read, path, regions), searched_whole=True)


def export(site: Site, studies: Chosen, folder: Path) -> Iterator[tuple[str, str]]:
    """Write nnU-Net's layout. To nnU-Net, 0 is background, so a study needs every structure."""
    names, count = studies.structures, 0
    for study, file_name in studies.file_names.items():
        try:
            volume, masks = studies.read(site, study)
            masks = {name: mask for name, mask in masks.items() if studies.labels[study][name].coverage == "whole"}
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


def values_by_name(path: Path) -> dict[str, list[int]]:
    """Read the labels of a dataset.json. nnU-Net maps names to values or regions; the Decathlon, values to names."""
    labels = read_json_object(path).get("labels")
    try:
        pairs = [(v, k) if str(k).isdigit() and isinstance(v, str) else (k, v) for k, v in labels.items()]  # type: ignore[union-attr]
        regions = {name: [int(one) for one in (value if isinstance(value, list) else [value])] for name, value in pairs}
    except (AttributeError, TypeError, ValueError) as error:
        raise Refusal(
            f"{path} must give a value or a list of values for each name under 'labels'; or pass --names."
        ) from error
    return with_tumours_in_liver({name: values for name, values in regions.items() if any(values)})


def with_tumours_in_liver(regions: Mapping[str, list[int]]) -> dict[str, list[int]]:
    """Add a liver's tumours to it. A flat label cuts them out, and one at the surface leaves no hole to tell by."""
    livers = [name for name in regions if BUILT_IN.standard_name(name) == "liver"]
    organ = "(liver|hepatic)" + "?" * (len(regions.keys() - {IGNORE}) == 2)
    tumours = [name for name in regions if re.fullmatch(organ + "(cancer|tumou?r|lesion|mass)s?", name_key(name))]
    extra = [value for name in tumours for value in regions[name]]
    return {name: values + extra * (name in livers) for name, values in regions.items()}


def _read(path: Path, regions: Mapping[str, list[int]], volume: Volume) -> Drawing:
    segments = read_regions(path, volume.stored_grid, by_standard_name(regions, path.name), path.name)
    unknown = segments.pop(IGNORE, EMPTY)
    return Drawing(segments, ["its `ignore` voxels count neither way"] * bool(unknown), unknown)


def by_standard_name(regions: Mapping[str, list[int]], source: str) -> dict[str, list[int]]:
    """Give each structure its name in the catalog. Lobes become their lung."""
    names, joined = with_parts_joined(regions), dict[str, list[int]]()
    for given, values in regions.items():
        joined.setdefault(checked_name(names.get(given, given), source), []).extend(values)
    return joined
