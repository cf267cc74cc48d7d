"""Reading a label file as named segments on its scan's upright grid."""

import json
import re
from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from ctlabel import memory
from ctlabel.catalog.names import name_key, spelling_key
from ctlabel.catalog.structures import BUILT_IN, in_drawing_order
from ctlabel.errors import Refusal, TooLarge
from ctlabel.imaging.formats import SEGMENTATION_EXTENSION, split_extension
from ctlabel.imaging.grid import Box, Grid, bounding_box, uncropped
from ctlabel.imaging.image_files import is_read_in_slabs, read_header, read_voxels
from ctlabel.imaging.mask import EMPTY, Mask, union
from ctlabel.imaging.resampling import resample_labels
from ctlabel.imaging.slice_stack import file_grid
from ctlabel.imaging.writing import NAMES_FIELD

MAX_SEGMENTS = 1000
MAX_DECODED_BYTES = 800_000_000  # of a label with more voxels than its scan, in a format that is decoded whole
MAX_NAME_LENGTH = 100
FOREGROUND_SCRIBBLES, BACKGROUND_SCRIBBLES = "foreground_scribbles", "background_scribbles"

# A viewer's `label_info`, or names by voxel value.
Names = Sequence[Mapping[str, Any]] | Mapping[int, str]
# Masks by standard name, empty ones included, in the order in which they were drawn over each other.
Segments = dict[str, Mask]


class Unnamed(Refusal):
    """Nothing says which structure each value is."""


def read_segments(path: Path, scan: Grid, names: Names | None, name: str, *, with_scribbles: bool = False) -> Segments:
    """Read a label file's segments. A `.seg.nrrd` carries its own names, which come before `names`.

    `scan` is the scan's stored grid. Slicer's scribbles are no structures, and are left out unless asked for.
    """
    scribbles, segments = {name_key(one): one for one in (FOREGROUND_SCRIBBLES, BACKGROUND_SCRIBBLES)}, {}
    for segment, mask in _read(path, scan, names, name).items():
        if with_scribbles or name_key(segment) not in scribbles:
            segments[scribbles.get(name_key(segment), segment)] = mask
    return segments


def read_regions(path: Path, scan: Grid, regions: Mapping[str, Sequence[int]], name: str) -> Segments:
    """Read a label map in which each structure is one or several values. Structures may share a value."""
    numbered = {value: f"value {value}" for values in regions.values() for value in values}
    by_value = read_segments(path, scan, {**numbered, 0: "background"}, name)
    return {region: union([by_value[numbered[value]] for value in values]) for region, values in regions.items()}


def _read(path: Path, scan: Grid, names: Names | None, name: str) -> Segments:
    if path.suffix.lower() == ".bin":
        if (size := path.stat().st_size) != prod(scan.shape):
            raise Refusal(f"{name} has {size:,} bytes, but the scan has {prod(scan.shape):,} voxels.")
        memory.claim(size)
        return segments_of(np.fromfile(path, np.uint8).reshape(*scan.shape, 1), scan, scan, names, {}, name)
    header = read_header(path, name)
    # A tilted scan's label may come with the shear or without. Either way it is on the scan's own slices.
    grid = scan if header.grid.matches(file_grid(scan)) else header.grid
    _check_same_scans(grid, scan, name)  # before any voxel is decoded
    decoded_bytes, scan_voxels = header.values * header.bytes_a_value, prod(scan.shape)
    if decoded_bytes > max(MAX_DECODED_BYTES, 8 * scan_voxels) and not is_read_in_slabs(path):
        raise TooLarge(
            f"{name} unpacks to {decoded_bytes / 1e6:,.0f} MB, over the limit of 800 MB for a label that is larger "
            "than its scan. Save it on the scan's own grid, with 8-bit values, or as .nii.gz."
        )
    memory.claim(max(header.values, scan_voxels))
    voxels = read_voxels(path, header, name, lambda slab: _whole_numbers(slab, name))
    return segments_of(voxels, grid, scan, names, header.fields, name)


