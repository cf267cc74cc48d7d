"""Scans outside the studies folder."""

import os
from pathlib import Path

from ctlabel.imaging.dicom_series import series_grid
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.image_files import read_header
from ctlabel.imaging.reading import choose_series, read_volume
from ctlabel.imaging.volume import Volume
from ctlabel.store.index import Index
from ctlabel.store.sources import Found, Study
from ctlabel.store.stamps import file_stamp, stamp_of


class LinkedFiles:
    """Image files and DICOM folders that an importer named. They are read in place, as public sets are large."""

    def __init__(self, index: Index) -> None:
        self._index = index

    @staticmethod
    def found(path: Path, name: str) -> Found:
        return Found(f"link:{path}", (name,), str(path), _stamp(path))

    def owns(self, key: str) -> bool:
        return key.startswith("link:")

    def list_studies(self) -> list[Found]:
        rows = self._index.rows("SELECT id, location FROM studies WHERE key LIKE 'link:%'")
        return [self.found(Path(location), name) for name, location in rows if Path(location).exists()]

    def stamp(self, study: Study) -> str:
        return _stamp(Path(study.location))

    def grid(self, study: Study) -> Grid:
        path = Path(study.location)
        return series_grid(choose_series(path), study.id) if path.is_dir() else read_header(path, study.id).grid

    def read(self, study: Study) -> Volume:
        return read_volume(Path(study.location))


def _stamp(path: Path) -> str:
    """A folder goes by the folders in it, as asking every slice on every look would be too slow."""
    return stamp_of(Path(parent) for parent, _, _ in os.walk(path)) if path.is_dir() else file_stamp(path)
