"""Writing label maps and scans."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from ctlabel.errors import Refusal
from ctlabel.files import replacing
from ctlabel.imaging.formats import SEGMENTATION_EXTENSION, split_extension
from ctlabel.imaging.grid import Grid
from ctlabel.structures import colour_of

OUTPUT_EXTENSIONS = (".nii.gz", ".nii", ".nrrd", ".seg.nrrd", ".mha", ".mhd")
NAMES_FIELD = "ctlabel_names"


def output_extension(path: Path) -> str:
    extension = split_extension(path)[1]
    if extension not in OUTPUT_EXTENSIONS:
        raise Refusal(f"{path.name} has no known extension; use one of {', '.join(OUTPUT_EXTENSIONS)} or .dcm.")
    return extension


def write_image(image: sitk.Image, path: Path, *, durable: bool = True) -> None:
    extension = output_extension(path)
    try:
        if extension == ".mhd":  # the header names its data file, so the pair cannot be renamed into place
            path.parent.mkdir(parents=True, exist_ok=True)
            sitk.WriteImage(image, str(path), imageIO="MetaImageIO")
            return
        with replacing(path, durable=durable) as draft:
            sitk.WriteImage(image, str(draft), useCompression=extension != ".nii", compressionLevel=1)
    except (RuntimeError, OSError) as error:
        raise Refusal(f"{path} cannot be written; check the folder's permissions and free space.") from error


def label_image(upright_labels: np.ndarray, grid: Grid, names: Sequence[str], extension: str = "") -> sitk.Image:
    """A uint8 label map on `grid`, in which value n is the nth name."""
    image = grid.image(np.ascontiguousarray(grid.from_upright(upright_labels), np.uint8))
    image.SetMetaData(NAMES_FIELD, json.dumps(list(names)))
    if extension == SEGMENTATION_EXTENSION:
        for index, name in enumerate(names):
            fields = {
                "ID": name,
                "Name": name,
                "Layer": "0",
                "LabelValue": str(index + 1),
                "Color": " ".join(f"{part / 255:.3f}" for part in colour_of(name)),
                "Extent": " ".join(f"0 {n - 1}" for n in grid.size_ijk),
            }
            for key, value in fields.items():
                image.SetMetaData(f"Segment{index}_{key}", value)
    return image


def write_labels(
    upright_labels: np.ndarray, grid: Grid, names: Sequence[str], path: Path, *, durable: bool = True
) -> None:
    write_image(label_image(upright_labels, grid, names, output_extension(path)), path, durable=durable)
