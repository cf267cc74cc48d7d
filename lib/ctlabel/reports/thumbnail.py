"""A small axial picture of a label."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from ctlabel.catalog.colours import colours_of
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.volume import Volume
from ctlabel.reports.preview import window_for

WIDTH = 320


def thumbnail(volume: Volume, masks: Mapping[str, Mask], structures: Sequence[str]) -> bytes:
    """A JPEG of the slice in which the masks are largest, or of the middle one. `structures` chooses the window."""
    areas = np.zeros(len(volume.hu))
    for mask in masks.values():
        areas[mask.box[0]] += mask.voxels.sum(axis=(1, 2))
    k, (low, high) = int(areas.argmax()) if areas.any() else len(areas) // 2, window_for(structures)
    height_mm, width_mm = volume.hu.shape[1:] * volume.grid.spacing_kji[1:]
    size = (WIDTH, int(np.clip(WIDTH * height_mm / width_mm, 1, 2 * WIDTH)))
    grey = cv2.resize(np.clip((volume.hu[k].astype(np.float32) - low) / (high - low), 0, 1) * 255, size)
    picture = cv2.cvtColor(grey.astype(np.uint8), cv2.COLOR_GRAY2BGR)
    colours = colours_of(masks)
    for name, mask in masks.items():
        plane = mask.within((slice(k, k + 1), *(slice(0, n) for n in volume.hu.shape[1:])))[0]
        shown = (cv2.resize(plane.astype(np.float32), size) > 0.4).astype(np.uint8)
        outlines, _ = cv2.findContours(shown, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        cv2.drawContours(picture, outlines, -1, colours[name][::-1], 1, cv2.LINE_AA)
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 88])[1].tobytes()
