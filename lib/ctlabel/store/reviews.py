"""Reviewers' verdicts. One belongs to the voxels that were judged, so an edit ends it and nothing else does."""

import sqlite3
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from ctlabel.errors import Busy, Refusal
from ctlabel.store.index import Index
from ctlabel.store.labels import current_on
from ctlabel.store.revisions import Revision

Verdict = Literal["approved", "rejected"]
Labelled = Mapping[str, Mapping[str, Revision]]  # by study and structure
MAX_COMMENT_LENGTH = 2000


@dataclass(frozen=True)
class Review:
    verdict: Verdict
    reviewer: str
    comment: str
    time: float


class Verdicts:
    """The last verdict on each content, as read at one moment."""

    def __init__(self, rows: Iterable[sqlite3.Row]) -> None:
        self._last = {tuple(row[4:]): Review(*row[:4]) for row in rows}

    def on(self, label: Revision) -> Review | None:
        return self._last.get((label.fingerprint, label.structure, label.mask, label.coverage, label.slices))

    def word_for(self, label: Revision) -> str:
        """Return "approved", "rejected", or an empty text if nobody has judged the label."""
        return review.verdict if (review := self.on(label)) else ""

    def returned(self, labels: Collection[Revision]) -> list[Revision]:
        """Of one scan's current labels, return the rejected ones, unless it has been worked on since."""
        latest = max((label.time for label in labels if not self.on(label)), default=0)
        return [r for r in labels if (review := self.on(r)) and review.verdict == "rejected" and review.time > latest]


class Reviews:
    def __init__(self, index: Index) -> None:
        self._index = index

    def verdicts(self, fingerprint: str | None = None) -> Verdicts:
        """Read the verdicts on one scan, or on all."""
        query = (
            "SELECT verdict, reviewer, comment, time, fingerprint, structure, mask, coverage, slices FROM verdicts"
            f" WHERE {'fingerprint = ?' if fingerprint else '? IS NULL'} ORDER BY id"
        )
        return Verdicts(self._index.rows(query, fingerprint))

    def judge(
        self, fingerprint: str, revisions: Collection[int], verdict: Verdict, reviewer: str, comment: str = ""
    ) -> None:
        """Record a verdict on the revisions that the reviewer saw, which must still be current."""
        if len(comment) > MAX_COMMENT_LENGTH:
            raise Refusal(f"A comment has at most {MAX_COMMENT_LENGTH} characters.")
        if not revisions:
            raise Refusal("There is no label to review.")
        with self._index.transaction() as connection:
            if set(revisions) - {label.id for label in current_on(connection, fingerprint).values()}:
                raise Busy(
                    "The label has changed since you loaded it. Open the study again, and review what it is now."
                )
            rows = [(revision, verdict, reviewer, comment, time.time()) for revision in revisions]
            connection.executemany("INSERT INTO reviews VALUES (NULL, ?, ?, ?, ?, ?)", rows)

    def usable(self, labelled: Labelled, *, approved: bool = False) -> dict[str, dict[str, Revision]]:
        """Leave out the rejected labels, and with `approved` also those that nobody has judged."""
        verdicts, allowed = self.verdicts(), ("approved",) if approved else ("approved", "")
        kept = {
            study: {name: label for name, label in labels.items() if verdicts.word_for(label) in allowed}
            for study, labels in labelled.items()
        }
        return {study: labels for study, labels in kept.items() if labels}

    def returned_to(self, author: str) -> dict[str, Review]:
        """Return the studies that wait for this author to correct them, the earliest returned first."""
        query = (
            "SELECT DISTINCT s.id, s.fingerprint FROM verdicts v JOIN studies s USING (fingerprint)"
            " JOIN revisions r ON r.id = v.revision WHERE verdict = 'rejected' AND r.author = ? AND present"
            " ORDER BY v.id"
        )
        waiting = {}
        with self._index.connection() as connection:
            for study, fingerprint in connection.execute(query, (author,)).fetchall():
                verdicts = self.verdicts(fingerprint)
                for label in verdicts.returned(current_on(connection, fingerprint).values()):
                    if label.author == author and (review := verdicts.on(label)):
                        waiting[study] = review
        return waiting
