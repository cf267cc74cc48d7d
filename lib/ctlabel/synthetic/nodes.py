"""Inserting synthetic lymph nodes into a real mediastinum. Arrays are [z, y, x] at 1 mm."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ctlabel.imaging.grid import Box, bounding_box, grown
from ctlabel.imaging.morphology import dilate, largest_component, opening
from ctlabel.synthetic.shapes import smooth_noise

# Quantiles of the short axes of the 388 nodes in TCIA's "CT Lymph Nodes", with the ends held to 9 and 32 mm.
SHORT_AXES_MM = (9.0, 11.0, 11.6, 12.3, 13.4, 14.3, 15.4, 16.3, 18.4, 22.7, 32.0)
NODES, VESSELS, FAT_PADS = 11, 2, 3
MATTED_SHARE = 0.25  # of the nodes; they merge with two more
_HEART, _AORTA, _TRACHEA = 1, 2, 3
_PUSH_REACH = 2.2  # in radii of the node


def short_axis_mm(rng: np.random.Generator) -> float:
    return float(np.interp(rng.random(), np.linspace(0, 1, len(SHORT_AXES_MM)), SHORT_AXES_MM))


def near_airway(organs: np.ndarray, spacing_mm: float) -> np.ndarray:
    """Return the place of most real nodes: beside the trachea, and under and around its fork."""
    trachea = organs == _TRACHEA
    lowered, drop = trachea.copy(), round(22 / spacing_mm)
    lowered[:-drop] |= trachea[drop:]
    return dilate(lowered, 20, spacing_mm)


@dataclass
class Mediastinum:
    """The arrays are changed in place. `organs` has the values of the `mediastinum` model."""

    hu: np.ndarray
    region: np.ndarray
    lungs: np.ndarray
    organs: np.ndarray

    def populate(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the new nodes, and of decoys laid in by the same means: vessels, and lumps of mere fat."""
        nodes, decoys = np.zeros((2, *self.hu.shape), bool)
        sites, blood = self._sites(), self.hu[self.organs == _AORTA]
        blood_hu = float(np.median(blood)) if blood.size else 45
        noise_hu = float(np.median(np.abs(np.diff(blood, 2)))) if blood.size > 9 else 12
        for kind, count in (("node", NODES), ("vessel", VESSELS), ("fat", FAT_PADS)):
            placed = 0
            for site in rng.choice(sites, 8 * count) if len(sites) else ():
                if placed < count and (shape := self._fitted(kind, site, nodes, rng)):
                    box, mask = shape
                    enhanced = rng.uniform(0, 1) * min(max(blood_hu - 45, 0), 200)
                    value = {
                        "node": rng.uniform(5, 55) + 0.33 * enhanced,
                        "vessel": 40 + enhanced,
                        "fat": rng.uniform(-115, -55),
                    }
                    self._lay_in(box, mask, value[kind], noise_hu, rng)
                    (nodes if kind == "node" else decoys)[box] |= mask
                    self.region[box] |= mask
                    placed += 1
        return nodes, decoys

    def _sites(self) -> np.ndarray:
        """Mostly fat, near the trachea, the aorta or the oesophagus, and seldom low beside the heart."""
        near = dilate(self.organs[::2, ::2, ::2] > _HEART, 24, 2.0)
        sites = 2 * np.argwhere(near & self.region[::2, ::2, ::2] & (np.abs(self.hu[::2, ::2, ::2] + 45) < 80))
        heart = np.flatnonzero((self.organs == _HEART).any(axis=(1, 2)))
        low = sites[:, 0] < (heart[-1] - 20 if heart.size else 0)
        others = np.concatenate([sites[~low], sites[low][::4]])
        central = sites[near_airway(self.organs[::2, ::2, ::2], 2.0)[tuple(sites.T // 2)]]
        return np.concatenate([others, np.resize(central, (2 * len(others) if len(central) else 0, 3))])

    def _fitted(
        self, kind: str, site: np.ndarray, taken: np.ndarray, rng: np.random.Generator
    ) -> tuple[Box, np.ndarray] | None:
        """The shape takes the place of fat and lung, and moulds itself to organs, vessels and bone."""
        radius = rng.uniform(3, 7) if kind == "vessel" else short_axis_mm(rng) / 2
        radii = radius * np.array([30 if kind == "vessel" else rng.uniform(1, 1.9), 1, rng.uniform(1, 1.5)])
        box = grown(tuple(slice(c, c + 1) for c in site), min(_PUSH_REACH * radii.max(), 48), self.hu.shape)
        turn = Rotation.from_rotvec(rng.normal(0, (2, 0.45, 0.45))).as_matrix() / radii
        z, y, x = ((axis - c).astype(np.float32) for axis, c in zip(np.ogrid[box], site, strict=True))
        reach = np.sqrt(sum((a * z + b * y + c * x) ** 2 for a, b, c in turn.T.astype(np.float32)))
        whole = reach < 1 + rng.uniform(0.02, 0.16) * smooth_noise(reach.shape, radius * rng.uniform(0.9, 1.6), rng)
        for _ in range(2 * (kind == "node" and rng.random() < MATTED_SHARE)):
            at = rng.normal(0, (1.2 * radius, 0.6 * radius, 0.6 * radius))
            whole |= (z - at[0]) ** 2 / 1.5 + (y - at[1]) ** 2 + (x - at[2]) ** 2 < (rng.uniform(0.6, 1) * radius) ** 2
        if not whole.any() or (kind != "vessel" and (taken[box] & dilate(whole, 4, 1.0)).any()):
            return None
        if kind != "vessel" and rng.random() < 0.55:
            soft = self.region[box] & (np.abs(self.hu[box] + 40) < 115)
            if taken[box][reach < 0.8 * _PUSH_REACH].any() or np.mean(soft[reach < 0.5]) < 0.6:
                return None
            self._push_aside(box, (z, y, x), reach, rng.uniform(0.7, 1.0))
            self.organs[box][whole], self.lungs[box][whole] = 0, False
            return box, largest_component(whole)
        hu, lungs = self.hu[box], self.lungs[box]
        room = (self.region[box] & (hu > -400) & (hu < 110)) | (
            dilate(lungs, 2, 1.0) & (self.organs[box] == 0) & (hu < 110)
        )
        if kind == "vessel":
            course = whole & room & ~dilate(taken[box], 3, 1.0)
            return (box, course) if course.any() else None
        mask = largest_component(opening(whole & room, 0.6 * radius, 1.0))
        fits = mask.sum() > 0.62 * whole.sum() and lungs[mask].mean() < 0.45 and np.mean(hu[mask] > 10) < 0.45
        return (box, mask) if fits else None

    def _push_aside(self, box: Box, offsets: tuple[np.ndarray, ...], reach: np.ndarray, share: float) -> None:
        """Tissue moves outward to make room for `share` of the shape's volume."""
        inward = (1 - np.cbrt(np.maximum(1 - share / np.maximum(reach, 0.1) ** 3, 0))) * np.clip(
            _PUSH_REACH - reach, 0, 1
        )
        moved = inward > 0
        sources = np.argwhere(moved).T - [(offset * inward)[moved] for offset in offsets]
        for array, order in ((self.hu, 1), (self.region, 0), (self.lungs, 0), (self.organs, 0)):
            array[box][moved] = ndimage.map_coordinates(array[box], sources, order=order, mode="nearest")

    def _lay_in(self, box: Box, mask: np.ndarray, value_hu: float, noise_hu: float, rng: np.random.Generator) -> None:
        around = bounding_box(mask, 7) or box
        hu, region, mask = self.hu[box][around], self.region[box][around], mask[around]
        blur = np.array([1.2, 0.65, 0.65]) * rng.uniform(0.75, 1.3)
        grain = ndimage.gaussian_filter(rng.standard_normal(mask.shape, np.float32), (1.0, 0.6, 0.6))
        grain *= noise_hu * rng.uniform(0.45, 1.2) / grain.std()
        if rng.random() < 0.3:  # the fat plane that a growing node pushes before it
            rim = dilate(mask, rng.uniform(1, 2.5), 1.0) & region & (hu > -100) & (hu < 110)
            hu += ndimage.gaussian_filter(np.float32(rim), blur) * (rng.uniform(-90, -30) + grain - hu)
        texture = rng.uniform(0, 3.6) ** 2 * smooth_noise(mask.shape, rng.uniform(3, 8), rng)
        hu += ndimage.gaussian_filter(np.float32(mask), blur) * (value_hu + texture + grain - hu)
