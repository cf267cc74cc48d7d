"""The list of studies, kept in step with their sources, and reading their scans."""

import json
import math
import threading
import uuid
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ctlabel import memory
from ctlabel.errors import Incomplete, NotFound, Refusal, Unavailable
from ctlabel.files import move_durably, writing_to
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.volume import Volume
from ctlabel.imaging.writing import write_image
from ctlabel.store.folder_source import FolderSource
from ctlabel.store.growth import heights_of
from ctlabel.store.index import Index
from ctlabel.store.linked_files import LinkedFiles
from ctlabel.store.pacs.source import PacsSource
from ctlabel.store.scan_search import find_scans, unconfirmed_labelled_scans
from ctlabel.store.sources import Found, Source, Study
from ctlabel.store.stamps import file_stamp, inode_of
from ctlabel.store.study_ids import MAX_ID_LENGTH, file_safe, free_id, register
from ctlabel.store.volume_cache import VolumeCache

SEARCH_SECONDS = 30
UPLOAD_PREFIX = "upload-"


class Studies:
    """`on_new_scan` is called when a study turns out to hold other voxels than before, and before that is recorded.

    It is told whether the study's files are unchanged, and only read better than by an earlier release.
    """

    def __init__(
        self, index: Index, state: Path, source: Source, on_new_scan: Callable[[Study, Volume, bool], None]
    ) -> None:
        self.source, self._index, self._on_new_scan = source, index, on_new_scan
        self._uploads = FolderSource(state / "uploads", index, prefix=UPLOAD_PREFIX)
        self._sources: Sequence[Source] = (self._uploads, LinkedFiles(index), source)
        self.cache, self._upload_lock = VolumeCache(), threading.Lock()

    def refresh(self, *, search_seconds: float = SEARCH_SECONDS) -> None:
        """List the sources again, and look for labelled scans whose files were renamed, replaced or copied."""
        for source in self._sources:
            self._list(source)
        self.find_labelled_scans(search_seconds)

    def find_labelled_scans(self, seconds: float = math.inf) -> None:
        """Read the studies that may hold a labelled scan that has gone. The next search goes on where this one ends."""
        if seconds:
            find_scans(self, self._index, unconfirmed_labelled_scans(self._index), seconds)

    def holding(self, fingerprint: str) -> tuple[str, Volume] | None:
        """Find a study that has these voxels now, under whatever name."""
        self.refresh(search_seconds=0)
        find_scans(self, self._index, {fingerprint}, SEARCH_SECONDS)
        query = "SELECT id FROM studies WHERE present AND fingerprint = ? AND problem IS NULL ORDER BY id"
        for (study,) in self._index.rows(query, fingerprint):
            if (volume := self.volume(study)).fingerprint == fingerprint:
                return study, volume
        return None

    def last_known_to_hold(self, fingerprint: str) -> str | None:
        """Return a listed study that had these voxels when it was last read, and so has their labels."""
        rows = self._index.rows("SELECT id FROM studies WHERE present AND fingerprint = ? ORDER BY id", fingerprint)
        return rows[0][0] if rows else None

    def _list(self, source: Source) -> None:
        found = {one.key: one for one in source.list_studies()}
        rows = self._index.rows("SELECT key, location, stamp, present, inode, description FROM studies")
        known = {key: (tuple(state), inode) for key, *state, inode, _ in rows}
        described = [
            (found[key].description, key) for key, *_, text in rows if key in found and found[key].description != text
        ]
        gone = [key for key, (state, _) in known.items() if state[-1] and source.owns(key) and key not in found]
        changed, first_inodes = [], []
        for key, one in found.items():
            state, inode = known.get(key, ((), None))
            if state != (one.location, one.stamp, 1) or inode not in (None, one.inode):
                changed.append(one)
            elif inode != one.inode:
                first_inodes.append((one.inode, key))
        if gone or changed or first_inodes or described:
            with self._index.transaction() as connection:
                connection.executemany("UPDATE studies SET present = 0 WHERE key = ?", [(key,) for key in gone])
                connection.executemany("UPDATE studies SET inode = ? WHERE key = ?", first_inodes)
                connection.executemany("UPDATE studies SET description = ? WHERE key = ?", described)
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

    def title(self, study_id: str) -> str:
        study = self.find(study_id)
        return study.title if study else study_id

    def get(self, study_id: str) -> Study:
        study = self.find(study_id)
        if study is None or not study.present:
            for source in self._sources:
                if not isinstance(source, PacsSource) or source.may_have(study_id):
                    self._list(source)
            study = self.find(study_id)
        if study is None or not study.present:
            raise NotFound(f"There is no study {study_id[:MAX_ID_LENGTH]!r}.")
        return study

    def volume(self, study_id: str, *, keep: bool = True) -> Volume:
        """A scan that cannot be read is noted, and not offered to annotators until its files change."""
        study = self.get(study_id)
        source = self._source_of(study)
        try:
            volume = self.cache.get((study.key, source.stamp(study)), lambda: source.read(study), keep=keep)
        except (Unavailable, Incomplete):
            raise
        except Refusal as refusal:
            self._index.change("UPDATE studies SET problem = ? WHERE id = ?", str(refusal), study.id)
            raise
        if volume.fingerprint != study.fingerprint or study.problem or not study.grid:
            self._identify(study, volume)
        return volume

    def read(self, study: Study) -> Volume:
        """Without touching the index, for the many workers of a batch."""
        return self._source_of(study).read(study)

    def volume_with_slices(self, study_id: str) -> Volume:
        """Read anew, as the slice files of a volume kept in memory may have left the PACS cache."""
        study = self.get(study_id)
        self.cache.drop((study.key, study.stamp))
        return self.volume(study_id, keep=False)

    def plain_file(self, study: Study) -> Path | None:
        """The study's own file, if it is one."""
        source = self._source_of(study)
        return source.path(study) if isinstance(source, FolderSource) else None

    def matching(self, volume: Volume, name: str = "") -> str | None:
        """The study with these voxels on this grid; of several, the one called `name`."""
        for study in sorted(self.all(), key=lambda study: (study.id != name, study.fingerprint != volume.fingerprint)):
            if study.grid and study.fingerprint not in (None, volume.fingerprint):
                continue
            try:
                grid = self.upright_grid(study)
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
        memory.claim(volume.hu.size)  # before the lock, which must not be held while waiting for memory
        with self._upload_lock:
            self.refresh(search_seconds=0)
            if known := self.matching(volume, name):
                return known
            path = self._uploads.root / f"{stem}.{uuid.uuid4().hex[:8]}.nii.gz"
            draft = path.with_name(f".{path.name}")
            write_image(volume.image(), draft)
            with writing_to(path), self._index.transaction() as connection:
                move_durably(draft, path)  # under the index's lock, so that no other look at the folder names it first
                key = self._uploads.file_key(path)
                found = Found(key, (stem,), path.name, file_stamp(path), inode=inode_of(path))
                register(connection, [found], reuse_ids=False)
                study = Study(**connection.execute("SELECT * FROM studies WHERE key = ?", (key,)).fetchone())
        self._identify(study, volume)
        return study.id

    def next_upload_id(self, name: str) -> str:
        """Return the id that `add_upload` would give a new scan now."""
        return free_id(
            [file_safe(name)], file_safe(name), {row[0] for row in self._index.rows("SELECT id FROM studies")}
        )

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

    def upright_grid(self, study: Study) -> Grid | None:
        """Return the grid from the index or from headers; None where that would need a download."""
        if study.grid or study.problem:
            return Grid.from_json(json.loads(study.grid)) if study.grid else None
        grid = self._source_of(study).grid(study)
        if grid and not study.fingerprint:  # a stored grid beside a fingerprint says that the fingerprint is up to date
            self._index.change("UPDATE studies SET grid = ? WHERE id = ?", json.dumps(asdict(grid.upright)), study.id)
        return grid and grid.upright

    def _identify(self, study: Study, volume: Volume) -> None:
        """Record the scan's fingerprint, which gives the study that scan's labels."""
        if volume.fingerprint != study.fingerprint:
            is_same_file = study.grid and self._source_of(study).stamp(study).split(" ")[0] == study.stamp
            self._on_new_scan(study, volume, bool(is_same_file))
        values = (volume.fingerprint, json.dumps({**asdict(volume.grid), "heights_mm": heights_of(volume)}))
        with self._index.transaction() as connection:
            query = "UPDATE studies SET fingerprint = ?, grid = ?, problem = NULL WHERE id = ?"
            connection.execute(query, (*values, study.id))
            query = "INSERT INTO scans VALUES (?1, ?2, ?3, NULL) ON CONFLICT DO UPDATE SET grid = ?2, stamp = ?3"
            connection.execute(query, (*values, study.stamp))
