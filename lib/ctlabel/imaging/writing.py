"""Writing label maps and scans."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import nibabel
import numpy as np
import SimpleITK as sitk
from isal import igzip

from ctlabel.catalog.colours import colours_of
from ctlabel.catalog.structures import in_drawing_order
from ctlabel.errors import NotWritten, Refusal
from ctlabel.files import move_durably, replacing, scratch_folder
from ctlabel.imaging.formats import SEGMENTATION_EXTENSION, split_extension
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.mask import Mask, flatten, in_layers, label_type
from ctlabel.imaging.nrrd_writing import write_nrrd
from ctlabel.imaging.slice_stack import SliceStack, unsheared
from ctlabel.imaging.written import is_whole

OUTPUT_EXTENSIONS = (".nii.gz", ".nii", ".nrrd", ".seg.nrrd", ".mha", ".mhd")
NAMES_FIELD = "ctlabel_names"


def output_extension(path: Path) -> str:
    extension = split_extension(path)[1]
    if extension not in OUTPUT_EXTENSIONS:
        raise Refusal(f"{path.name} has no known extension; use one of {', '.join(OUTPUT_EXTENSIONS)} or .dcm.")
    return extension


def write_image(image: sitk.Image, path: Path, *, durable: bool = True) -> None:
    """Write an image in the format of the path's extension. The file appears only once it has been checked."""
    if output_extension(path) != ".mhd":
        with replacing(path, durable=durable) as draft:
            _write_checked(image, draft, path)
        return
    # The header names its data file, so the pair is written under its final names in a folder of its own.
    with scratch_folder(path.parent) as folder:
        header = folder / path.with_suffix(".mhd").name
        _write_checked(image, header, path)
        move_durably(header.with_suffix(".raw"), path.with_suffix(".raw"))
        move_durably(header, path)


def _write_checked(image: sitk.Image, draft: Path, target: Path) -> None:
    try:
        if split_extension(draft)[1].startswith(".nii"):
            _write_nifti(image, draft)
        elif split_extension(target)[1] == ".nrrd" and image.GetPixelID() == sitk.sitkInt16:
            with draft.open("wb") as file:  # a scan that a viewer waits for; ITK compresses several times more slowly
                write_nrrd(file, sitk.GetArrayViewFromImage(image), Grid.of(image), {})
        else:
            sitk.WriteImage(image, str(draft), useCompression=draft.suffix != ".mhd", compressionLevel=1)
        whole = is_whole(draft, sitk.GetArrayViewFromImage(image).nbytes)
    except (RuntimeError, FileNotFoundError):
        whole = False
    if not whole:
        raise NotWritten(f"{target} cannot be written: the disk is full, or the folder is read-only.")


def _write_nifti(image: sitk.Image, path: Path) -> None:
    """Write a NIfTI file. ITK would compress it several times more slowly, and would drop a tilted scan's shear.

    The sform keeps the shear, and the qform has the slices squarely stacked, for ITK to read.
    """
    sform, qform = (
        np.diag([-1, -1, 1, 1]) @ np.vstack([np.column_stack([grid.steps_mm, grid.origin_lps_mm]), [0, 0, 0, 1]])
        for grid in (Grid.of(image), unsheared(Grid.of(image)))
    )
    nifti = nibabel.Nifti1Image(sitk.GetArrayViewFromImage(image).T, sform)
    nifti.set_qform(qform, "scanner", update_affine=False)
    if not isinstance(unsheared(Grid.of(image)), SliceStack):
        nifti.set_sform(sform, "scanner")
    nifti.header.set_xyzt_units("mm")
    with igzip.open(path, "wb", 1) if path.suffix == ".gz" else path.open("wb") as file:
        nifti.to_stream(file)


def label_image(upright_labels: np.ndarray, grid: Grid, names: Sequence[str]) -> sitk.Image:
    """Make a label map on `grid`, in which value n is the nth name. It is uint8, or uint16 past 255 names."""
    image = grid.image(np.ascontiguousarray(grid.from_upright(upright_labels), label_type(len(names))))
    image.SetMetaData(NAMES_FIELD, json.dumps(list(names)))
    return image


def write_labels(
    upright_labels: np.ndarray,
    grid: Grid,
    names: Sequence[str],
    path: Path,
    *,
    durable: bool = True,
    with_table: bool = False,
) -> None:
    """Write a label map. `with_table` gives a plain `.nrrd` the table from which Slicer names its segments."""
    places = {name: (0, value) for value, name in enumerate(names, 1)}
    if output_extension(path) == ".nrrd":
        labels = grid.from_upright(upright_labels.astype(label_type(len(names)), copy=False))
        with replacing(path, durable=durable) as draft, draft.open("wb") as file:
            write_nrrd(
                file,
                labels,
                grid,
                {NAMES_FIELD: json.dumps(list(names)), **(_segment_table(grid, places) if with_table else {})},
            )
        return
    image = label_image(upright_labels, grid, names)
    if output_extension(path) == SEGMENTATION_EXTENSION:
        _describe_segments(image, places)
    write_image(image, path, durable=durable)


def write_masks(
    masks: Mapping[str, Mask], grid: Grid, path: Path, *, durable: bool = True, with_table: bool = False
) -> None:
    """Write masks that may overlap. A `.seg.nrrd` keeps the overlaps, in layers; any other format is flattened."""
    layers = in_layers(masks) if output_extension(path) == SEGMENTATION_EXTENSION else []
    if len(layers) < 2:
        labels, names = flatten(masks, grid.upright.shape)
        write_labels(labels, grid, names, path, durable=durable, with_table=with_table)
        return
    names = in_drawing_order(masks)
    layer_of = {name: number for number, layer in enumerate(layers) for name in layer}
    voxels = np.zeros((*grid.shape, len(layers)), label_type(len(names)))
    for value, name in enumerate(names, 1):
        grid.to_upright(voxels[..., layer_of[name]])[masks[name].box][masks[name].voxels] = value
    image = grid.image(voxels)
    image.SetMetaData(NAMES_FIELD, json.dumps(names))
    _describe_segments(image, {name: (layer_of[name], value) for value, name in enumerate(names, 1)})
    write_image(image, path, durable=durable)


def _describe_segments(image: sitk.Image, places: Mapping[str, tuple[int, int]]) -> None:
    for key, text in _segment_table(Grid.of(image), places).items():
        image.SetMetaData(key, text)


def _segment_table(grid: Grid, places: Mapping[str, tuple[int, int]]) -> dict[str, str]:
    """Make Slicer's table of segments. `places` gives each name's layer and voxel value."""
    colours, table = colours_of(places), dict[str, str]()
    for index, (name, (layer, value)) in enumerate(places.items()):
        fields = {
            "ID": name,
            "Name": name,
            "Layer": str(layer),
            "LabelValue": str(value),
            "Color": " ".join(f"{part / 255:.3f}" for part in colours[name]),
            "Extent": " ".join(f"0 {n - 1}" for n in grid.size_ijk),
        }
        table |= {f"Segment{index}_{key}": text for key, text in fields.items()}
    return table
