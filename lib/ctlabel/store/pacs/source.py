"""The CT series of a PACS, downloaded when needed into a bounded cache."""

import json
import os
import shutil
import time
import zlib
from pathlib import Path

from filelock import FileLock

from ctlabel.errors import Incomplete, NotFound
from ctlabel.files import replacing, writing_to
from ctlabel.imaging.dicom_headers import Series
from ctlabel.imaging.dicom_series import read_series
from ctlabel.imaging.dicom_sorting import find_series, with_passes
from ctlabel.imaging.volume import Volume, check_voxel_count
from ctlabel.store.index import Index
from ctlabel.store.pacs.connection import Pacs
from ctlabel.store.pacs.listing import Listing
from ctlabel.store.sources import Found, Study

CACHE_VARIABLE, DEFAULT_CACHE_GB = "CTLABEL_PACS_CACHE_GB", 10
OPEN_SECONDS = 24 * 3600


class PacsSource:
    """A study's location is JSON with its `study` and `series` UIDs, and its key within the series."""

    def __init__(self, pacs: Pacs, index: Index, state: Path) -> None:
        self.pacs, self._index, self._cache = pacs, index, state / "cache" / "pacs"
        self.listing = Listing(pacs, index)

    def owns(self, key: str) -> bool:
        return key.startswith("pacs:")

    def list_studies(self) -> list[Found]:
        phases = {
            row["path"]: json.loads(row["series"])
            for row in self._index.rows("SELECT * FROM dicom_folders WHERE path LIKE 'pacs:%'")
        }
        found = []
        for series, study, count, patient, date, description in self.listing.series():
            for key in phases.get(f"pacs:{series}") or [series]:
                location = f'{{"study": "{study}", "series": "{series}", "key": {json.dumps(key)}}}'
                found.append(Found(f"pacs:{key}", (key,), location, count, patient, date, description=description))
        return found

    def may_have(self, study_id: str) -> bool:
        """An id is a series' UID, with a suffix for one of its phases."""
        return self.listing.has(series=study_id.partition("-")[0])

    def stamp(self, study: Study) -> str:
        return study.stamp

    def grid(self, study: Study) -> None:
        return None

    def read(self, study: Study) -> Volume:
        return read_series(self._series(study), study.title)

    def _series(self, study: Study) -> Series:
        place = json.loads(study.location)
        folder = self._cache / f"{place['series']}_{zlib.crc32(study.stamp.encode()):x}"
        with writing_to(self._cache):
            self._cache.mkdir(parents=True, exist_ok=True)
        with writing_to(self._cache), FileLock(self._cache / f".{zlib.crc32(place['series'].encode()) % 32}.lock"):
            listed = int(study.stamp) if study.stamp.isdecimal() else 1
            if len(list(folder.glob("*.dcm"))) < listed:
                self._download(place["study"], place["series"], listed, folder)
            folder.touch()
            found, _ = find_series(folder.iterdir())
        self._trim(folder)
        keys = [series.key for series in found]
        if keys and place["key"] not in with_passes(
            found
        ):  # phases show only in the slices; they are listed apart from now on
            self._index.change(
                "INSERT OR REPLACE INTO dicom_folders VALUES (?, '', ?)", f"pacs:{place['series']}", json.dumps(keys)
            )
            raise NotFound(f"{study.title} holds {len(keys)} phase(s), listed as {', '.join(keys)}.")
        if not keys:
            raise NotFound(f"{study.title} is not a series of two or more readable CT slices.")
        return with_passes(found)[place["key"]]

    def _download(self, study_uid: str, series_uid: str, listed: int, folder: Path) -> None:
        """Fill `folder`, or leave nothing if the PACS sends fewer instances than it lists."""
        draft, voxels, uids = folder.with_name(f".{folder.name}"), 0, set()
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            for number, instance in enumerate(self.pacs.instances(study_uid, series_uid)):
                voxels += (
                    instance.get("Rows", 0) * instance.get("Columns", 0) * int(instance.get("NumberOfFrames") or 1)
                )
                check_voxel_count(voxels, f"The series {series_uid}")
                with replacing(draft / f"{number:05}.dcm") as file:
                    instance.save_as(file)
                uids.add(instance.get("SOPInstanceUID"))
            if len(uids) < listed:
                raise Incomplete(
                    f"The PACS at {self.pacs.url} sent {len(uids)} of the {listed} instances of {series_uid}."
                )
            shutil.rmtree(folder, ignore_errors=True)
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _trim(self, newest: Path) -> None:
        """A series that someone has open stays, so that a submit never needs the PACS."""
        query = "SELECT location FROM studies JOIN leases ON study = id WHERE key LIKE 'pacs:%' AND expires > ?"
        in_use = {json.loads(row[0])["series"] for row in self._index.rows(query, time.time())}
        recent = {json.loads(row[0])["series"] for row in self._index.rows(query, time.time() - OPEN_SECONDS)}
        with FileLock(self._cache / ".trim.lock"):
            sizes = {
                folder: sum(file.stat().st_size for file in folder.iterdir()) for folder in self._cache.glob("[!.]*")
            }
            excess = sum(sizes.values()) - float(os.environ.get(CACHE_VARIABLE) or DEFAULT_CACHE_GB) * 1e9
            for folder in sorted(sizes, key=lambda f: (f.name.split("_")[0] in recent, f.stat().st_mtime)):
                if excess > 0 and folder != newest and folder.name.split("_")[0] not in in_use:
                    shutil.rmtree(folder.rename(folder.with_name(f".gone-{folder.name}")), ignore_errors=True)
                    excess -= sizes[folder]
