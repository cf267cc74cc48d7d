"""Scans that a viewer opened from its own disk and sent to run models on. They are private until a submit."""

import re
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path

from ctlabel.errors import NotFound
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.volume import Volume
from ctlabel.imaging.writing import write_image
from ctlabel.store.site import Site

KEPT_SECONDS = 3 * 24 * 3600
MAX_KEPT = 30
IN_USE_SECONDS = 24 * 3600  # one that was used this lately stays beyond MAX_KEPT, as its viewer will not send it again


class OpenScans:
    """Each is known by a random id, which only the client that sent it is told."""

    def __init__(self, site: Site) -> None:
        self._site, self._folder = site, site.state / "cache" / "open"

    def add(self, volume: Volume) -> str:
        self._trim()
        scan_id = uuid.uuid4().hex
        write_image(volume.image(), self._folder / scan_id / "scan.nii")
        return scan_id

    def study_of(self, volume: Volume, *, search: bool = True) -> str:
        """Return the study with these voxels, or else a name that stands in for it and that no study has."""
        studies = self._site.studies
        known = studies.matching(volume) if search else studies.last_known_to_hold(volume.fingerprint)
        return known or f"open:{volume.fingerprint}"

    def path(self, scan_id: str) -> Path:
        path = self._folder / scan_id / "scan.nii"
        if not re.fullmatch("[0-9a-f]{32}", scan_id) or not path.exists():
            raise NotFound(
                "The server's copy of this scan has expired. Save your segmentation to a file, and load the scan again."
            )
        path.parent.touch()
        return path

    def volume(self, scan_id: str) -> Volume:
        path = self.path(scan_id)
        return self._site.studies.cache.get(path, lambda: read_volume(path, name="The uploaded scan"))

    def remove(self, scan_id: str) -> None:
        shutil.rmtree(self.path(scan_id).parent, ignore_errors=True)

    def _trim(self) -> None:
        ages = []
        for folder in self._folder.glob("*"):
            with suppress(FileNotFoundError):  # another request is trimming too
                ages.append((time.time() - folder.stat().st_mtime, folder))
        for rank, (age, folder) in enumerate(sorted(ages)):
            if age > (KEPT_SECONDS if rank < MAX_KEPT else IN_USE_SECONDS):
                shutil.rmtree(folder, ignore_errors=True)
