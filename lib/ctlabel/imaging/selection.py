"""Which structures of a label file to take, and under what names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ctlabel.catalog.names import name_key
from ctlabel.catalog.structures import BUILT_IN
from ctlabel.imaging.label_files import Segments, checked_name
from ctlabel.imaging.mask import EMPTY


@dataclass(frozen=True)
class Selection:
    """`only` may hold old or new names. `seen` gathers every name that was asked about."""

    only: Sequence[str] = ()
    renamed: Mapping[str, str] = field(default_factory=dict)
    takes_automatic: bool = False
    seen: set[str] = field(default_factory=set)

    def name_for(self, given: str) -> str | None:
        """Return the name to import a structure under, or None to leave it out."""
        self.seen.add(given)
        new = next((new for old, new in self.renamed.items() if _are_one(old, given)), given)
        is_wanted = not self.only or any(_are_one(one, given) or _are_one(one, new) for one in self.only)
        return new if is_wanted else None

    def of(self, segments: Segments, file: str) -> Segments:
        chosen: Segments = {}
        for given, mask in segments.items():
            if new := self.name_for(given):
                name = checked_name(new, file)
                chosen[name] = chosen.get(name, EMPTY) | mask
        return chosen

    def unmatched(self) -> list[str]:
        """List the names that were asked for, and that no file had."""
        known = [*self.seen, *(new for old, new in self.renamed.items() if any(_are_one(old, s) for s in self.seen))]
        return [name for name in (*self.only, *self.renamed) if not any(_are_one(name, one) for one in known)]


def _are_one(asked: str, given: str) -> bool:
    """A name that is already a standard one also answers to its aliases."""
    return (
        name_key(asked) == name_key(given)
        or BUILT_IN.standard_name(asked) == given
        or asked == BUILT_IN.standard_name(given)
    )
