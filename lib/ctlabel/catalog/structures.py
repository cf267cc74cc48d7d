"""What is known of each structure: the built-in ones of structures.toml, and a site's own."""

import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from importlib import resources
from typing import Literal

from ctlabel.catalog.names import name_key

Colour = tuple[int, int, int]
GRADES = ("liver_low_risk", "liver_medium_risk", "liver_high_risk")
BOXED, BOXES = "lymph_node", "lymph_node_box"  # the one lesion that can also be labelled with boxes


@dataclass(frozen=True)
class Structure:
    """structures.toml explains the fields."""

    name: str
    kind: Literal["organ", "lesion", "region"] = "organ"
    definition: str = ""
    colour_rgb: Sequence[int] = ()
    category: Literal["anatomy", "abnormal", "tissue"] = "anatomy"
    snomed: Sequence[str] = ()
    snomed_side: Sequence[str] = ()
    snomed_region: Sequence[str] = ()
    parts: Sequence[str] = ()
    aliases: Sequence[str] = ()
    inside: Sequence[str] = ()
    includes_lesions: bool = False
    window: str = ""


_TABLE = tomllib.loads(resources.files(__package__).joinpath("structures.toml").read_text(encoding="utf-8"))
BY_NAME = {name: Structure(name, **fields) for name, fields in _TABLE.items()}
_RANKS = {name: rank for rank, name in enumerate(BY_NAME)}


class Structures:
    """The built-in structures with a site's `own`. An own entry for a built-in name only adds aliases to it."""

    def __init__(self, own: Iterable[Structure] = ()) -> None:
        self.own = {structure.name: structure for structure in own}
        self.by_name = self.own | BY_NAME
        for name in self.own.keys() & BY_NAME.keys():
            self.by_name[name] = replace(BY_NAME[name], aliases=(*BY_NAME[name].aliases, *self.own[name].aliases))
        self._by_key = {name_key(name): s.name for s in self.by_name.values() for name in (s.name, *s.aliases)}

    def standard_name(self, name: str) -> str:
        """Return the structure that a name or alias stands for, or the name itself if it is not known."""
        return self._by_key.get(name_key(name), name.strip())

    def kind_of(self, name: str) -> str:
        return self.by_name[name].kind if name in self.by_name else "organ"

    def is_lesion(self, name: str) -> bool:
        return self.kind_of(name) == "lesion"

    def window_of(self, name: str) -> str:
        """Name the display window that suits a structure: its own, that of the organ it lies in, or soft tissue."""
        known = self.by_name.get(name, Structure(name))
        windows = [known.window, *(self.by_name[organ].window for organ in known.inside if organ in self.by_name)]
        return next(filter(None, windows), "soft tissue")

    def may_lie_on(self, top: str, below: str) -> bool:
        """Tell whether a voxel of `top` is known to be able to belong to `below` as well."""
        if top not in self.by_name:
            return False
        return below in self.by_name[top].inside or (self.kind_of(top) != "organ" and self.kind_of(below) == "organ")

    def exclude_each_other(self, first: str, second: str) -> bool:
        """Tell whether no voxel can belong to both. That is known of built-in structures only."""
        both_built_in = first != second and first in BY_NAME and second in BY_NAME
        return both_built_in and not self.may_lie_on(first, second) and not self.may_lie_on(second, first)


BUILT_IN = Structures()


def in_drawing_order(names: Iterable[str]) -> list[str]:
    """Sort names as viewers list them: the built-in ones in the table's order, and then the others by name."""
    return sorted(names, key=lambda name: (_RANKS.get(name, len(_RANKS)), name))


def with_parts_joined(names: Iterable[str]) -> dict[str, str]:
    """Map each name to its structure. Lobes make a lung, if all of that lung's are among the names."""
    by_key = {name_key(name): name for name in names}
    joined = {name: BUILT_IN.standard_name(name) for name in by_key.values()}
    for whole in BY_NAME.values():
        if whole.parts and all(name_key(part) in by_key for part in whole.parts):
            joined |= {by_key[name_key(part)]: whole.name for part in whole.parts}
    return joined
