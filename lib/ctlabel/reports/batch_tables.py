"""A batch's summary.csv, with a row for each study, and findings.csv, with one for each finding."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ctlabel.catalog.structures import Structures
from ctlabel.store.spreadsheet import write_csv

# Each study's id, status, problem and result. They are read afresh for each pass, so that none is held in memory.
Outcomes = Callable[[], Iterable[tuple[str, str, str, dict[str, Any]]]]
ABOUT = ("patient", "date", "series_description")
_PER_FINDING = ("label", "centre_lps_mm", "centre_ijk")


def write_batch_tables(
    folder: Path, outcomes: Outcomes, about: Mapping[str, Sequence[str]], catalog: Structures
) -> Counter[str]:
    """Write both tables, and return how many studies have each status. `about` has each study's `ABOUT` cells."""
    statuses, measured, fields = Counter[str](), dict[str, None](), dict[str, None]()
    for _, status, _, summary in outcomes():
        statuses[status] += 1
        measured |= dict.fromkeys(_of_result(summary, catalog))
        fields |= {name: None for finding in summary.get("findings", ()) for name in flat(finding)}

    def study_row(study: str, status: str, problem: str, summary: dict[str, Any]) -> list[object]:
        found, notes = _of_result(summary, catalog), " ".join(summary.get("notes", ()))
        return [
            study,
            status,
            problem,
            summary.get("model"),
            summary.get("version"),
            *map(found.get, measured),
            notes,
            *about[study],
        ]

    header = ("study", "status", "problem", "model", "version", *measured, "notes", *ABOUT)
    write_csv(folder / "summary.csv", header, (study_row(*outcome) for outcome in outcomes()))
    rows = (
        [study, *map(flat(one).get, fields), *about[study]]
        for study, _, _, summary in outcomes()
        for one in summary.get("findings", ())
    )
    write_csv(folder / "findings.csv", ("study", *fields, *ABOUT), rows)
    return statuses


def _of_result(summary: dict[str, Any], catalog: Structures) -> dict[str, object]:
    """A structure that was not looked for has empty cells, and no count of 0."""
    return (
        measurements(summary.get("drawn_by") or summary["label_names"], summary["findings"], catalog) if summary else {}
    )


def measurements(labels: Iterable[str], findings: Sequence[dict[str, Any]], catalog: Structures) -> dict[str, object]:
    """Return all that was measured of an organ; of lesions and regions their number, total volume and largest axes."""
    found: dict[str, object] = {}
    for label in labels:
        own = [finding for finding in findings if finding["label"] == label]
        if catalog.is_lesion(label) or label == "liver_roi":
            values = {"count": len(own), "volume_ml": sum(finding["volume_ml"] for finding in own)}
            for axis in ("long_axis_mm", "short_axis_mm") if catalog.is_lesion(label) else ():
                values[f"largest_{axis}"] = max((finding[axis] for finding in own), default=None)
        else:
            values = flat(
                {name: value for finding in own for name, value in finding.items() if name not in _PER_FINDING}
            )
        found |= {f"{label}_{name}": value for name, value in values.items()}
    return found


def flat(finding: dict[str, Any]) -> dict[str, Any]:
    """Return a finding with one value in each cell."""
    cells: dict[str, Any] = {}
    for name, value in finding.items():
        if isinstance(value, list):
            value = dict(zip("ijk" if name.endswith("ijk") else "xyz", value, strict=True))
        cells |= {f"{name}_{part}": one for part, one in value.items()} if isinstance(value, dict) else {name: value}
    return cells
