"""Where studies come from."""

from dataclasses import dataclass
from typing import Protocol

from ctlabel.imaging.grid import Grid
from ctlabel.imaging.volume import Volume


@dataclass(frozen=True)
class Found:
    """A study as its source lists it. `names` are the ids that it could take, the plainest first."""

    key: str
    names: tuple[str, ...]
    location: str
    stamp: str
    patient: str = ""
    date: str = ""
    inode: str | None = None


@dataclass(frozen=True)
class Study:
    id: str
    key: str
    location: str
    stamp: str
    present: bool
    patient: str
    date: str
    grid: str | None
    fingerprint: str | None
    problem: str | None
    info: str
    inode: str | None


class Source(Protocol):
    def owns(self, key: str) -> bool: ...

    def list_studies(self) -> list[Found]: ...

    def stamp(self, study: Study) -> str:
        """Return something that changes whenever the study's files do, as of now."""

    def grid(self, study: Study) -> Grid | None:
        """From headers alone; None if that would be costly."""

    def read(self, study: Study) -> Volume: ...
