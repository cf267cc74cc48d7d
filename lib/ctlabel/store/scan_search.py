"""Finding known scans among the studies that have not been read yet, so that labels follow a renamed or copied file."""

import contextlib
import json
import time
from typing import Protocol

from ctlabel.errors import Refusal, Unavailable
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.volume import Volume
from ctlabel.store.index import Index
from ctlabel.store.labels import is_current
from ctlabel.store.sources import Study


class Reader(Protocol):
    def upright_grid(self, study: Study) -> Grid | None: ...

    def volume(self, study_id: str, *, keep: bool = True) -> Volume: ...


def unconfirmed_labelled_scans(index: Index) -> set[str]:
    """Return the fingerprints with a current label that no study is known to hold as its files are now."""
    rows = index.rows(
        "SELECT DISTINCT fingerprint FROM revisions r WHERE NOT EXISTS"
        " (SELECT 1 FROM studies WHERE fingerprint = r.fingerprint AND present AND grid IS NOT NULL)"
        " AND NOT EXISTS (SELECT 1 FROM scans WHERE fingerprint = r.fingerprint AND continued_as IS NOT NULL)"
        f" AND {is_current()}"
    )
    return {row[0] for row in rows}


def find_scans(reader: Reader, index: Index, fingerprints: set[str], seconds: float) -> None:
    """Read the likeliest studies, which records their fingerprints, until all are found or the time is up.

    The studies that last held one come first, then files of the same size, then any whose header gives the same shape.
    """
    if not fingerprints:
        return
    deadline, wanted = time.monotonic() + seconds, set(fingerprints)
    query = "SELECT grid, stamp FROM scans WHERE fingerprint IN (SELECT value FROM json_each(?))"
    known = index.rows(query, json.dumps(sorted(wanted)))
    shapes = {Grid.from_json(json.loads(grid)).shape for grid, _ in known}
    stamps, sizes = {stamp for _, stamp in known}, {_size_in(stamp) for _, stamp in known}
    unread = index.rows(
        "SELECT * FROM studies WHERE present AND problem IS NULL AND (grid IS NULL OR fingerprint IS NULL)"
    )
    candidates = sorted(
        (Study(**row) for row in unread),
        key=lambda study: (study.fingerprint is None, study.stamp not in stamps, _size_in(study.stamp) not in sizes),
    )
    for study in candidates:
        if time.monotonic() > deadline or not (wanted or study.fingerprint):
            return
        try:
            if study.fingerprint or _may_hold(reader, study, shapes if len(known) == len(fingerprints) else None):
                wanted.discard(reader.volume(study.id, keep=False).fingerprint)
        except Unavailable:
            raise
        except Refusal:
            continue


def _may_hold(reader: Reader, study: Study, shapes: set[tuple[int, ...]] | None) -> bool:
    """`shapes` is None if one of them is unknown. A series of a PACS is never downloaded for this."""
    with contextlib.suppress(Refusal):
        grid = reader.upright_grid(study)
        return grid is not None and (shapes is None or grid.shape in shapes)
    return True  # reading it records its problem, so that it is not tried again


def _size_in(stamp: str) -> str:
    return stamp.rpartition("-")[0]
