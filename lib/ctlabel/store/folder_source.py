"""Studies in a folder tree: image files, and DICOM series wherever their slices lie. Nothing in it is ever written."""

import json
import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from ctlabel.errors import NotFound, Refusal
from ctlabel.imaging.archives import is_archive, unpacked
from ctlabel.imaging.dicom_headers import Series
from ctlabel.imaging.dicom_series import read_series, series_grid
from ctlabel.imaging.dicom_sorting import find_series, with_passes
from ctlabel.imaging.formats import IMAGE_EXTENSIONS, split_extension
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.image_files import read_header
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.volume import Volume
from ctlabel.store.arrival import arrived
from ctlabel.store.index import INDEX_NAME, Index
from ctlabel.store.sources import Found, Study
from ctlabel.store.stamps import file_stamp, inode_of, stamp_of

LABEL_FOLDERS = {"labels", "labelsTr", "labelsTs", "segmentations", "__MACOSX"}
BATCH_FOLDER = ".ctlabel-batch"  # marks a batch's output, whose label maps are no studies
PEEKED_FILES = 8
SETTLED_SECONDS = 120  # a folder this long unchanged is not being copied into


class FolderSource:
    """Keys are `<prefix>file:<relative path>` and `<prefix>dicom:<series>`."""

    def __init__(self, root: Path, index: Index, prefix: str = "") -> None:
        self.root, self._index, self._prefix = root, index, prefix
        self._settled: dict[str, tuple[int, str]] = {}

    def owns(self, key: str) -> bool:
        return key.startswith((f"{self._prefix}file:", f"{self._prefix}dicom:"))

    def file_key(self, path: Path) -> str:
        return f"{self._prefix}file:{path.relative_to(self.root).as_posix()}"

    def list_studies(self) -> list[Found]:
        known = {row["path"]: row for row in self._index.rows("SELECT * FROM dicom_folders")}
        found, parts = [], defaultdict(list)
        for folder, names in self._walk():
            images = [folder / name for name in names if split_extension(name)[1] in IMAGE_EXTENSIONS]
            found += [self._image(path) for path in images if path.is_file()]
            found += filter(None, (self._archive(folder / name, known) for name in names if is_archive(Path(name))))
            others = [name for name in names if not split_extension(name)[1]]
            if others:
                relative = folder.relative_to(self.root).as_posix()
                stamp, cached = self._folder_stamp(folder, others), known.get(self._prefix + relative)
                listed = (
                    json.loads(cached["series"])
                    if cached and cached["stamp"] == stamp
                    else self._survey(folder, stamp, self._other_files(folder))
                )
                for key, count, *about in listed:
                    parts[key].append((relative, stamp, count, about))
        for key, members in parts.items():
            folders, stamps, counts, ((patient, date, description), *_) = zip(*sorted(members), strict=True)
            if sum(counts) > 1:
                location = json.dumps({"series": key, "folders": folders})
                found.append(
                    Found(
                        f"{self._prefix}dicom:{key}",
                        (key,),
                        location,
                        "|".join(stamps),
                        patient,
                        date,
                        description=description,
                    )
                )
        return found

    def stamp(self, study: Study) -> str:
        if self.path(study):
            return f"{file_stamp(self.root / study.location)} {inode_of(self.root / study.location)}"
        return "|".join(stamp_of(self._other_files(folder)) for folder in self._folders(study))

    def grid(self, study: Study) -> Grid:
        path = self.path(study)
        if path and is_archive(path):
            return self.read(study).stored_grid
        return read_header(path, path.name).grid if path else series_grid(self.series(study), study.title)

    def read(self, study: Study) -> Volume:
        path = self.path(study)
        if path and not path.exists():
            raise NotFound(f"{study.location} is no longer in the studies folder.")
        return read_volume(path) if path else read_series(arrived(lambda: self.series(study), study.title), study.title)

    def path(self, study: Study) -> Path | None:
        """The image file or archive; None for a DICOM series."""
        return self.root / study.location if study.key.startswith(f"{self._prefix}file:") else None

    def series(self, study: Study) -> Series:
        found, _ = find_series(path for folder in self._folders(study) for path in self._other_files(folder))
        if series := with_passes(found).get(json.loads(study.location)["series"]):
            return series
        raise NotFound(f"The slices of {study.title} are no longer in the studies folder, or hold several phases.")

    def _image(self, path: Path) -> Found:
        relative = path.relative_to(self.root)
        name = path.stem if is_archive(path) else split_extension(path)[0]
        names = (name, "__".join([*relative.parts[:-1], name]), "__".join(relative.parts))
        return Found(self.file_key(path), names, relative.as_posix(), file_stamp(path), inode=inode_of(path))

    def _archive(self, path: Path, known: Mapping[str, sqlite3.Row]) -> Found | None:
        """A zip archive is a study if it begins with CT slices."""
        found, cached = self._image(path), known.get(self._prefix + path.relative_to(self.root).as_posix())
        if cached and cached["stamp"] == found.stamp:
            listed = json.loads(cached["series"])
        else:
            try:
                with unpacked(path, limit=PEEKED_FILES) as folder:
                    listed = self._survey(path, found.stamp, Path(folder).iterdir())
            except Refusal:
                return found  # reading it names the fault
        return replace(found, patient=listed[0][2], date=listed[0][3], description=listed[0][4]) if listed else None

    def _survey(self, place: Path, stamp: str, files: Iterable[Path]) -> list[tuple[str, int, str, str, str]]:
        series, _ = find_series(files, min_slices=1)
        listed = [
            (one.key, len(one.slices), first.patient, first.date, first.description)
            for one in series
            if (first := one.slices[0]).modality == "CT"
        ]
        path = self._prefix + place.relative_to(self.root).as_posix()
        self._index.change("INSERT OR REPLACE INTO dicom_folders VALUES (?, ?, ?)", path, stamp, json.dumps(listed))
        return listed

    def _folder_stamp(self, folder: Path, names: list[str]) -> str:
        """Asking every slice of every series for its size on every look would be too slow for a large archive."""
        changed = folder.stat().st_mtime_ns
        if self._settled.get(str(folder), (None,))[0] == changed:
            return self._settled[str(folder)][1]
        stamp = stamp_of(folder / name for name in names)
        if time.time() - changed / 1e9 > SETTLED_SECONDS:
            self._settled[str(folder)] = (changed, stamp)
        return stamp

    def _walk(self) -> Iterator[tuple[Path, list[str]]]:
        visited = set()
        for parent, folders, names in os.walk(self.root, followlinks=True):
            real = os.path.realpath(parent)
            # Index-holding folders are state folders; a folder seen before is a loop of links.
            if real in visited or ((INDEX_NAME in names or BATCH_FOLDER in folders) and parent != str(self.root)):
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(name for name in folders if _is_listed(name) and name not in LABEL_FOLDERS)
            yield Path(parent), sorted(filter(_is_listed, names))

    def _folders(self, study: Study) -> list[Path]:
        return [self.root / folder for folder in json.loads(study.location)["folders"]]

    @staticmethod
    def _other_files(folder: Path) -> list[Path]:
        return [
            path
            for path in folder.glob("*")
            if _is_listed(path.name) and not split_extension(path)[1] and path.is_file()
        ]


def _is_listed(name: str) -> bool:
    """Hidden names are skipped, and so are names that are not valid text, which the index cannot hold."""
    return not name.startswith(".") and name.encode(errors="ignore").decode() == name
