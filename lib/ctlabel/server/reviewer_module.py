"""What Slicer's Reviewer module means by its calls. It names no client, and saves its edits as `version_N`."""

import re
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from ctlabel.errors import Busy, NotFound, Refusal
from ctlabel.imaging.mask import visible_parts
from ctlabel.server.clients import Client
from ctlabel.server.datastore import FINAL, SiteDatastore, checked_label_info
from ctlabel.store.entries import Entry
from ctlabel.store.reviews import Verdict
from ctlabel.store.revisions import Revision

_VERDICTS: dict[str, Verdict] = {"approved": "approved", "flagged": "rejected"}
_LEVELS = ("easy", "medium", "hard")
Shown = dict[str, Revision]


def is_version(tag: str) -> bool:
    return bool(re.fullmatch(r"version_\d{1,6}", tag))


def reviewer_named_in(params: dict[str, Any]) -> str:
    return str(_meta(params).get("approvedBy") or "")


class ReviewerModule:
    """It remembers which revisions each `owner` fetched under each tag, since a verdict or an edit is about those."""

    def __init__(self, store: SiteDatastore) -> None:
        self._store, self._site, self._lock = store, store.site, threading.Lock()
        self._shown: LRUCache[tuple[str, str], dict[str, Shown]] = LRUCache(10_000)
        self._replaced: LRUCache[tuple[str, str, str], Shown] = LRUCache(10_000)

    def note_fetched(self, owner: str, study: str, tag: str, labels: Shown) -> None:
        with self._lock:
            others = {name: shown for name, shown in self._shown.get((owner, study), {}).items() if name != tag}
            self._shown[owner, study] = others | {tag: labels}

    def save_version(
        self, owner: str, study: str, tag: str, file: Path, params: dict[str, Any], client: Client, name: str
    ) -> tuple[str, list[Entry]]:
        """Store an edit as a submit by someone who had loaded the label, with the verdict that comes with it."""
        site, client = self._site, replace(client, key=f"{client.key} reviewing")
        volume, before = site.studies.volume(study), site.saved_revisions(study)
        fetched = next(reversed(self._fetched(owner, study).values()), None) or self._listed(params, volume.fingerprint)
        bases = {structure: site.as_base(label) for structure, label in fetched.items()}
        visible = visible_parts({structure: base.mask for structure, base in bases.items()})
        site.openings.open(client.key, study, volume)
        try:
            site.openings.add_bases(
                client.key, study, volume, {s: replace(b, flattened=visible[s]) for s, b in bases.items()}
            )
            study, entries = self._store.submit(study, file, FINAL, {**params, "client": client}, name)
        finally:
            site.leases.release(client.key, study)
        if not all(entry.is_as_seen for entry in entries):
            raise Busy(" ".join(["The label changed after you loaded it.", *map(str, entries)]))
        self.note_fetched(owner, study, tag, site.saved_revisions(study))
        self._replaced.setdefault((owner, study, tag), before)
        # The module sends the old verdict along with an edit. A flag is what the edit answers, so it does not carry.
        if _meta(params).get("status") == "approved":
            self.update(owner, study, tag, params, client)
        return study, entries

    def update(self, owner: str, study: str, tag: str, params: dict[str, Any], client: Client) -> None:
        """Record the verdict, comment and difficulty that the module sends for a tag."""
        meta, current = _meta(params), self._site.labels.current(self._site.studies.get(study).id, boxes=True)
        if not current or not (tag == FINAL or is_version(tag)):
            raise NotFound(f"{study} has no label tagged {tag[:40]!r}.")
        fetched, segments = self._fetched(owner, study), _ids(self._site.saved_revisions(study))
        if tag in fetched and _ids(fetched[tag]) != segments:
            if any(_ids(labels) == segments for labels in fetched.values()):
                return  # it sends word of its earlier versions too, which its own edit has replaced
            raise Busy("The label has changed since you loaded it. Load it again, and review what it is now.")
        if verdict := _VERDICTS.get(str(meta.get("status"))):
            fingerprint, comment = next(iter(current.values())).fingerprint, str(meta.get("comment") or "")
            self._site.reviews.judge(fingerprint, _ids(current), verdict, client.author, comment)
        if meta.get("level") in _LEVELS:
            self._site.studies.update_info(study, {"level": meta["level"]})

    def delete_version(self, owner: str, study: str, tag: str, author: str) -> None:
        """Bring back what a version replaced, if it is still the label. The history keeps the version."""
        labels, current = self._site.labels, self._site.saved_revisions(study)
        before = self._replaced.pop((owner, study, tag), None)
        if before is None or _ids(self._fetched(owner, study).get(tag, {})) != _ids(current):
            raise Refusal(f"{tag} is no longer the latest change; `ctlabel history` restores any revision.")
        labels.withdraw([label for structure, label in current.items() if structure not in before], author)
        for number in sorted(_ids(before) - _ids(current)):
            labels.restore(number, author)

    def _fetched(self, owner: str, study: str) -> dict[str, Shown]:
        with self._lock:
            return self._shown.get((owner, study), {})

    def _listed(self, params: dict[str, Any], fingerprint: str) -> Shown:
        """After a restart, only the listing that the module sends back tells what it loaded."""
        numbers = [one.get("revision") for one in checked_label_info(params.get("label_info"), "the listing's") or []]
        labels = [self._site.labels.get(n) for n in numbers if isinstance(n, int) and 0 < n < 2**63]
        return {label.structure: label for label in labels if label and label.fingerprint == fingerprint}


def _meta(params: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(meta := params.get("segmentationMeta") or {}, dict):
        raise Refusal("segmentationMeta must be a JSON object.")
    return meta


def _ids(labels: Shown) -> set[int]:
    return {label.id for label in labels.values()}
