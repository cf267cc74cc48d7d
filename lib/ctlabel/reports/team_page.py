"""The page that shows a team where it stands."""

import base64
import time
from collections import Counter
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined


@dataclass(frozen=True)
class StructureProgress:
    name: str
    kinds: Counter[str]


@dataclass(frozen=True)
class Annotator:
    name: str
    studies: int
    kinds: Counter[str]
    conflicts: int
    last_time: float
    median_minutes: float | None


@dataclass(frozen=True)
class Corrections:
    """Of one version's auto-labels. A share is the voxels changed over the voxels of the final label, 1 at most."""

    version: str
    studies: int
    unchanged: int
    median_share: float
    mean_share: float
    median_minutes: float | None


@dataclass(frozen=True)
class VersionScore:
    number: int
    time: float
    patients: int
    before: float | None
    after: float | None
    verdict: str


@dataclass(frozen=True)
class ModelState:
    name: str
    served: int
    validation: str
    versions: list[VersionScore]


@dataclass(frozen=True)
class StudyName:
    text: str
    link: str  # empty if no viewer can be opened on it


@dataclass(frozen=True)
class StudyRow:
    study: StudyName
    authors: list[str]
    state: str
    comment: str
    minutes: float | None
    time: float


@dataclass(frozen=True)
class AgreementRow:
    """The mean Dice, the median surface distance, and how many of the lesions that either marked were matched."""

    structure: str
    between: str
    studies: int
    dice: float
    hd95_mm: float | None
    matched: int
    lesions: int


@dataclass(frozen=True)
class Review:
    study: StudyName
    reason: str
    jpeg: bytes | None


@dataclass(frozen=True)
class TeamPage:
    studies: int
    labelled: int
    unreadable: list[tuple[str, str]]
    structures: list[StructureProgress]
    annotators: list[Annotator]
    corrections: dict[str, list[Corrections]]
    models: list[ModelState]
    reviews: list[Review]
    rows: list[StudyRow]
    agreement: list[AgreementRow]

    def html(self) -> str:
        environment = Environment(
            loader=PackageLoader("ctlabel.reports", "."),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters |= {
            "when": lambda seconds: time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds)),
            "percent": lambda share: f"{share:.1%}",
            "score": lambda value: "" if value is None else f"{value:.3f}",
            "tenths": lambda value: "" if value is None else f"{value:.1f}",
            "base64": lambda content: base64.b64encode(content).decode(),
        }
        return environment.get_template("team_page.html").render(page=self, now=time.time())
