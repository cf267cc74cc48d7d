"""Carrying labels over to a series that has gained slices since it was labelled."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from ctlabel.imaging.grid import Grid
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.slice_stack import SliceStack
from ctlabel.imaging.volume import Volume, fingerprint_of
from ctlabel.store.index import Index
from ctlabel.store.labels import Labels, append, current_on
from ctlabel.store.sources import Study

POSITION_TOLERANCE_VOXELS = 0.25


def carry_labels(index: Index, labels: Labels, study: Study, volume: Volume, is_same_file: bool) -> None:
    """Copy to `volume` the labels of any scan that is some of its slices, and that no other study holds.

    They then cover those slices only, so the study is offered to annotators again and supplies no false negatives.
    A file whose values are only read better than before keeps its labels whole.
    """
    if is_same_file and study.fingerprint and Grid.from_json(json.loads(study.grid or "")).matches(volume.grid):
        _carry(index, labels, study.fingerprint, study.id, volume, 0, np.arange(len(volume.hu)))
        return
    rows = index.rows(
        "SELECT fingerprint, grid FROM scans c WHERE continued_as IS NULL AND fingerprint != ?"
        " AND NOT EXISTS (SELECT 1 FROM studies WHERE fingerprint = c.fingerprint AND present AND id != ?)"
        " AND EXISTS (SELECT 1 FROM revisions WHERE fingerprint = c.fingerprint)",
        volume.fingerprint,
        study.id,
    )
    for fingerprint, grid in rows:
        places = _places_of_slices(json.loads(grid), volume)
        if places and fingerprint_of(volume.hu.take(places[1], places[0])) == fingerprint:
            _carry(index, labels, fingerprint, study.id, volume, *places)


def heights_of(volume: Volume) -> list[float] | None:
    """Return where the slices of an uneven scan truly lie, in upright order; None for an even scan."""
    stack = volume.stored_grid
    if not isinstance(stack, SliceStack):
        return None
    return sorted((np.array(stack.slice_origins_lps_mm) @ volume.grid.axes[:, 2 - stack.upright_axis(2)]).tolist())


def _places_of_slices(stored: dict[str, Any], volume: Volume) -> tuple[int, np.ndarray] | None:
    """Return the array axis along which `volume` has more slices than a stored grid, and where those lie on it."""
    part, whole = Grid.from_json(stored), volume.grid
    longer = [axis for axis in range(3) if part.shape[axis] != whole.shape[axis]]
    if len(longer) != 1:
        return None
    axis = longer[0]
    own, others = (
        np.array(
            heights
            or np.array(grid.origin_lps_mm) @ whole.axes[:, 2 - axis]
            + np.arange(grid.shape[axis]) * grid.spacing_kji[axis]
        )
        for heights, grid in ((stored.get("heights_mm"), part), (heights_of(volume), whole))
    )
    places = np.abs(own[:, None] - others).argmin(axis=1)
    on_slices = np.abs(own - others[places]).max() <= POSITION_TOLERANCE_VOXELS * whole.spacing_kji[axis]
    return (axis, places) if on_slices else None


def _carry(
    index: Index, labels: Labels, fingerprint: str, study: str, volume: Volume, axis: int, places: np.ndarray
) -> None:
    with index.transaction() as connection:
        query = "UPDATE scans SET continued_as = ? WHERE fingerprint = ? AND continued_as IS NULL"
        if not connection.execute(query, (volume.fingerprint, fingerprint)).rowcount:
            return  # another process has done it
        there = current_on(connection, volume.fingerprint)
        for name, old in current_on(connection, fingerprint).items():
            if (mask := labels.intact_mask(old)) is None:
                continue
            # No axial slice of a coronal or sagittal series was whole.
            covered = [] if axis else places[json.loads(old.slices)].tolist() if old.slices else places.tolist()
            carried = replace(
                old,
                fingerprint=volume.fingerprint,
                study=study,
                mask=labels.files.write(_moved(mask, axis, places), volume.grid, volume.fingerprint),
                base=f"revision {old.id}",
                standing="set_aside" if name in there else "label",
                conflict=there[name].id if name in there else None,
            )
            if old.coverage != "lesions" and len(places) < volume.hu.shape[axis]:
                carried = replace(carried, coverage="slices", slices=json.dumps(covered))
            append(connection, carried)


def _moved(mask: Mask, axis: int, places: np.ndarray) -> Mask:
    if not mask:
        return EMPTY
    own = places[mask.box[axis]]
    box = tuple(slice(own[0], own[-1] + 1) if n == axis else part for n, part in enumerate(mask.box))
    voxels = EMPTY.within(box)
    np.moveaxis(voxels, axis, 0)[own - own[0]] = np.moveaxis(mask.voxels, axis, 0)
    return Mask.of(voxels, box)
