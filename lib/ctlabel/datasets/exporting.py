"""Running an export: choosing the labels, and leaving either a folder with them or nothing."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ctlabel.catalog.names import name_key
from ctlabel.catalog.structures import BOXES, in_drawing_order
from ctlabel.errors import Refusal, TooLarge
from ctlabel.files import write_text
from ctlabel.imaging.label_files import MAX_SEGMENTS
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.volume import Volume
from ctlabel.store.checking import stranded_labels
from ctlabel.store.revisions import Revision
from ctlabel.store.site import Site
from ctlabel.store.spreadsheet import write_csv
from ctlabel.store.study_ids import file_names

KEY_NAME = "studies.csv"


@dataclass(frozen=True)
class Chosen:
    """What to export. `labels` has each study's revisions by structure."""

    structures: list[str]
    labels: dict[str, dict[str, Revision]]
    file_names: dict[str, str]

    def read(self, site: Site, study: str) -> tuple[Volume, dict[str, Mask]]:
        """Return a study's scan and masks on a rectangular grid, which is all that other tools can read."""
        volume = site.studies.volume(study, keep=False)
        masks = {name: base.mask for name, base in site.saved(study, self.labels[study]).items()}
        if not masks:
            raise Refusal("its image was replaced after it was labelled.")
        return volume.straight, {name: volume.straightened_mask(mask) for name, mask in masks.items()}


# Writes the chosen labels into a folder, and yields each study with the reason why it was left out, or an empty one.
Exporter = Callable[[Site, Chosen, Path], Iterator[tuple[str, str]]]


def export_labels(
    site: Site,
    exporter: Exporter,
    folder: Path,
    structures: Sequence[str] = (),
    *,
    limit: int | None = None,
    approved: bool = False,
    with_rejected: bool = False,
    with_key: bool = True,
) -> dict[str, str]:
    """Return each labelled study with the reason why it was left out, or an empty one."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise Refusal(f"{folder} is not empty; export into a new folder, so that nothing is overwritten.")
    if folder.resolve().is_relative_to(site.folder) and not folder.resolve().is_relative_to(site.state):
        raise Refusal(f"{folder} is inside the studies folder, where the copies would be listed as new studies.")
    site.refresh_if_reachable()
    every = site.labels.all_current()
    current = every if with_rejected and not approved else site.reviews.usable(every, approved=approved)
    if every and not current:
        raise Refusal("No label has been approved yet." if approved else "Every label has been returned by a reviewer.")
    wanted, names, patients = _wanted(site, current, structures), file_names(current), site.patients()
    boxed = {study: revisions[BOXES] for study, revisions in current.items() if BOXES in revisions.keys() & wanted}
    wanted -= {BOXES}
    labels = {study: {name: r for name, r in current[study].items() if name in wanted} for study in sorted(current)}
    outlined = [study for study in labels if labels[study]][: limit or None]
    first_new = next((one for one in reversed([folder, *folder.parents]) if not one.exists()), None)
    for study, revision in boxed.items():
        write_text(folder / "labels" / "boxes" / f"{names[study]}.mrk.json", revision.boxes or "")
    chosen = Chosen(in_drawing_order(wanted), labels, {study: names[study] for study in outlined})
    problems = dict.fromkeys(boxed, "") | dict(exporter(site, chosen, folder))
    if not boxed and all(problems.values()):
        shutil.rmtree(first_new or folder, ignore_errors=True)
        if first_new is None:
            folder.mkdir(exist_ok=True)
        reasons = [f"Left out {site.studies.title(study)}: {problem}" for study, problem in problems.items()]
        raise Refusal("\n".join([*reasons, f"Exported 0 of {len(problems)} labelled studies, so nothing was written."]))
    if with_key:
        rows = (
            (names[study], study, *patients[study].cells(), site.studies.get(study).description)
            for study, problem in problems.items()
            if not problem
        )
        write_csv(folder / KEY_NAME, ("file", "study", "patient", "date", "series_description"), rows)
    return problems


def _wanted(site: Site, current: dict[str, dict[str, Revision]], structures: Sequence[str]) -> set[str]:
    stored, catalog = (
        {name: name for revisions in current.values() for name in revisions},
        site.definitions.structures(),
    )
    if not stored:
        raise Refusal(" ".join([f"{site.location} has no labels to export.", *stranded_labels(site.labels)]))
    by_key = {name_key(name): name for name in stored}
    asked = {name: stored.get(name) or by_key.get(name_key(catalog.standard_name(name))) for name in structures}
    if unknown := [name for name, found in asked.items() if found is None]:
        raise Refusal(f"No study has a label of {unknown[0]!r}; there are labels of {', '.join(stored)}.")
    wanted = set(filter(None, asked.values())) or set(stored)
    if len(wanted - {BOXES}) > MAX_SEGMENTS:
        raise TooLarge(
            f"There are {len(wanted)} structures, and a label map holds {MAX_SEGMENTS}; choose with --structure."
        )
    return wanted