def has_layers(path: Path) -> bool:
    """Tell whether the file keeps each segment whole. In any other, a segment hides those before it."""
    return split_extension(path)[1] == SEGMENTATION_EXTENSION


def segments_of(
    voxels: np.ndarray, grid: Grid, scan: Grid, names: Names | None, fields: Mapping[str, str], name: str
) -> Segments:
    layers = [place_on_scan(voxels[..., n], grid, scan, name) for n in range(voxels.shape[-1])]
    boxes = {(n, value): box for n, layer in enumerate(layers) for value, box in _boxes_by_value(layer).items()}
    table = _slicer_table(fields, name)
    if not table:
        if len(layers) > 1:
            raise Refusal(f"{name} has {len(layers)} layers but no segment names; save it as a .seg.nrrd.")
        by_value = _names_by_value(names or _embedded_names(fields), {value for _, value in boxes}, name)
        table = {(0, value): segment for value, segment in by_value.items()}
    if len(table) > MAX_SEGMENTS:
        raise TooLarge(f"{name} has {len(table)} segments; the limit is {MAX_SEGMENTS}.")
    if unnamed := sorted(value for _, value in boxes.keys() - table.keys()):
        raise Refusal(f"{name} has voxels of value {unnamed[0]}, for which no segment name was given.")
    masks: dict[str, Mask] = {}
    spellings: dict[str, str] = {}
    for (layer, value), given in table.items():
        segment = spellings.setdefault(spelling_key(checked_name(given, name)), checked_name(given, name))
        if name_key(segment) != "background":
            box = boxes.get((layer, value))
            mask = Mask.of(layers[layer][box] == value, box) if box else EMPTY
            masks[segment] = masks[segment] | mask if segment in masks else mask
    # Layers hide nothing of each other; only the flattening of what was served can have.
    return {segment: masks[segment] for segment in in_drawing_order(masks)} if len(layers) > 1 else masks


def _boxes_by_value(layer: np.ndarray) -> dict[int, Box]:
    """Return the box around each value but 0. One box around them all is found first, as that is much quicker."""
    around = bounding_box(layer)
    if around is None:
        return {}
    return {value: uncropped(box, around) for value, box in enumerate(ndimage.find_objects(layer[around]), 1) if box}


def _whole_numbers(layer: np.ndarray, name: str) -> np.ndarray:
    if layer.dtype == np.uint8:
        return layer
    if layer.dtype.kind not in "iuf" or not (layer.min() >= 0 and layer.max() < 65536):
        raise Refusal(f"{name} is not a label map: its values are not whole numbers from 0 up.")
    values = np.rint(layer) if layer.dtype.kind == "f" else layer
    if layer.dtype.kind == "f" and np.abs(values - layer).max() > 0.01:
        raise Refusal(f"{name} is not a label map: it has fractional values.")
    return values.astype(np.uint8 if values.max() < 256 else np.uint16)


def place_on_scan(layer: np.ndarray, grid: Grid, scan: Grid, name: str) -> np.ndarray:
    if layer.size == 1 and not layer.any():  # how Slicer saves a segmentation whose segments are all empty
        return layer
    _check_same_scans(grid, scan, name)
    placed = resample_labels(grid.to_upright(layer), grid.upright, scan.upright)
    if np.allclose(grid.upright.spacing_mm, scan.upright.spacing_mm, rtol=1e-3) and np.count_nonzero(
        placed
    ) != np.count_nonzero(layer):
        raise Refusal(f"{name} has labelled voxels outside the scan; it belongs to another scan's grid.")
    return placed


def _check_same_scans(grid: Grid, scan: Grid, name: str) -> None:
    if max(grid.size_ijk) > 1 and not _is_same_scans(grid.upright, scan.upright):
        raise Refusal(f"{name} is on another scan's grid: {_describe(grid)}, where the scan is {_describe(scan)}.")


