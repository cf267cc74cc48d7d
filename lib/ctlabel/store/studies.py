"""The list of studies, kept in step with their sources, and reading their scans."""

import json
import threading
import uuid
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from ctlabel.errors import NotFound, Refusal, Unavailable
from ctlabel.files import move_durably
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.volume import Volume
from ctlabel.imaging.writing import write_image
from ctlabel.store.folder_source import FolderSource
from ctlabel.store.index import Index
from ctlabel.store.linked_files import LinkedFiles
from ctlabel.store.sources import Found, Source, Study
from ctlabel.store.stamps import file_stamp
from ctlabel.store.study_ids import MAX_ID_LENGTH, file_safe, register

CACHE_BYTES = 400_000_000


class Studies:
    def __init__(self, index: Index, state: Path, source: Source) -> None:
        self.source, self._index = source, index
        self._uploads = FolderSource(state / "uploads", index, prefix="upload-")
        self._sources: Sequence[Source] = (self._uploads, LinkedFiles(index), source)
        self._volumes: LRUCache[tuple[str, str], Volume] = LRUCache(
            CACHE_BYTES, lambda v: min(v.hu.nbytes, CACHE_BYTES)
        )
        self._cache_lock, self._upload_lock = threading.Lock(), threading.Lock()

    def refresh(self) -> None:
        for source in self._sources:
            found = {one.key: one for one in source.list_studies()}
            known = {row["key"]: row for row in self._index.rows("SELECT key, location, stamp, present FROM studies")}
            gone = [key for key, row in known.items() if row["present"] and source.owns(key) and key not in found]
            changed = [
                one
                for key, one in found.items()
                if key not in known or tuple(known[key]) != (key, one.location, one.stamp, 1)
            ]
            if gone or changed:
                with self._index.transaction() as connection:
                    connection.executemany("UPDATE studies SET present = 0 WHERE key = ?", [(key,) for key in gone])
                    register(connection, changed)

    def all(self) -> list[Study]:
        return [Study(**row) for row in self._index.rows("SELECT * FROM studies WHERE present ORDER BY id")]

    def readable(self) -> list[str]:
        """Those with no known problem."""
        return [row[0] for row in self._index.rows("SELECT id FROM studies WHERE present AND problem IS NULL")]

    def count(self) -> int:
        return self._index.rows("SELECT COUNT(*) FROM studies WHERE present AND problem IS NULL")[0][0]

    def find(self, study_id: str) -> Study | None:
        """Missing studies too, as their labels are still kept."""
        rows = self._index.rows("SELECT * FROM studies WHERE id = ?", study_id)
        return Study(**rows[0]) if rows else None

    def get(self, study_id: str) -> Study:
        study = self.find(study_id)
        if study is None or not study.present:
            self.refresh()
            study = self.find(study_id)
        if study is None or not study.present:
            raise NotFound(f"There is no study {study_id[:MAX_ID_LENGTH]!r}.")
        return study

    def volume(self, study_id: str, *, keep: bool = True) -> Volume:
        """A scan that cannot be read is noted, and not offered to annotators until its files change."""
        study = self.get(study_id)
        source = self._source_of(study)
        stamp = source.stamp(study)
        with self._cache_lock:
            volume = self._volumes.get((study.key, stamp))
        try:
            volume = volume or source.read(study)
        except Unavailable:
            raise
        except Refusal as refusal:
            self._index.change("UPDATE studies SET problem = ? WHERE id = ?", str(refusal), study.id)
            raise
        if volume.fingerprint != study.fingerprint or study.problem or not study.grid:
            self._identify(study, volume)
        if keep:
            with self._cache_lock:
                self._volumes[study.key, stamp] = volume
        return volume

    def read(self, study: Study) -> Volume:
        """Without touching the index, for the many workers of a batch."""
        return self._source_of(study).read(study)

    def volume_with_slices(self, study_id: str) -> Volume:
        """Read anew, as the slice files of a volume kept in memory may have left the PACS cache."""
        study = self.get(study_id)
        with self._cache_lock:
            self._volumes.pop((study.key, study.stamp), None)
        return self.volume(study_id, keep=False)

    def plain_file(self, study: Study) -> Path | None:
        """The study's own file, if it has one."""
        source = self._source_of(study)
        return source.path(study) if isinstance(source, FolderSource) else None

    def matching(self, volume: Volume, name: str = "") -> str | None:
        """The study with these voxels on this grid; of several, the one called `name`."""
        for study in sorted(self.all(), key=lambda study: (study.id != name, study.fingerprint != volume.fingerprint)):
            if study.grid and study.fingerprint not in (None, volume.fingerprint):
                continue
            try:
                grid = self._upright_grid(study)
                if (
                    grid
                    and grid.matches(volume.grid)
                    and self.volume(study.id, keep=False).fingerprint == volume.fingerprint
                ):
                    return study.id
            except Refusal:
                continue
        return None

    def add_upload(self, volume: Volume, name: str) -> str:
        """The known study with these voxels, or a new one. An id that is taken is never reused."""
        stem = file_safe(name)
        with self._upload_lock:
            self.refresh()
            if known := self.matching(volume, name):
                return known
            path = self._uploads.root / f"{stem}.{uuid.uuid4().hex[:8]}.nii.gz"
            draft = path.with_name(f".{path.name}")
            write_image(volume.image(), draft)
            with self._index.transaction() as connection:
                move_durably(draft, path)  # under the index's lock, so that no other look at the folder names it first
                key = self._uploads.file_key(path)
                register(connection, [Found(key, (stem,), path.name, file_stamp(path))], reuse_ids=False)
                study = Study(**connection.execute("SELECT * FROM studies WHERE key = ?", (key,)).fetchone())
        self._identify(study, volume)
        return study.id

    def add_file(self, path: Path, name: str, patient: str = "") -> str:
        """The study that an image file or a DICOM folder is. It keeps the patient that it has."""
        study = self._listed(path, name)
        self._index.change("UPDATE studies SET patient = ? WHERE id = ? AND patient = ''", patient, study)
        return study

    def _listed(self, path: Path, name: str) -> str:
        """A scan outside the studies folder is listed where it lies."""
        path = path.parent.resolve() / path.name
        found, folder = LinkedFiles.found(path, name), self.source
        own_key = folder.file_key(path) if isinstance(folder, FolderSource) and path.is_relative_to(folder.root) else ""
        if rows := self._index.rows("SELECT id FROM studies WHERE key IN (?, ?) AND present", own_key, found.key):
            return rows[0][0]
        if not path.exists():
            raise NotFound(f"Its image {path} does not exist.")
        if (own_key or self.find(name)) and (same := self.matching(read_volume(path), name)):
            return same
        with self._index.transaction() as connection:
            register(connection, [found], reuse_ids=False)
            return connection.execute("SELECT id FROM studies WHERE key = ?", (found.key,)).fetchone()[0]

    def update_info(self, study_id: str, info: dict[str, Any]) -> None:
        self._index.change(
            "UPDATE studies SET info = json_patch(info, ?) WHERE id = ?", json.dumps(info), self.get(study_id).id
        )

    def _source_of(self, study: Study) -> Source:
        for source in self._sources:
            if source.owns(study.key):
                return source
        raise NotFound(f"{study.id} came from another source than the one now given as --studies.")

    def _upright_grid(self, study: Study) -> Grid | None:
        if study.grid or study.problem:
            return Grid.from_json(json.loads(study.grid)) if study.grid else None
        grid = self._source_of(study).grid(study)
        if grid and not study.fingerprint:  # a stored grid beside a fingerprint says that the fingerprint is up to date
            self._index.change("UPDATE studies SET grid = ? WHERE id = ?", json.dumps(asdict(grid.upright)), study.id)
        return grid and grid.upright

    def _identify(self, study: Study, volume: Volume) -> None:
        """Record the scan's fingerprint. A file that was renamed takes over the labels of its old name."""
        with self._index.transaction() as connection:
            values = (volume.fingerprint, json.dumps(asdict(volume.grid)), study.id)
            connection.execute("UPDATE studies SET fingerprint = ?, grid = ?, problem = NULL WHERE id = ?", values)
            earlier = connection.execute(
                "SELECT study FROM revisions WHERE fingerprint = ?1 AND study NOT IN"
                " (SELECT id FROM studies WHERE fingerprint = ?1 AND present) AND NOT EXISTS"
                " (SELECT 1 FROM revisions WHERE fingerprint = ?1 AND study = ?2) ORDER BY id DESC",
                (volume.fingerprint, study.id),
            ).fetchone()
            if earlier:
                names = (study.id, earlier[0])
                connection.execute(
                    "UPDATE revisions SET study = ? WHERE study = ? AND fingerprint = ?", (*names, volume.fingerprint)
                )
                connection.execute(
                    "INSERT OR REPLACE INTO splits SELECT model, ?, role FROM splits WHERE study = ?", names
                )
