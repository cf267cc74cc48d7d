"""Model-labelled organ masks of the public scans.

The oesophagus is drawn by `prompt`, from a box every 10 mm. The other organs start as rough guides, which are
interpolated and pulled to the nearest edge. `prompt` then redraws the liver's edge, and the heart gains its fat.
"""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from scipy import ndimage
from scipy.interpolate import CubicSpline, PchipInterpolator

import ctlabel
from ctlabel.imaging.grid import Grid, bounding_box
from ctlabel.imaging.hounsfield import AIR_HU
from ctlabel.imaging.mask import separate
from ctlabel.imaging.morphology import closing, dilate, largest_component, opening
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.resampling import resample, resample_labels, straight_grid
from ctlabel.imaging.volume import Volume
from ctlabel.networks.stored_examples import stored_examples
from ctlabel.pipelines.lung.classical import threshold
from ctlabel.synthetic.shapes import Space
from public_data.scans import CHEST_PATIENTS, DATA, chest_scan
from recipes.folders import WORK

ORGANS = ("heart", "aorta", "trachea", "esophagus", "liver")
GUIDES = tomllib.loads(Path(__file__).with_name("organ_guides.toml").read_text(encoding="utf-8"))
SPACING_MM = np.array([2.5, 1.0, 1.0])
PERICARDIUM_MM, FLOOR_MM = 5, 7  # how far the heart grows into the fat around it, and down toward the diaphragm
# Corners, in mm, of disease that nobody has outlined: a mass behind the upper trachea, and nodes at the right hilum.
DISEASED_MM = {"LIDC-IDRI-0007": (((185, 110, 283), (240, 175, 360)), ((130, 105, 195), (185, 150, 255)))}


def scan_named(name: str) -> Volume:
    return chest_scan(name) if name in CHEST_PATIENTS else read_volume(DATA / "liver" / f"{name}.nii.gz")


@cache
def labelled_scan(name: str) -> tuple[Volume, dict[str, np.ndarray]]:
    """The scan at 1 x 1 x 2.5 mm, with a mask for each organ."""
    (stored,) = stored_examples(WORK / "organ-masks" / name, lambda: [_label(name)])
    grid = Grid(stored["hu"].shape[::-1], tuple(SPACING_MM[::-1]), tuple(stored["origin"]))
    masks = {organ: np.asarray(stored["labels"] == value) for value, organ in enumerate(ORGANS, 1)}
    return Volume(np.array(stored["hu"]), grid, name), masks


def diseased_part(name: str) -> np.ndarray:
    """Return the part of `labelled_scan` that must not be taught as healthy."""
    grid = labelled_scan(name)[0].grid
    part = np.zeros(grid.shape, bool)
    for corners in DISEASED_MM.get(name, ()):
        part[grid.box_around(np.add(corners, grid.origin_lps_mm))] = True
    return part


def _label(name: str) -> dict[str, np.ndarray]:
    volume, guides = scan_named(name), GUIDES[name]
    grid = straight_grid(volume.grid, SPACING_MM[::-1])
    raw = resample(volume.hu, volume.grid, grid, outside=AIR_HU)
    hu = ndimage.gaussian_filter(raw, (0, 1.2, 1.2))
    scan = Volume(raw.round().astype(np.int16), grid, name)
    liver = _redrawn(scan, _snapped(_lofted(guides["liver"], hu.shape), hu, 5) & (hu > -25)) & (hu > -25)
    liver = opening(closing(liver, 3, SPACING_MM), 3, SPACING_MM)
    heart = _snapped(_lofted(guides["heart"], hu.shape), hu, 3) & (hu > -300)
    aorta = _snapped(_depth(_tube(guides["aorta"]["path"], hu.shape)), hu, 2.5)
    masks = {
        "heart": _with_pericardium(opening(closing(heart, 6, SPACING_MM), 6, SPACING_MM), liver, hu),
        "liver": liver,
        "esophagus": _esophagus(scan, guides["esophagus"]["boxes"]),
        "aorta": opening(closing(aorta, 3, SPACING_MM), 4, SPACING_MM),
    }
    if name in CHEST_PATIENTS:
        masks["trachea"] = _trachea(volume, grid, hu)
    labels = np.zeros(hu.shape, np.uint8)
    for organ, mask in masks.items():
        labels[mask] = ORGANS.index(organ) + 1
    return {"hu": scan.hu, "labels": labels, "origin": np.array(grid.origin_lps_mm)}


def _prompted(scan: Volume, boxes: list[tuple[int, ...]]) -> np.ndarray:
    return ctlabel.predict("prompt", scan.image(), boxes=boxes, options={"structure": "organ"}).upright_labels > 0


def _esophagus(scan: Volume, boxes: list[list[float]]) -> np.ndarray:
    """A box holds the wall as it shows in a soft-tissue window. The outline is a pixel wider, to take in its blur."""
    slices = [round(box[0] / SPACING_MM[0]) for box in boxes]
    drawn = _prompted(scan, [(*box[1:3], k, *box[3:], k) for box, k in zip(boxes, slices, strict=True)])
    drawn[: min(slices) - 1] = drawn[max(slices) + 2 :] = False
    return dilate(drawn, 1, SPACING_MM)