def _is_same_scans(label: Grid, scan: Grid) -> bool:
    """A crop or padding of the scan's voxels, a subdivision of them, or the scan's own extent at another spacing."""
    if not np.allclose(label.axes, scan.axes, atol=2e-3):
        return False
    size = np.array(scan.size_ijk)
    low, high = scan.to_index(label.to_lps([(-0.5,) * 3, np.array(label.size_ijk) - 0.5])) + 0.5
    parts = np.divide(scan.spacing_mm, label.spacing_mm)
    on_lattice = np.allclose(parts, np.round(parts), rtol=1e-3) and np.allclose(
        low * parts, np.round(low * parts), atol=0.1
    )
    inside = (low > -0.1).all() and (high < size + 0.1).all()
    around = (low < 0.1).all() and (high > size - 0.1).all()
    slack = np.maximum(1 / parts, 1)
    same_extent = (
        not np.allclose(parts, 1, rtol=1e-3) and (np.abs(low) <= slack).all() and (np.abs(high - size) <= slack).all()
    )
    return bool((on_lattice and (inside or around)) or same_extent)


def _describe(grid: Grid) -> str:
    size, spacing = "x".join(map(str, grid.size_ijk)), "x".join(f"{mm:.3g}" for mm in grid.spacing_mm)
    return f"{size} voxels of {spacing} mm from ({', '.join(f'{mm:.1f}' for mm in grid.origin_lps_mm)})"


def _slicer_table(fields: Mapping[str, str], name: str) -> dict[tuple[int, int], str]:
    numbers = sorted(int(match[1]) for key in fields if (match := re.fullmatch(r"Segment(\d{1,6})_Name", key)))
    try:
        # Before Slicer 4.11 every segment had its own layer, and these two fields were not written.
        return {
            (int(fields.get(f"Segment{n}_Layer", n)), int(fields.get(f"Segment{n}_LabelValue", 1))): fields[
                f"Segment{n}_Name"
            ]
            for n in numbers
        }
    except ValueError as error:
        raise Refusal(f"{name} has a corrupt segment table.") from error


def _embedded_names(fields: Mapping[str, str]) -> Mapping[int, str]:
    try:
        return dict(enumerate(json.loads(fields.get(NAMES_FIELD, "[]")), 1))
    except (ValueError, TypeError):
        return {}


def _names_by_value(names: Names, values: set[int], name: str) -> Mapping[int, Any]:
    if not names:
        raise Unnamed(f"{name} comes with no segment names (label_info), so its values cannot be told apart.")
    if isinstance(names, Mapping):  # a binary mask may use any value, and often 255
        return dict.fromkeys(values, *names.values()) if len(names) == len(values) == 1 else names
    entries = [entry for entry in names if name_key(str(entry.get("name"))) != "background"]
    stated = [entry.get("idx") for entry in entries]
    by_position = {position: entry.get("name") for position, entry in enumerate(entries, 1)}
    numbers = [number for number in stated if isinstance(number, int)]
    if len(set(numbers)) < len(entries):
        return by_position
    # Slicer writes positions in the list, while its `idx` skips a number after "background". Other clients mean `idx`.
    could_be_slicer = numbers == sorted(numbers) and values <= by_position.keys()
    return by_position if could_be_slicer else dict(zip(numbers, by_position.values(), strict=True))


def checked_name(given: Any, name: str) -> str:
    if not isinstance(given, str) or not name_key(given) or not given.isprintable():
        raise Refusal(f"{name} has a segment with no usable name; give every segment a printable name.")
    if len(given) > MAX_NAME_LENGTH:
        raise TooLarge(f"{name} has a segment name of over {MAX_NAME_LENGTH} characters: {given[:30]}...")
    return BUILT_IN.standard_name(given)
