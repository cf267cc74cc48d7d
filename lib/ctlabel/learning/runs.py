"""The queue and the log of training runs. A run that was killed is still open, and is taken up again."""

import json
import shutil
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ctlabel.store.locks import training_lock
from ctlabel.store.site import Site

Status = Literal["RUNNING", "DONE", "ERROR", "STOPPED"]


@dataclass(frozen=True)
class Run:
    """It trains on the labels up to `last_revision`, starting from version `parent`."""

    id: int
    model: str
    status: Status
    settings: dict[str, Any]
    last_revision: int
    parent: int
    attempts: int
    progress: float
    messages: list[str]
    started: float
    ended: float | None


class Runs:
    def __init__(self, site: Site) -> None:
        self._index, self._state = site.index, site.state

    def exclusively(self, *, wait_seconds: float = 1) -> AbstractContextManager[None]:
        """Return the lock that is held by whichever process is training."""
        return training_lock(self._state, wait_seconds=wait_seconds)

    def drop_stale_checkpoints(self) -> None:
        kept = {self.checkpoints(run) for run in self.open()}
        for folder in set((self._state / "cache" / "checkpoints").glob("*")) - kept:
            shutil.rmtree(folder, ignore_errors=True)

    def checkpoints(self, run: Run) -> Path:
        """The id alone can recur, after an older index is put back."""
        return self._state / "cache" / "checkpoints" / f"{run.id}-{run.started:.6f}"

    def add(self, model: str, settings: dict[str, Any], last_revision: int, parent: int) -> Run:
        with self._index.transaction() as connection:
            row = connection.execute(
                "INSERT INTO runs (model, status, settings, last_revision, parent, started)"
                " VALUES (?, 'RUNNING', ?, ?, ?, ?) RETURNING id",
                (model, json.dumps(settings), last_revision, parent, time.time()),
            ).fetchone()
        return self.get(row[0])

    def get(self, run_id: int) -> Run:
        return self._select("WHERE id = ?", run_id)[0]

    def recent(self, count: int = 50) -> list[Run]:
        return self._select("ORDER BY id DESC LIMIT ?", count)[::-1]

    def open(self) -> list[Run]:
        return self._select("WHERE status = 'RUNNING' ORDER BY id")

    def latest(self, model: str) -> Run | None:
        return next(iter(self._select("WHERE model = ? ORDER BY id DESC LIMIT 1", model)), None)

    def count_crash(self, run_id: int) -> None:
        self._index.change("UPDATE runs SET attempts = attempts + 1 WHERE id = ?", run_id)

    def set_progress(self, run_id: int, progress: float) -> None:
        self._index.change("UPDATE runs SET progress = max(progress, ?) WHERE id = ?", progress, run_id)

    def say(self, run_id: int, message: str) -> None:
        self._index.change("UPDATE runs SET messages = json_insert(messages, '$[#]', ?) WHERE id = ?", message, run_id)

    def end(self, run_id: int, status: Status, message: str) -> None:
        self._index.change(
            "UPDATE runs SET status = ?1, ended = ?2, messages = json_insert(messages, '$[#]', ?3),"
            " progress = iif(?1 = 'DONE', 1, progress) WHERE id = ?4 AND status = 'RUNNING'",
            status, time.time(), message, run_id,
        )  # fmt: skip

    def _select(self, clause: str, *values: Any) -> list[Run]:
        return [
            Run(**{**dict(row), "settings": json.loads(row["settings"]), "messages": json.loads(row["messages"])})
            for row in self._index.rows(f"SELECT * FROM runs {clause}", *values)
        ]
