"""Reading other tools' DICOM SEG and RTSTRUCT files, by name and by position."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from skimage.draw import polygon

from ctlabel.catalog.names import name_key
from ctlabel.errors import Refusal
from ctlabel.imaging.dicom_headers import DAMAGE
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.label_files import Segments, checked_name, place_on_scan
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.selection import Selection
from ctlabel.imaging.volume import check_voxel_count

OFF_SLICE_VOXELS = 0.25
NESTED_SHARE = 0.95  # of a contour; a hole may touch the outline around it
_BACKGROUND_CODE = "125040"
_DESCRIPTIONS = ("SeriesDescription", "StudyDescription", "ContentDescription", "ContentLabel", "StructureSetLabel")


@dataclass(frozen=True)
class DicomLabel:
    """`names` are by segment or ROI number. `automatic` are the numbers that a machine drew and no person edited."""

    file: str
    dataset: pydicom.Dataset
    series_uid: str
    names: dict[int, str]
    automatic: frozenset[int]

    @property
    def is_partial(self) -> bool:
        """Whether only some lesions are drawn. A case of LNQ2023 counts so unless it says otherwise, as most are."""
        text = " ".join([*(str(self.dataset.get(keyword) or "") for keyword in _DESCRIPTIONS), *self.names.values()])
        is_lnq = bool(re.fullmatch(r"case_\d{4}", str(self.dataset.get("PatientID")))) and "node" in text.lower()
        said = re.search(r"(partial|full)(?:ly|y)?[\W_]*(?:annot|label|segm)", text.lower())
        return said[1] == "partial" if said else is_lnq

    @property
    def instance_uids(self) -> set[str]:
        """The slices that it refers to, which tell the phase of a series that has several."""
        return {str(e.value) for e in self.dataset.iterall() if e.keyword == "ReferencedSOPInstanceUID"}

    def segments(
        self, scan: Grid, renamed: Mapping[int, str] | None = None, selection: Selection | None = None
    ) -> tuple[Segments, list[str]]:
        """Return the chosen segments on the upright grid of `scan`, and notes on what was left out."""
        selection, masks = selection or Selection(), dict[str, Mask]()
        given = {**self.names, **{n: name for n, name in (renamed or {}).items() if n in self.names}}
        wanted = {number: new for number, name in given.items() if (new := selection.name_for(name))}
        machine = [] if selection.takes_automatic else sorted(wanted.keys() & self.automatic)
        override = "If a person has checked it, import it with --accept-automatic."
        if machine and len(machine) == len(wanted):
            raise Refusal(
                f"{self.file} was drawn by a machine (algorithm type AUTOMATIC), so it is not a person's label. "
                + override
            )
        notes = [f"left out as a machine's: {', '.join(given[n] for n in machine)}. {override}"] * bool(machine)
        numbers = [number for number in wanted if number not in machine]
        with _naming_damage(self.file):
            drawn = (
                _frames(self, numbers, scan)
                if self.dataset.Modality == "SEG"
                else _contours(self, numbers, scan, notes)
            )
            for number, mask in drawn:
                name = checked_name(wanted[number], self.file)
                masks[name] = masks.get(name, EMPTY) | mask
        return masks, notes


def is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM" or path.suffix.lower() == ".dcm"


def read_dicom_label(path: Path) -> DicomLabel | None:
    """None if the file is another kind of DICOM."""
    with _naming_damage(path.name):
        dataset = pydicom.dcmread(path, defer_size="1 MB", force=True)
        if dataset.Modality == "SEG":
            series = (
                dataset.ReferencedSeriesSequence[0].SeriesInstanceUID if "ReferencedSeriesSequence" in dataset else ""
            )
            entries = [
                (s.SegmentNumber, s.get("SegmentLabel") or s.get("SegmentDescription"), s.get("SegmentAlgorithmType"))
                for s in dataset.SegmentSequence
                if not _is_background(s, dataset)
            ]
        elif dataset.Modality == "RTSTRUCT":
            series = next(
                (
                    str(element.value)
                    for element in dataset.get("ReferencedFrameOfReferenceSequence", [pydicom.Dataset()])[0].iterall()
                    if element.keyword == "SeriesInstanceUID"
                ),
                "",
            )
            entries = [
                (r.ROINumber, r.get("ROIName"), r.get("ROIGenerationAlgorithm"))
                for r in dataset.StructureSetROISequence
            ]
        else:
            return None
        names = {int(number): name or f"segment_{number}" for number, name, _ in entries}
        return DicomLabel(
            path.name, dataset, series, names, frozenset(int(n) for n, _, kind in entries if kind == "AUTOMATIC")
        )


def _is_background(segment: pydicom.Dataset, dataset: pydicom.Dataset) -> bool:
    """A LABELMAP describes the value that fills the rest of its frames as if that were a segment."""
    codes = [code.get("CodeValue") for code in segment.get("SegmentedPropertyTypeCodeSequence", ())]
    is_padding = dataset.SegmentationType == "LABELMAP" and segment.SegmentNumber == dataset.get("PixelPaddingValue", 0)
    return is_padding or _BACKGROUND_CODE in codes or name_key(segment.get("SegmentLabel") or "") == "background"


def _frames(label: DicomLabel, numbers: Sequence[int], scan: Grid) -> Iterator[tuple[int, Mask]]:
    """A SEG stores only frames that are not empty, in any order, so each is placed by its own position."""
    dataset = label.dataset
    frames, shared = dataset.PerFrameFunctionalGroupsSequence, dataset.SharedFunctionalGroupsSequence[0]
    check_voxel_count(len(frames) * dataset.Rows * dataset.Columns, label.file)

    def group(frame: pydicom.Dataset, name: str) -> Any:
        return (frame.get(name) or shared.get(name))[0]

    pixels = dataset.pixel_array.reshape(len(frames), dataset.Rows, dataset.Columns)
    in_plane = np.reshape(group(frames[0], "PlaneOrientationSequence").ImageOrientationPatient, (2, 3)).astype(float).T
    normal = np.cross(*in_plane.T)
    step = scan.spacing_mm[np.abs(normal @ scan.axes).argmax()]
    steps = np.column_stack(
        [in_plane * np.array(group(frames[0], "PixelMeasuresSequence").PixelSpacing, float)[::-1], normal * step]
    )
    positions = np.array([group(frame, "PlanePositionSequence").ImagePositionPatient for frame in frames], float)
    positions = scan.to_lps(scan.index_of(positions))  # where they would be, if the slices lay evenly
    origin = positions[(positions @ normal).argmin()]
    places = (positions - origin) @ np.linalg.inv(steps).T
    heights = places[:, 2].round().astype(int)
    if np.abs(places - np.outer(heights, (0, 0, 1))).max() > OFF_SLICE_VOXELS or heights.max() > max(scan.size_ijk):
        raise Refusal(f"{label.file} has frames that do not lie on the scan's slices; it belongs to another series.")
    grid = Grid.from_steps((dataset.Columns, dataset.Rows, heights.max() + 1), steps, origin)
    for number in numbers:
        stack = np.zeros(grid.shape, np.uint8)
        for frame, plane, k in zip(frames, pixels, heights, strict=True):
            if dataset.SegmentationType == "LABELMAP":
                stack[k] |= plane == number
            elif group(frame, "SegmentIdentificationSequence").ReferencedSegmentNumber == number:
                stack[k] |= plane > dataset.get("MaximumFractionalValue", 1) / 2
        yield number, Mask.of(place_on_scan(stack, grid, scan, label.file))


def _contours(label: DicomLabel, numbers: Sequence[int], scan: Grid, notes: list[str]) -> list[tuple[int, Mask]]:
    """Fill the contours of each ROI. One that is drawn between the scan's slices is left out, with a note."""
    drawn, astray = [], []
    for roi in label.dataset.ROIContourSequence:
        number, by_slice, is_astray, beyond = int(roi.ReferencedROINumber), defaultdict(list), False, 0
        closed = [one for one in roi.get("ContourSequence", ()) if one.ContourGeometricType.startswith("CLOSED")]
        for contour in closed if number in numbers else ():
            points = scan.index_of(np.reshape(contour.ContourData, (-1, 3)).astype(float))
            k = round(points[:, 2].mean())
            if not 0 <= k < scan.shape[0]:
                beyond += 1
            else:
                is_astray |= np.abs(points[:, 2] - k).max() > OFF_SLICE_VOXELS
                by_slice[k].append(points)
        if is_astray or (beyond and not by_slice):
            astray.append(label.names[number])
        elif by_slice:
            voxels, is_xor = np.zeros(scan.shape, bool), closed[0].ContourGeometricType.endswith("XOR")
            for k, outlines in by_slice.items():
                _fill(voxels[k], outlines, is_xor)
            drawn.append((number, Mask.of(scan.to_upright(voxels))))
            notes += [f"{beyond} contour(s) of {label.names[number]} lie past the scan's end"] * bool(beyond)
    if astray and not drawn:
        raise Refusal(f"{label.file} has contours that do not lie on the scan's slices; it belongs to another series.")
    notes += [f"left out, as their contours do not lie on the scan's slices: {', '.join(astray)}"] * bool(astray)
    return drawn


def _fill(plane: np.ndarray, outlines: Sequence[np.ndarray], is_xor: bool) -> None:
    """A contour inside another is a hole, or an island in a hole. Contours that repeat or cross each other add up."""
    pixels = [np.ravel_multi_index(polygon(p[:, 1], p[:, 0], plane.shape), plane.shape) for p in outlines]
    is_enclosed = np.zeros(plane.size, bool)
    for inside in sorted({one.tobytes(): one for one in pixels if one.size}.values(), key=len, reverse=True):
        is_nested = is_xor or is_enclosed[inside].mean() > NESTED_SHARE
        plane.flat[inside] = ~plane.flat[inside] if is_nested else True
        is_enclosed[inside] = True


@contextmanager
def _naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (*DAMAGE, RuntimeError) as error:
        raise Refusal(f"{name} is truncated or corrupt, or not a complete DICOM SEG or RTSTRUCT.") from error
