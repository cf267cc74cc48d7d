"""The parts of the step to format 2 that are not plain SQL."""

import sqlite3
from collections import defaultdict
from pathlib import Path

from ctlabel.files import checksum


def finish(connection: sqlite3.Connection, state: Path) -> None:
    _join_copies(connection)
    for model, number in connection.execute("SELECT model, number FROM versions").fetchall():
        if (path := state / "models" / model / f"{number}.safetensors").exists():
            query = "UPDATE versions SET checksum = ? WHERE model = ? AND number = ?"
            connection.execute(query, (checksum(path), model, number))


def _join_copies(connection: sqlite3.Connection) -> None:
    """Choose one current label where format 1 kept separate ones for copies of a scan.

    A listed copy comes before a missing one, a person's work before a model's, a whole label before a partial one, and
    then the later before the earlier. The others stay in the history, and a disagreement is marked as a conflict.
    """
    latest: dict[tuple[str, str], dict[str, sqlite3.Row]] = defaultdict(dict)
    for row in connection.execute(
        "SELECT r.*, s.id IS NOT NULL AS listed FROM revisions r"
        " LEFT JOIN studies s ON s.id = r.study AND s.fingerprint = r.fingerprint AND s.present"
        " WHERE standing = 'label' ORDER BY r.id"
    ).fetchall():
        latest[row["fingerprint"], row["structure"]][row["study"]] = row
    for scan_and_structure, by_study in latest.items():
        *others, chosen = sorted(
            by_study.values(), key=lambda r: (r["listed"], r["source"] != "model", r["coverage"] == "whole", r["id"])
        )
        if others:
            query = "UPDATE revisions SET standing = 'set_aside' WHERE fingerprint = ? AND structure = ? AND id > ?"
            connection.execute(query, (*scan_and_structure, chosen["id"]))
        for other in others:
            if other["mask"] != chosen["mask"] and other["source"] != "model":
                query = "UPDATE revisions SET conflict = ? WHERE id = ?"
                connection.execute(query, sorted((other["id"], chosen["id"])))