def _redrawn(scan: Volume, guide: np.ndarray) -> np.ndarray:
    """Box the guide in every third slice, and let `prompt` decide within 3 mm of its surface."""
    boxes = [
        (piece.box[2].start, piece.box[1].start, k, piece.box[2].stop - 1, piece.box[1].stop - 1, k)
        for k in np.flatnonzero(guide.any(axis=(1, 2)))[1::3].tolist()
        for piece in separate(guide[k : k + 1])
        if piece.count > 300
    ]
    vote = np.clip(_depth(guide) / 3, -2, 2) + np.where(_prompted(scan, boxes), 1, -1)
    return ndimage.gaussian_filter(vote, 1.3 / SPACING_MM) > 0


def _with_pericardium(heart: np.ndarray, liver: np.ndarray, hu: np.ndarray) -> np.ndarray:
    """Take in the epicardial fat and the floor of the heart, as clinicians do, and round off the top."""
    heights = np.flatnonzero(heart.any(axis=(1, 2)))
    fat = dilate(heart, PERICARDIUM_MM, SPACING_MM) & (hu > -400) & (hu < 0)
    floor = dilate(heart, FLOOR_MM, SPACING_MM * (1, 2, 2)) & (hu > -200) & ~dilate(liver, 3, SPACING_MM)
    floor[heights[0] + 8 :] = False
    whole = heart | fat | floor
    whole[heights[-1] + (heights[-1] == len(heart) - 1) :] = False
    return opening(closing(whole, 8, SPACING_MM), 12, SPACING_MM)


def _depth(mask: np.ndarray) -> np.ndarray:
    """Signed distance in mm, positive inside, and right to 12 mm."""
    depth, box = np.full(mask.shape, -12, np.float32), bounding_box(mask, 12 / SPACING_MM)
    inside, outside = (ndimage.distance_transform_edt(part, SPACING_MM) for part in (mask[box], ~mask[box]))
    depth[box] = inside - outside
    return depth


def _lofted(guide: dict[str, Any], shape: tuple[int, ...]) -> np.ndarray:
    planes: dict[float, np.ndarray] = {}
    for z, *corners in guide["sections"]:
        cv2.fillPoly(planes.setdefault(z, np.zeros(shape[1:], np.uint8)), [np.reshape(corners, (-1, 2))], 1)
    depths = {}
    for z, plane in planes.items():
        rounded = ndimage.gaussian_filter(plane.astype(np.float32), 2.5) > 0.42
        depths[z] = ndimage.distance_transform_edt(rounded) - ndimage.distance_transform_edt(~rounded)
    heights, low, high = np.arange(shape[0]) * SPACING_MM[0], min(depths), max(depths)
    field = PchipInterpolator(sorted(depths), [depths[z] for z in sorted(depths)])(np.clip(heights, low, high))
    for end, beyond in ((low, (low - heights) / guide["ends"][0]), (high, (heights - high) / guide["ends"][1])):
        field -= (np.clip(beyond, 0, None) ** 1.6 * depths[end].max())[:, None, None]
    return _depth(field > 0)


def _tube(path: list[list[float]], shape: tuple[int, ...]) -> np.ndarray:
    rows, space = np.array(path, float), Space(Grid(shape[::-1], tuple(SPACING_MM[::-1])))
    along = np.r_[0, np.linalg.norm(np.diff(rows[:, :3], axis=0), axis=1).cumsum()]
    points, cover = CubicSpline(along, rows)(np.arange(0, along[-1] + 1, 2.0)), np.zeros(shape, np.float32)
    for point in points:
        space.draw_segment(cover, point[:3], point[:3], point[3])
    return cover > 0.5


def _snapped(depth: np.ndarray, hu: np.ndarray, reach_mm: float) -> np.ndarray:
    """Near the guide's surface, a voxel goes to the side whose local mean it is closer to."""
    box, mask = bounding_box(depth > -10), np.zeros(hu.shape, bool)
    depth, values = depth[box], np.clip(hu[box], -100, 300)

    def local_mean(where: np.ndarray) -> np.ndarray:
        total, weight = (ndimage.gaussian_filter(a, 5 / SPACING_MM) for a in (values * where, np.float32(where)))
        return total / (weight + 1e-6)

    inside, outside = local_mean(depth > 2), local_mean((depth < -1.5) & (depth > -7))
    evidence = np.clip((values - (inside + outside) / 2) * np.sign(inside - outside) / 15, -1, 1)
    evidence *= np.minimum(np.abs(inside - outside) / 40, 1)
    mask[box] = ndimage.gaussian_filter(np.clip(depth / reach_mm, -2, 2) + evidence, 1.3 / SPACING_MM) > 0
    return mask


def _trachea(volume: Volume, grid: Grid, hu: np.ndarray) -> np.ndarray:
    """The airway from the top down to the slice in which it is two large sections."""
    lungs = threshold(volume)
    airways = resample_labels(lungs.airways, lungs.grid, grid)
    lumen = largest_component(opening(dilate(airways, 1.5, SPACING_MM) & (hu < -600), 3.5, SPACING_MM))
    slices = np.flatnonzero(lumen.any(axis=(1, 2)))
    for k in slices[::-1][16:]:
        areas = cv2.connectedComponentsWithStats(lumen[k].view(np.uint8))[2][1:, 4]
        if np.count_nonzero(areas > 70) > 1:
            lumen[: k + 1] = False
            break
    return largest_component(lumen)
