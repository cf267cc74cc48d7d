"""Second readings: a labelled scan goes to another reader, who sees nothing of its label."""

import time
import zlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from ctlabel.catalog.structures import BOXES, GRADES, Structures
from ctlabel.errors import Refusal
from ctlabel.imaging.consensus import consensus
from ctlabel.imaging.volume import Volume
from ctlabel.store.index import Index
from ctlabel.store.labels import Labels, append, current_on, is_blind, is_current, reading_on, withdrawal
from ctlabel.store.revisions import Revision

Choice = Literal["first", "second", "consensus"]


@dataclass(frozen=True)
class TwoReadings:
    """`first` is the label as it stood when the second reading came in. Both are by structure."""

    first: dict[str, Revision]
    second: dict[str, Revision]
    is_settled: bool

    def pairs(self) -> dict[str, tuple[Revision, Revision]]:
        """Return the structures that both read throughout the scan."""
        both = {name: (self.first[name], label) for name, label in self.second.items() if name in self.first}
        return {name: pair for name, pair in both.items() if all(label.coverage == "whole" for label in pair)}


class Readings:
    def __init__(self, index: Index, labels: Labels) -> None:
        self._index, self._labels = index, labels

    def due(self, reader: str, client: str, share: float, structures: Collection[str] | None) -> list[str]:
        """List the studies that wait for a second reading, and whose label this reader cannot have seen."""
        rows = self._index.rows(
            "SELECT s.id, fingerprint, structure FROM studies s JOIN revisions r USING (fingerprint)"
            f" WHERE present AND problem IS NULL AND {is_current()} AND coverage = 'whole' AND fingerprint NOT IN"
            " (SELECT fingerprint FROM revisions WHERE author = ?1 OR standing = 'second_reading'"
            "  UNION SELECT fingerprint FROM verdicts WHERE reviewer = ?1"
            "  UNION SELECT fingerprint FROM bases WHERE origin = 'saved' AND mask NOTNULL AND instr(client, ?2) = 1)"
            " ORDER BY r.id",
            reader,
            client,
        )
        return list(
            dict.fromkeys(
                study
                for study, fingerprint, structure in rows
                if is_chosen(fingerprint, share) and (structures is None or structure in structures)
            )
        )

    def hand_out(self, fingerprint: str, reader: str) -> None:
        query = "INSERT OR REPLACE INTO second_readings (fingerprint, reader, time) VALUES (?, ?, ?)"
        self._index.change(query, fingerprint, reader, time.time())

    def is_blind(self, fingerprint: str | None, reader: str) -> bool:
        with self._index.connection() as connection:
            return is_blind(connection, fingerprint or "", reader)

    def blind_scans(self, reader: str) -> set[str]:
        return {
            r[0] for r in self._index.rows("SELECT fingerprint FROM second_readings WHERE reader = ? AND blind", reader)
        }

    def end_blindness(self, fingerprint: str, reader: str) -> None:
        self._index.change(
            "UPDATE second_readings SET blind = 0 WHERE fingerprint = ? AND reader = ?", fingerprint, reader
        )

    def read_twice(self) -> dict[str, bool]:
        """Return each scan that has a second reading, and whether a reviewer has decided on it."""
        query = (
            "SELECT s.fingerprint, MIN(settled) FROM second_readings s JOIN revisions r USING (fingerprint)"
            " WHERE r.author = s.reader AND r.standing = 'second_reading' GROUP BY s.fingerprint"
        )
        return {fingerprint: bool(settled) for fingerprint, settled in self._index.rows(query)}

    def of(self, fingerprint: str) -> TwoReadings | None:
        """Return a scan's two readings. If several people read it again, the one who began first counts."""
        with self._index.connection() as connection:
            began = connection.execute(
                "SELECT r.id, reader, settled FROM revisions r JOIN second_readings s ON s.fingerprint = r.fingerprint"
                " AND reader = author WHERE r.fingerprint = ? AND standing = 'second_reading' ORDER BY r.id",
                (fingerprint,),
            ).fetchone()
            if began is None:
                return None
            query = f"SELECT * FROM revisions r WHERE fingerprint = ?1 AND id < ?2 AND {is_current('?2')}"
            first = {row["structure"]: Revision(**row) for row in connection.execute(query, (fingerprint, began["id"]))}
            return TwoReadings(first, reading_on(connection, fingerprint, began["reader"]), bool(began["settled"]))

    def settle(self, volume: Volume, choice: Choice, reviewer: str, catalog: Structures) -> None:
        """Keep the label as it is, or make the second reading or the consensus of both the label. Both stay stored."""
        readings = self.of(volume.fingerprint)
        if readings is None:
            raise Refusal("This study has no second reading.")
        chosen = {"first": readings.first if readings.is_settled else {}, "second": readings.second}.get(choice)
        if chosen is None:
            chosen = {name: label for name, label in readings.second.items() if name not in (*readings.first, *GRADES)}
            for name, (first, second) in readings.pairs().items():
                if name not in (BOXES, *GRADES):
                    chosen[name] = self._between(first, second, volume, reviewer, catalog.is_lesion(name))
        with self._index.transaction() as connection:
            if chosen.keys() & GRADES:  # a liver has one grade
                for name, label in current_on(connection, volume.fingerprint).items():
                    if name in GRADES and name not in chosen:
                        append(connection, withdrawal(label, reviewer))
            for label in chosen.values():
                append(connection, replace(label, standing="label", base=f"revision {label.id}", opened=None))
            query = "UPDATE second_readings SET blind = 0, settled = 1 WHERE fingerprint = ?"
            connection.execute(query, (volume.fingerprint,))

    def _between(self, first: Revision, second: Revision, volume: Volume, reviewer: str, is_lesion: bool) -> Revision:
        one, other = self._labels.mask(first), self._labels.mask(second)
        if one == other:
            return first
        mask = consensus(one, other, volume.grid, is_lesion=is_lesion)
        file = self._labels.files.write(mask, volume.grid, volume.fingerprint)
        made = replace(first, mask=file, voxels=mask.count, changed=mask.differences(one), absence=None, conflict=None)
        return replace(made, source="edit", author=reviewer)


def is_chosen(fingerprint: str, share: float) -> bool:
    """Tell whether a scan is among the share that is read twice. Raising the share keeps those already chosen."""
    return zlib.crc32(fingerprint.encode()) < share * 2**32
