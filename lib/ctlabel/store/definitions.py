"""The structures and models that a site has defined for itself."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from ctlabel.catalog.structures import Structure, Structures
from ctlabel.store.index import Index


@dataclass(frozen=True)
class Tool:
    """How to run another tool's model. `values` are those of each structure in its label map."""

    title: str
    command: list[str]
    values: dict[str, list[int]]
    seconds: int
    default_for: list[str]
    added: float


class Definitions:
    def __init__(self, index: Index) -> None:
        self._index = index

    def structures(self) -> Structures:
        """Return the catalog as it is now; another process may add to it at any time."""
        rows = self._index.rows("SELECT definition FROM structures ORDER BY time")
        return Structures(Structure(**json.loads(row[0])) for row in rows)

    def put_structure(self, structure: Structure) -> None:
        query = "INSERT OR REPLACE INTO structures VALUES (?, ?, ?)"
        self._index.change(query, structure.name, json.dumps(asdict(structure)), time.time())

    def models(self) -> dict[str, tuple[str, ...]]:
        """Return the structures that each of the site's own models draws."""
        rows = self._index.rows("SELECT name, definition FROM models ORDER BY time")
        return {name: tuple(one["structures"]) for name, text in rows if "structures" in (one := json.loads(text))}

    def tools(self) -> dict[str, Tool]:
        """Return the other tools' models. Only the operator's command line adds one."""
        rows = self._index.rows("SELECT name, definition FROM models ORDER BY time")
        return {name: Tool(**one["tool"]) for name, text in rows if "tool" in (one := json.loads(text))}

    def put_tool(self, name: str, tool: Tool) -> None:
        definition = json.dumps({"tool": asdict(tool)})
        self._index.change("INSERT OR REPLACE INTO models VALUES (?, ?, ?)", name, definition, time.time())

    def remove_tool(self, name: str) -> None:
        self._index.change("DELETE FROM models WHERE name = ?", name)

    def put_model(self, name: str, structures: Sequence[str]) -> None:
        definition = json.dumps({"structures": list(structures)})
        self._index.change("INSERT OR REPLACE INTO models VALUES (?, ?, ?)", name, definition, time.time())
