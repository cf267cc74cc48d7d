"""A site's versions of each model, and which one is served. Version 0 is the shipped one."""

import json
import time
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any

from ctlabel import files
from ctlabel.errors import Damaged, NotFound, Refusal
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.pipeline import Learner
from ctlabel.store.site import Site

SHIPPED = 0


@dataclass(frozen=True)
class Version:
    """`record` holds its parent, settings, revisions, held-out scores and the verdict on them."""

    model: str
    number: int
    time: float
    promoted: bool
    record: dict[str, Any]
    checksum: str | None


@lru_cache(maxsize=16)
def load_weights(path: Path | None, expected_checksum: str | None = None) -> Weights:
    """Read a weights file, once. The result is empty for a model that ships none."""
    if path and expected_checksum and not (path.exists() and files.checksum(path) == expected_checksum):
        raise Damaged(
            f"The weights file {path} is missing or corrupt. Restore it from a backup, or serve another version with "
            "`ctlabel models MODEL --rollback`."
        )
    return Weights.load(path) if path else Weights({}, {})


@lru_cache(maxsize=4)
def _completed(weights: Weights, shipped: Weights, prefixes: tuple[str, ...]) -> Weights:
    """Give a version from an earlier release the networks that its model has gained since."""
    return Weights(
        weights.tensors | {n: t for n, t in shipped.tensors.items() if n.startswith(prefixes)}, weights.settings
    )


class Versions:
    def __init__(self, site: Site) -> None:
        self._index, self._folder = site.index, site.state / "models"

    def served(self, model: str) -> int:
        rows = self._index.rows("SELECT number FROM served_versions WHERE model = ?", model)
        return rows[0][0] if rows else SHIPPED

    def weights(self, learner: Learner, number: int) -> Weights:
        if number == SHIPPED:
            return load_weights(learner.shipped)
        weights = load_weights(self._path(learner.name, number), self.checksum(learner.name, number))
        missing = tuple(f"{part}." for part in learner.later_parts if not weights.part(part))
        return _completed(weights, load_weights(learner.shipped), missing) if missing else weights

    def checksum(self, model: str, number: int) -> str | None:
        """Identify a site's weights, as their number may not after a restore. None for the shipped ones."""
        return None if number == SHIPPED else self.get(model, number).checksum

    def all(self, model: str) -> list[Version]:
        rows = self._index.rows("SELECT * FROM versions WHERE model = ? ORDER BY number", model)
        return [Version(**{**dict(row), "record": json.loads(row["record"])}) for row in rows]

    def get(self, model: str, number: int) -> Version:
        for version in self.all(model):
            if version.number == number:
                return version
        raise NotFound(f"{model} has no version {number}; `ctlabel models` lists them.")

    def add(self, model: str, weights: Weights, record: dict[str, Any], *, promote: bool) -> Version:
        """It is served only if `promote` is set and the version that it was compared with is still the served one."""
        with self._index.transaction() as connection:
            last = connection.execute("SELECT coalesce(MAX(number), 0) FROM versions WHERE model = ?", (model,))
            # A file that the index does not know may belong to a later index, so it is not written over.
            number = next(n for n in count(last.fetchone()[0] + 1) if not self._path(model, n).exists())
            checksum = weights.save(self._path(model, number))
            served = connection.execute("SELECT number FROM served_versions WHERE model = ?", (model,)).fetchone()
            if promote and (served[0] if served else SHIPPED) != record["parent"]:
                promote, record = (
                    False,
                    {**record, "verdict": "Not used, as another version was chosen while this one trained."},
                )
            version = Version(model, number, time.time(), promote, record, checksum)
            connection.execute(
                "INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?)",
                (model, number, version.time, promote, json.dumps(record), checksum),
            )
            if promote:
                connection.execute("INSERT OR REPLACE INTO served_versions VALUES (?, ?)", (model, number))
        return version

    def roll_back(self, learner: Learner, to: int | None = None) -> int:
        """Serve version `to`; by default, the one that the served version replaced."""
        if to is None:
            served = self.served(learner.name)
            if served == SHIPPED:
                raise Refusal(f"{learner.name} already serves its shipped weights; there is nothing to roll back.")
            to = int(self.get(learner.name, served).record["parent"])
        if to != SHIPPED and learner.serves_only_if_promoted and not self.get(learner.name, to).promoted:
            raise Refusal(f"Version {to} of {learner.name} did not beat chance, and cannot be served.")
        self.weights(learner, to)
        self._index.change("INSERT OR REPLACE INTO served_versions VALUES (?, ?)", learner.name, to)
        return to

    def _path(self, model: str, number: int) -> Path:
        return self._folder / model / f"{number}.safetensors"
