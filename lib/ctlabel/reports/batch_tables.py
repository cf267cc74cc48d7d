"""A batch's summary.csv, with a row for each study, and findings.csv, with one for each finding."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from ctlabel.catalog.structures import Structures
from ctlabel.reports.spreadsheet import write_csv

# Each study's id, status, problem and result. They are read afresh for each pass, so that none is held in memory.
Outcomes = Callable[[], Iterable[tuple[str, str, str, dict[str, Any]]]]
_PER_FINDING = ("label", "centre_lps_mm", "centre_ijk")


def write_batch_tables(folder: Path, labels: Sequence[str], outcomes: Outcomes, catalog: Structures) -> Counter[str]:
    """Returns how many studies have each status."""
    statuses, measured, fields = Counter[str](), dict[str, None](), dict[str, None]()
    for _, status, _, summary in outcomes():
        statuses[status] += 1
        measured |= dict.fromkeys(_measurements(labels, summary, catalog))
        fields |= {name: None for finding in summary.get("findings", ()) for name in _flat(finding)}

    def study_row(study: str, status: str, problem: str, summary: dict[str, Any]) -> list[object]:
        found, notes = _measurements(labels, summary, catalog), " ".join(summary.get("notes", ()))
        return [study, status, problem, summary.get("model"), summary.get("version"), *map(found.get, measured), notes]

    header = ("study", "status", "problem", "model", "version", *measured, "notes")
    write_csv(folder / "summary.csv", header, (study_row(*outcome) for outcome in outcomes()))
    rows = (
        [study, *map(_flat(one).get, fields)]
        for study, _, _, summary in outcomes()
        for one in summary.get("findings", ())
    )
    write_csv(folder / "findings.csv", ("study", *fields), rows)
    return statuses


def _measurements(labels: Sequence[str], summary: dict[str, Any], catalog: Structures) -> dict[str, object]:
    """All that was measured of an organ; of lesions and regions their number, total volume and largest axes."""
    found: dict[str, object] = {}
    for label in labels if summary else ():
        own = [finding for finding in summary["findings"] if finding["label"] == label]
        if catalog.is_lesion(label) or label == "liver_roi":
            values = {"count": len(own), "volume_ml": sum(finding["volume_ml"] for finding in own)}
            for axis in ("long_axis_mm", "short_axis_mm") if catalog.is_lesion(label) else ():
                values[f"largest_{axis}"] = max((finding[axis] for finding in own), default=None)
        else:
            values = _flat(
                {name: value for finding in own for name, value in finding.items() if name not in _PER_FINDING}
            )
        found |= {f"{label}_{name}": value for name, value in values.items()}
    return found


def _flat(finding: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in finding.items():
        if isinstance(value, list):
            value = dict(zip("ijk" if name.endswith("ijk") else "xyz", value, strict=True))
        flat |= {f"{name}_{part}": one for part, one in value.items()} if isinstance(value, dict) else {name: value}
    return flat
