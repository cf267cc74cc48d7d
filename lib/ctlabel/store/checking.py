"""Verifying what a state folder holds."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from safetensors import SafetensorError, safe_open

from ctlabel.errors import Refusal
from ctlabel.files import checksum
from ctlabel.store.index import INDEX_NAME, Index
from ctlabel.store.labels import Labels
from ctlabel.store.mask_files import MaskFiles
from ctlabel.store.site import Site
from ctlabel.store.studies import UPLOAD_PREFIX

OHIF_FOLDER = "ohif"  # the state of `ctlabel ohif`, which is a site of its own inside the folder's


@dataclass
class Findings:
    """`intact` maps each stored file, by its path in the state folder, to a sound copy of it."""

    intact: dict[str, Path] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    lost: int = 0  # files with no sound copy


def states_in(state: Path) -> list[Path]:
    """List a state folder and any that it holds."""
    return [state, *([state / OHIF_FOLDER] if (state / OHIF_FOLDER / INDEX_NAME).exists() else [])]


def check_files(index: Index, state: Path) -> Findings:
    """Verify the index, and every mask and weights file in `state` that it names."""
    findings = Findings()
    if (verdict := index.rows("PRAGMA integrity_check(1)")[0][0]) != "ok":
        findings.problems.append(f"{state / INDEX_NAME} is corrupt: {verdict}")
        findings.lost += 1
    _check_masks(index, state, findings)
    for model, number, expected in index.rows("SELECT model, number, checksum FROM versions"):
        name = f"models/{model}/{number}.safetensors"
        if _are_weights(state / name, expected):
            findings.intact[name] = state / name
        else:
            findings.problems.append(f"{state / name} is missing or corrupt. It is version {number} of {model}.")
            findings.lost += 1
    return findings


def check_uploads(site: Site) -> list[str]:
    """Read each scan that was submitted from a viewer's own disk, as the state folder may have its only copy."""
    problems = []
    for study in site.studies.all():
        if study.key.startswith(UPLOAD_PREFIX):
            try:
                site.studies.read(study)
            except Refusal:
                problems.append(f"{site.studies.plain_file(study)} is corrupt. It is the scan of {study.id}.")
    return problems


def stranded_labels(labels: Labels) -> list[str]:
    """Describe the current labels of each scan that is not among the studies."""
    by_scan = defaultdict(list)
    for revision in labels.stranded():
        by_scan[revision.fingerprint].append(revision)
    return [
        f"The labels of {own[-1].study} ({', '.join(r.structure for r in own)}) are stranded: no study was found with "
        "the scan that they were drawn on."
        for own in by_scan.values()
    ]


def _check_masks(index: Index, state: Path, findings: Findings) -> None:
    masks, served = MaskFiles(state / "masks"), MaskFiles(state / "served")
    query = "SELECT mask, MAX(id), study, structure FROM revisions WHERE mask IS NOT NULL GROUP BY mask ORDER BY 2"
    for name, revision, study, structure in index.rows(query):
        if masks.is_intact(name):
            findings.intact[f"masks/{name}"] = masks.folder / name
            continue
        problem = f"{masks.folder / name} is missing or corrupt. It is {structure} of {study}, revision {revision}."
        if served.is_intact(name):
            findings.intact[f"masks/{name}"] = served.folder / name
            findings.problems.append(f"{problem} A sound copy is in use; put {served.folder / name} in its place.")
        else:
            findings.problems.append(problem)
            findings.lost += 1


def _are_weights(path: Path, expected: str | None) -> bool:
    try:
        with safe_open(path, "np"):
            return expected in (None, checksum(path))
    except (OSError, SafetensorError):
        return False
