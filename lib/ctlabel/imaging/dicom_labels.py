"""Reading other tools' DICOM SEG and RTSTRUCT files, by name and by position."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from skimage.draw import polygon

from ctlabel.errors import Refusal
from ctlabel.imaging.dicom_headers import DAMAGE
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.label_files import Segments, checked_name, place_on_scan
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.volume import check_voxel_count

OFF_SLICE_VOXELS = 0.25


@dataclass(frozen=True)
class DicomLabel:
    """`names` are by segment or ROI number. `automatic` are the numbers that a machine drew and no person edited."""

    file: str
    dataset: pydicom.Dataset
    series_uid: str
    names: dict[int, str]
    automatic: frozenset[int]

    def segments(self, scan: Grid, renamed: Mapping[int, str] | None = None) -> Segments:
        """The people's segments, on the upright grid of `scan`."""
        wanted = self.names.keys() - self.automatic
        if not wanted:
            raise Refusal(
                f"{self.file} was drawn by a machine (algorithm type AUTOMATIC), so it is not a person's label."
            )
        masks: Segments = {}
        with _naming_damage(self.file):
            drawn = _frames(self, scan) if self.dataset.Modality == "SEG" else _contours(self, scan)
            for number, mask in drawn:
                if number in wanted:
                    name = checked_name((renamed or {}).get(number, self.names[number]), self.file)
                    masks[name] = masks.get(name, EMPTY) | mask
        return masks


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


def _frames(label: DicomLabel, scan: Grid) -> Iterator[tuple[int, Mask]]:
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
    origin = positions[(positions @ normal).argmin()]
    places = (positions - origin) @ np.linalg.inv(steps).T
    heights = places[:, 2].round().astype(int)
    if np.abs(places - np.outer(heights, (0, 0, 1))).max() > OFF_SLICE_VOXELS or heights.max() > max(scan.size_ijk):
        raise Refusal(f"{label.file} has frames that do not lie on the scan's slices; it belongs to another series.")
    grid = Grid.from_steps((dataset.Columns, dataset.Rows, heights.max() + 1), steps, origin)
    for number in label.names:
        stack = np.zeros(grid.shape, np.uint8)
        for frame, plane, k in zip(frames, pixels, heights, strict=True):
            if dataset.SegmentationType == "LABELMAP":
                stack[k] |= plane == number
            elif group(frame, "SegmentIdentificationSequence").ReferencedSegmentNumber == number:
                stack[k] |= plane > dataset.get("MaximumFractionalValue", 1) / 2
        yield number, Mask.of(place_on_scan(stack, grid, scan, label.file))


def _contours(label: DicomLabel, scan: Grid) -> Iterator[tuple[int, Mask]]:
    """A voxel is inside if its centre is within an odd number of contours, so that one within another is a hole."""
    for roi in label.dataset.ROIContourSequence:
        by_slice = defaultdict(list)
        for contour in roi.get("ContourSequence", ()):
            if contour.ContourGeometricType.startswith("CLOSED"):
                points = scan.to_index(np.reshape(contour.ContourData, (-1, 3)))
                k = round(points[:, 2].mean())
                if np.abs(points[:, 2] - k).max() > OFF_SLICE_VOXELS or not 0 <= k < scan.shape[0]:
                    raise Refusal(
                        f"{label.file} has contours that do not lie on the scan's slices; it belongs to another series."
                    )
                by_slice[k].append(points)
        if by_slice:
            voxels = np.zeros(scan.shape, bool)
            for k, outlines in by_slice.items():
                for points in outlines:
                    voxels[k][polygon(points[:, 1], points[:, 0], scan.shape[1:])] ^= True
            yield int(roi.ReferencedROINumber), Mask.of(scan.to_upright(voxels))


@contextmanager
def _naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (*DAMAGE, RuntimeError) as error:
        raise Refusal(f"{name} is truncated or corrupt, or not a complete DICOM SEG or RTSTRUCT.") from error
