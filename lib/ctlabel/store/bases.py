"""What a viewer was shown of one structure."""

from dataclasses import dataclass
from typing import Literal

from ctlabel.imaging.mask import Mask
from ctlabel.store.revisions import Coverage

Origin = Literal["model", "clicks", "saved", "submit"]
# Why the requests of one opening may come from more than one viewer. Only a client without a name is ever doubted.
# "reopened": it opened the scan shortly before, too. "shared": and that earlier opening has not been submitted.
Doubt = Literal["reopened", "shared"]
PROMPTED = "prompts"  # how the name of a base begins, if a person drew it with prompts


@dataclass(frozen=True)
class Base:
    """A whole-scan model's result, a click's, the saved label, or the viewer's own submit.

    `flattened` is the part that the viewer got, if other structures hid the rest. `earlier` marks a base of an earlier
    opening, and `lost` one whose file is gone, so that its voxels are unknown.
    """

    mask: Mask
    origin: Origin
    name: str = ""
    revision: int | None = None
    coverage: Coverage = "whole"
    slices: str | None = None
    flattened: Mask | None = None
    earlier: bool = False
    lost: bool = False

    @property
    def shown(self) -> Mask:
        return self.mask if self.flattened is None else self.flattened

    @property
    def is_stored(self) -> bool:
        """Whether it came from the store, or went into it."""
        return self.origin in ("saved", "submit")

    @property
    def is_blank(self) -> bool:
        """Whether it only says that the viewer's segment is empty because the structure is not annotated."""
        return self.is_stored and not self.mask and self.revision is None
