"""How well two readers agree, and how well the model agrees with them."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from statistics import fmean, median

from ctlabel.catalog.structures import GRADES
from ctlabel.errors import Damaged
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.mask import Mask
from ctlabel.metrics.overlap import dice, hd95_mm
from ctlabel.reports.team_page import AgreementRow
from ctlabel.store.bases import Base
from ctlabel.store.site import Site


@dataclass(frozen=True)
class Agreement:
    """Of the `lesions` that either marked, `matched` were marked by both. Both are 0 for an organ."""

    dice: float
    hd95_mm: float
    matched: int
    lesions: int

    def __str__(self) -> str:
        distance = [] if math.isnan(self.hd95_mm) else [f"surfaces within {self.hd95_mm:.1f} mm"]
        lesions = [f"{self.matched} of {self.lesions} lesions matched"] if self.lesions else []
        return ", ".join([f"Dice {self.dice:.2f}", *distance, *lesions])


def agreement_of(site: Site, one: Base, other: Base, structure: str, fingerprint: str) -> Agreement:
    """Compare two masks of a scan. The answer is kept, as it takes seconds for a large organ."""
    is_lesion = site.definitions.structures().is_lesion(structure)
    key = f"{fingerprint} {one.mask.digest} {other.mask.digest} {is_lesion}"
    if rows := site.index.rows("SELECT scores FROM agreements WHERE masks = ?", key):
        return Agreement(*json.loads(rows[0][0]))
    grid = Grid.from_json(
        json.loads(site.index.rows("SELECT grid FROM scans WHERE fingerprint = ?", fingerprint)[0][0])
    )
    found = compare(one.mask, other.mask, grid, is_lesion=is_lesion)
    site.index.change("INSERT OR REPLACE INTO agreements VALUES (?, ?)", key, json.dumps(astuple(found)))
    return found


def compare(one: Mask, other: Mask, grid: Grid, *, is_lesion: bool) -> Agreement:
    """For lesions, the surface distance is of the matched ones: an unmatched one would only tell where it lies."""
    either = one | other
    pieces = either.pieces() if is_lesion else []
    matched = [piece for piece in pieces if (one & piece).overlap(other)]
    distances = [
        hd95_mm((one & part).within(part.box), (other & part).within(part.box), grid.spacing_kji)
        for part in (matched if is_lesion else [either])
    ]
    overlap = dice(one.within(either.box), other.within(either.box))
    return Agreement(overlap, fmean(distances) if distances else math.nan, len(matched), len(pieces))


def agreement_rows(site: Site) -> list[AgreementRow]:
    """For each structure, compare the readers with each other, and each version's auto-labels with both readers.

    Each version stands beside the readers on its own studies, so that the two rows are about the same scans.
    """
    groups: dict[tuple[str, str], list[tuple[Agreement, list[Agreement]]]] = defaultdict(list)
    for fingerprint in site.readings.read_twice():
        readings = site.readings.of(fingerprint)
        for name, pair in readings.pairs().items() if readings else ():
            try:
                first, second = map(site.as_base, pair)
            except Damaged:
                continue
            if name in GRADES and not (first.mask or second.mask):
                continue
            model = site.openings.auto_label(fingerprint, name)
            against = [agreement_of(site, model, reading, name, fingerprint) for reading in (first, second) if model]
            readers = agreement_of(site, first, second, name, fingerprint)
            groups[name, model.name if model else ""].append((readers, against))
    rows = []
    for (name, model_name), scans in groups.items():
        rows.append(_row(name, "The two readers", len(scans), [readers for readers, _ in scans]))
        if model_name:
            rows.append(_row(name, f"{model_name} and each reader", len(scans), [a for _, own in scans for a in own]))
    return rows


def _row(structure: str, between: str, studies: int, found: Sequence[Agreement]) -> AgreementRow:
    distances = [one.hd95_mm for one in found if not math.isnan(one.hd95_mm)]
    counts = (sum(one.matched for one in found), sum(one.lesions for one in found))
    return AgreementRow(
        structure, between, studies, fmean(one.dice for one in found), median(distances) if distances else None, *counts
    )
