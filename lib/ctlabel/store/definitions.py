"""The structures and models that a site has defined for itself."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict

from ctlabel.catalog.structures import Structure, Structures
from ctlabel.store.index import Index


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
        return {name: tuple(json.loads(definition)["structures"]) for name, definition in rows}

    def put_model(self, name: str, structures: Sequence[str]) -> None:
        definition = json.dumps({"structures": list(structures)})
        self._index.change("INSERT OR REPLACE INTO models VALUES (?, ?, ?)", name, definition, time.time())
