"""Drawing the slices between and beyond a few key slices.

Each slice gets a box, from the keys' boxes and the present segment's, and the mean of their outlines stretched to that
box. The outline then moves towards the CT values that the keys hold, the further the more distant the keys are.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from ctlabel.imaging.morphology import connected_to
from ctlabel.pipelines.prompt.appearance import along_edges, evidence_of
from ctlabel.pipelines.prompt.shapes import Edges, edges_of, signed_distance, stretched

REACH_MM, REACH_RADII, FADING = 30.0, 0.4, 1.5
# Past its last key a structure goes on until its values end, or else for as far as a ball would.
CAP_RADII, MAX_CAP_RADII, END_OF_VALUES = 1.0, 1.3, 0.3
# How far an outline may move towards the keys' values: for each mm from a key, and at most.
FREEDOM, MAX_FREEDOM_RADII = 0.8, 0.4
SMOOTHING_RADII, EDGE_RADII, MAX_SMOOTHING_MM = 0.06, 0.13, 2.0
# For how far the keys alone are a better guide than a wrong segment. It is less in a wide organ, which bulges.
GUIDE_MM, GUIDE_RADIUS_MM, GUIDE_POWER = 40.0, 10.0, 0.4
MAX_TAIL_SHARE = 0.15
_OUTWARDS = np.array([[-0.5], [0.5]])


def reach_mm(radius_mm: float) -> float:
    """Return how far from its slice a key changes the present segment."""
    return REACH_MM + REACH_RADII * radius_mm


@dataclass(frozen=True)
class _Shape:
    inside: np.ndarray
    field: np.ndarray
    edges: Edges

    @classmethod
    def of(cls, inside: np.ndarray) -> Self:
        return cls(inside, signed_distance(inside), edges_of(inside))

    def stretched_to(self, edges: Edges) -> np.ndarray:
        return stretched(self.field, self.edges, edges)


class Interpolation:
    """Arrays are [slice, row, column]. `old` is the present segment; the new one ends at the heights `ends`."""

    def __init__(
        self,
        hu: np.ndarray,
        spacing: np.ndarray,
        outlines: dict[int, np.ndarray],
        old: np.ndarray,
        ends: tuple[float, float] | None,
    ) -> None:
        self._spacing, self._pixel_mm, self._old, self._ends = spacing, spacing[1:].mean(), old, ends
        self._hu = hu
        self._heights, self._slices, self._has_old = np.array(sorted(outlines)), np.arange(len(hu)), old.any((1, 2))
        self._keys = [_Shape.of(outlines[at]) for at in self._heights]
        self._radii_mm = np.array([self._radius_mm(key.inside) for key in self._keys])
        self._seeds, around = np.zeros_like(old), np.zeros_like(old)
        agreement, corrections = [], []
        for at, key, radius_mm in zip(self._heights, self._keys, self._radii_mm, strict=True):
            self._seeds[at], around[at] = key.inside, ~key.inside & (key.field * self._pixel_mm > -radius_mm / 2 - 3)
            agreement.append(2 * np.sum(old[at] & key.inside) / (old[at].sum() + key.inside.sum()))
            corrections.append(key.edges - (edges_of(old[at]) if self._has_old[at] else key.edges))
        self._agreement, self._corrections = np.array(agreement), np.array(corrections)
        self._evidence = evidence_of(ndimage.gaussian_filter(hu, 1 / spacing), self._seeds, around)
        # Between two keys each counts by its nearness, and the others not at all.
        self._shares = np.array([np.interp(self._slices, self._heights, one) for one in np.eye(len(outlines))]).T
        distances_mm = np.abs(self._slices[:, None] - self._heights) * spacing[0]
        pulls = np.clip(1 - distances_mm / [reach_mm(radius) for radius in self._radii_mm], 0, 1) ** FADING
        self._distance_mm, self._pull = distances_mm.min(axis=1), (pulls * (self._shares > 0)).sum(axis=1).clip(0, 1)

    def field(self) -> np.ndarray:
        """Return a field that is positive inside the new segment."""
        edges, is_reached = self._edges_from_keys()
        is_kept = self._has_old & (self._pull == 0)
        limit = float(0.25 * self._radii_mm.max() / self._pixel_mm + 1)
        field = np.where(self._old, np.float32(limit), np.float32(-limit))
        for z in np.flatnonzero((is_reached | self._has_old) & ~is_kept):
            drawn, keys_weight = self._corrected(z, edges[z]) if self._has_old[z] else (self._from_keys(z, edges[z]), 1)
            freedom_mm = min(FREEDOM * self._distance_mm[z], MAX_FREEDOM_RADII * (self._shares[z] @ self._radii_mm))
            field[z] = (drawn + keys_weight * freedom_mm / self._pixel_mm * self._evidence[z]).clip(-limit, limit)
        smoothing_mm = min(SMOOTHING_RADII * self._radii_mm.max(), MAX_SMOOTHING_MM)
        smooth = ndimage.gaussian_filter(field, smoothing_mm / self._spacing)
        field[~is_kept] = along_edges(
            smooth, self._hu, min(EDGE_RADII * self._radii_mm.mean(), MAX_SMOOTHING_MM) / self._spacing
        )[~is_kept]
        field[(field > 0) & ~connected_to(field > 0, self._seeds | self._old)] = -0.5
        return field

    def _from_keys(self, z: int, edges: Edges) -> np.ndarray:
        pairs = zip(self._shares[z], self._keys, strict=True)
        return np.sum([share * key.stretched_to(edges) for share, key in pairs if share], axis=0)

    def _corrected(self, z: int, from_keys: Edges) -> tuple[np.ndarray, float]:
        """Return the field of a slice that the segment is in already, and how much of its shape is the keys'."""
        old, shares, pull = _Shape.of(self._old[z]), self._shares[z], self._pull[z]
        guide_mm = GUIDE_MM * min(GUIDE_RADIUS_MM / self._radius_mm(old.inside), 1) ** GUIDE_POWER
        guidance = np.exp(-((self._distance_mm[z] / guide_mm) ** 2))
        # The more wrong the segment was in the key slices, the less its place counts in this one.
        distrust = np.sqrt(pull) * guidance * min(2 * (1 - shares @ self._agreement), 1)
        edges = old.edges + pull * np.tensordot(shares, self._corrections, 1)
        if self._heights[0] <= z <= self._heights[-1]:
            edges += distrust * (from_keys - edges)
        else:
            side, distrust = 0 if z < self._heights[0] else -1, distrust / 2
            edges = self._past_the_keys(side, old, edges, from_keys, distrust)
        weight = float(max(distrust, pull**2 * guidance))
        return weight * self._from_keys(z, edges) + (1 - weight) * old.stretched_to(edges), weight

    def _past_the_keys(self, side: int, old: _Shape, edges: Edges, cap: Edges, distrust: float) -> Edges:
        at, key = self._heights[side], self._keys[side]
        if not self._has_old[at]:  # the key extends the segment, which is no reason to narrow it
            return edges + distrust * (np.array([np.minimum(cap, old.edges)[0], np.maximum(cap, old.edges)[1]]) - edges)
        tail = self._old[at + 1 :] if side else self._old[:at]
        is_short = not self._has_old[side] and tail.sum() < MAX_TAIL_SHARE * self._old.sum()
        if is_short and key.inside.sum() < self._old[at].sum():  # a short end shrinks with its key, all the way
            was = edges_of(self._old[at])
            scale = (np.ptp(key.edges, axis=0) + 1) / (np.ptp(was, axis=0) + 1)
            centre = key.edges.mean(axis=0) + (old.edges.mean(axis=0) - was.mean(axis=0)) * scale
            return centre + (old.edges - old.edges.mean(axis=0)) * scale.clip(0, 1)
        return edges + distrust * (key.edges - edges)

    def _edges_from_keys(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each slice's box as the keys alone have it, and whether they reach that slice."""
        from scipy.interpolate import PchipInterpolator

        heights, slices, known = self._heights, self._slices, np.array([key.edges for key in self._keys])
        between = slices.clip(heights[0], heights[-1])
        edges = PchipInterpolator(heights, known)(between) if len(known) > 1 else known.repeat(len(slices), axis=0)
        is_reached = between == slices
        for side, direction in ((0, -1), (-1, 1)):
            beyond, length = direction * (slices - heights[side]), self._cap_length(side, direction)
            in_cap, centre = (beyond > 0) & (beyond < length), known[side].mean(axis=0)
            scale = np.sqrt(1 - (beyond[in_cap] / length) ** 2)[:, None, None]
            edges[in_cap] = centre + scale * (known[side] + _OUTWARDS - centre) - _OUTWARDS
            is_reached |= in_cap
        return edges, is_reached

    def _cap_length(self, side: int, direction: int) -> float:
        """Return for how many slices the structure goes on past its first or last key."""
        at, key, radius = self._heights[side], self._keys[side], self._radii_mm[side] / self._spacing[0]
        if self._ends:
            return max(direction * (self._ends[side] - at), 0.5)
        core = key.field >= 0.3 * key.field.max()
        profile = self._evidence[at::direction][: int(MAX_CAP_RADII * radius) + 2, core].mean(axis=1)
        ended = np.flatnonzero(profile < profile[0] - END_OF_VALUES * (1 + profile[0]))
        length = ended[0] + 0.5 if len(ended) else max(CAP_RADII * radius, 0.5)
        if self._agreement[side] > 0.5:  # a segment that was nearly right here is believed about its end
            length = min(length, np.max(direction * (self._slices[self._has_old] - at)) + 1)
        return float(length)

    def _radius_mm(self, inside: np.ndarray) -> float:
        return float(np.sqrt(inside.sum() / np.pi) * self._pixel_mm)
