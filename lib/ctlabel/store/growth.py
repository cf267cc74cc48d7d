"""Carrying labels over to a series that has gained slices since it was labelled."""

import json
from dataclasses import replace

import numpy as np

from ctlabel.imaging.grid import Grid
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.volume import Volume, fingerprint_of
from ctlabel.store.index import Index
from ctlabel.store.labels import Labels, append, current_on
from ctlabel.store.sources import Study

POSITION_TOLERANCE_VOXELS = 0.25


def carry_labels(index: Index, labels: Labels, study: Study, volume: Volume) -> None:
    """Copy to `volume` the labels of any scan that is some of its slices, and that no other study holds.

    They then cover those slices only, so the study is offered to annotators again and supplies no false negatives.
    """
    rows = index.rows(
        "SELECT fingerprint, grid FROM scans c WHERE continued_as IS NULL AND fingerprint != ?"
        " AND NOT EXISTS (SELECT 1 FROM studies WHERE fingerprint = c.fingerprint AND present AND id != ?)"
        " AND EXISTS (SELECT 1 FROM revisions WHERE fingerprint = c.fingerprint)",
        volume.fingerprint,
        study.id,
    )
    for fingerprint, grid in rows:
        places = _places_of_slices(Grid.from_json(json.loads(grid)), volume.grid)
        if places and fingerprint_of(volume.hu.take(places[1], places[0])) == fingerprint:
            _carry(index, labels, fingerprint, study.id, volume, *places)


def _places_of_slices(part: Grid, whole: Grid) -> tuple[int, np.ndarray] | None:
    """Return the array axis along which `whole` has more slices than `part`, and where those of `part` lie on it."""
    longer = [axis for axis in range(3) if part.shape[axis] != whole.shape[axis]]
    if len(longer) != 1:
        return None
    axis, centres = longer[0], np.zeros((part.shape[longer[0]], 3))
    centres[:, 2 - axis] = np.arange(len(centres))
    places = whole.to_index(part.to_lps(centres))[:, 2 - axis]
    on_slices = np.abs(places - places.round()).max() <= POSITION_TOLERANCE_VOXELS
    inside = places.min() > -0.5 and places.max() < whole.shape[axis] - 0.5
    return (axis, places.round().astype(int)) if on_slices and inside else None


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
            if old.coverage != "lesions":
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
