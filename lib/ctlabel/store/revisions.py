"""One revision of one structure's label. Its source, its coverage and its standing are three separate facts."""

from dataclasses import dataclass
from typing import Literal

from ctlabel.store.mask_files import digest_in

Source = Literal["model", "edit", "import"]
Coverage = Literal["whole", "lesions", "slices"]
Standing = Literal["label", "withdrawn", "set_aside", "second_reading", "teacher"]
Absence = Literal["search", "emptied", "import", "unrecorded"]
Kind = Literal["edited", "accepted", "absent", "partial", "withdrawn"]


@dataclass(frozen=True)
class Revision:
    """A row of the table `revisions`, whose columns `migrations/format_2.sql` explains."""

    id: int
    fingerprint: str
    study: str
    structure: str
    source: Source
    coverage: Coverage
    slices: str | None
    standing: Standing
    absence: Absence | None
    mask: str | None
    voxels: int
    changed: int
    outlined: bool
    author: str
    time: float
    opened: float | None
    base: str
    conflict: int | None
    boxes: str | None

    @property
    def kind(self) -> Kind:
        """The one word that replies and reports use for the three facts."""
        if self.standing == "withdrawn":
            return "withdrawn"
        if self.coverage != "whole":
            return "partial"
        return "absent" if self.absence else "accepted" if self.source == "model" else "edited"

    @property
    def in_force(self) -> bool:
        """Whether it took the place of the revision before it."""
        return self.standing in ("label", "withdrawn")

    @property
    def is_correction(self) -> bool:
        """Whether a person changed something, and did not only agree with a model."""
        return self.source != "model" and (self.changed > 0 or self.base.startswith("import"))

    @property
    def digest(self) -> str:
        return digest_in(self.mask)

    @property
    def content(self) -> tuple[object, ...]:
        """What a cache of work on this label must be keyed by. An id can recur after an older index is put back."""
        return (self.fingerprint, self.structure, self.digest, self.kind, self.slices, bool(self.outlined), self.boxes)
