"""Scans outside the studies folder."""

from pathlib import Path

from ctlabel.imaging.grid import Grid
from ctlabel.imaging.image_files import read_header
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.volume import Volume
from ctlabel.store.index import Index
from ctlabel.store.sources import Found, Study
from ctlabel.store.stamps import file_stamp


class LinkedFiles:
    """Image files elsewhere that an importer named. They are read in place, as public sets are large."""

    def __init__(self, index: Index) -> None:
        self._index = index

    @staticmethod
    def found(path: Path, name: str) -> Found:
        return Found(f"link:{path}", (name,), str(path), file_stamp(path))

    def owns(self, key: str) -> bool:
        return key.startswith("link:")

    def list_studies(self) -> list[Found]:
        rows = self._index.rows("SELECT id, location FROM studies WHERE key LIKE 'link:%'")
        return [self.found(Path(location), name) for name, location in rows if Path(location).is_file()]

    def stamp(self, study: Study) -> str:
        return file_stamp(Path(study.location))

    def grid(self, study: Study) -> Grid:
        return read_header(Path(study.location), study.id).grid

    def read(self, study: Study) -> Volume:
        return read_volume(Path(study.location))
