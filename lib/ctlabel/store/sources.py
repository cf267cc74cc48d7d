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
    description: str = ""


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
    description: str

    @property
    def title(self) -> str:
        """What to call it in a message. A UID means nothing to people, so its patient, date and series come first."""
        day = f"{self.date[:4]}-{self.date[4:6]}-{self.date[6:]}" if len(self.date) == 8 else self.date
        about = ", ".join(filter(None, (self.patient, day, self.description)))
        return f"{about} ({self.id})" if about and self.id[:1].isdigit() and "." in self.id else self.id


class Source(Protocol):
    def owns(self, key: str) -> bool: ...

    def list_studies(self) -> list[Found]: ...

    def stamp(self, study: Study) -> str:
        """Return something that changes whenever the study's files do, as of now."""

    def grid(self, study: Study) -> Grid | None:
        """From headers alone; None if that would be costly."""

    def read(self, study: Study) -> Volume: ...
