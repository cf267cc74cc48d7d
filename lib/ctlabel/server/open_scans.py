"""Scans that a viewer opened from its own disk and uploaded to run models on. They become studies on Submit."""

import json
import re
import shutil
import time
import uuid
from dataclasses import asdict, dataclass, replace

from ctlabel.errors import NotFound
from ctlabel.files import write_text
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.volume import Volume
from ctlabel.imaging.writing import write_image
from ctlabel.store.site import Site

KEPT_SECONDS = 3 * 24 * 3600
MAX_KEPT = 30


@dataclass(frozen=True)
class OpenScan:
    """`study` is the known study with these voxels, or a name that stands in for it until it is submitted."""

    id: str
    study: str
    fingerprint: str
    client: str
    submitted: bool = False


def stand_in(volume: Volume) -> str:
    return f"open:{volume.fingerprint}"


class OpenScans:
    def __init__(self, site: Site) -> None:
        self._site, self._folder = site, site.state / "cache" / "open"
        self._last: tuple[str, Volume] | None = None

    def add(self, volume: Volume, client: str) -> OpenScan:
        self._trim()
        scan = OpenScan(uuid.uuid4().hex, self.study_of(volume), volume.fingerprint, client)
        write_image(volume.image(), self._folder / scan.id / "scan.nii", durable=False)
        self._write(scan)
        self._site.leases.open(client, scan.study)
        return scan

    def study_of(self, volume: Volume) -> str:
        return self._site.studies.matching(volume) or stand_in(volume)

    def get(self, scan_id: str) -> OpenScan:
        record = self._folder / scan_id / "scan.json"
        if not re.fullmatch("[0-9a-f]{32}", scan_id) or not record.exists():
            raise NotFound("The uploaded copy of this scan has expired. Submit your work, or open the scan again.")
        record.parent.touch()
        return OpenScan(**json.loads(record.read_text(encoding="utf-8")))

    def volume(self, scan: OpenScan) -> Volume:
        last = self._last
        if last is None or last[0] != scan.id:
            last = self._last = (scan.id, read_volume(self._folder / scan.id / "scan.nii", name="The uploaded scan"))
        return last[1]

    def remove(self, scan_id: str) -> None:
        shutil.rmtree(self._folder / self.get(scan_id).id, ignore_errors=True)

    def became_study(self, volume: Volume, study: str, client: str) -> bool:
        """Move what was served on this scan to its study. True if this client had it open and not yet submitted."""
        self._site.leases.rename(stand_in(volume), study)
        was_open = False
        for record in self._folder.glob("*/scan.json"):
            scan = OpenScan(**json.loads(record.read_text(encoding="utf-8")))
            if scan.fingerprint == volume.fingerprint:
                was_open |= scan.client == client and not scan.submitted
                self._write(replace(scan, study=study, submitted=scan.submitted or scan.client == client))
        return was_open

    def _write(self, scan: OpenScan) -> None:
        write_text(self._folder / scan.id / "scan.json", json.dumps(asdict(scan)))

    def _trim(self) -> None:
        newest = sorted(((folder.stat().st_mtime, folder) for folder in self._folder.glob("*")), reverse=True)
        for rank, (used, folder) in enumerate(newest):
            if rank >= MAX_KEPT or used < time.time() - KEPT_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)
