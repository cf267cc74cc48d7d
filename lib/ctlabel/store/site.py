"""One site's studies and everything recorded about them."""

import contextlib
import os
import re
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ctlabel.catalog.names import name_key
from ctlabel.catalog.structures import GRADES
from ctlabel.errors import NotFound, Refusal, Unavailable
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.volume import Volume
from ctlabel.store.accounts import Accounts
from ctlabel.store.bases import Base
from ctlabel.store.definitions import Definitions
from ctlabel.store.entries import Entry
from ctlabel.store.folder_source import FolderSource
from ctlabel.store.grades import set_by_people
from ctlabel.store.growth import carry_labels
from ctlabel.store.index import Index
from ctlabel.store.labels import Labels
from ctlabel.store.labs import Labs
from ctlabel.store.leases import Leases
from ctlabel.store.openings import Openings
from ctlabel.store.overlaps import Form
from ctlabel.store.pacs.connection import SETTINGS_NAME, Pacs
from ctlabel.store.pacs.source import PacsSource
from ctlabel.store.patients import TABLE_NAME, Patient, patients_of, unmatched_rows
from ctlabel.store.readings import Readings
from ctlabel.store.reviews import Reviews
from ctlabel.store.revisions import Revision
from ctlabel.store.studies import SEARCH_SECONDS, Studies
from ctlabel.store.study_ids import MAX_ID_LENGTH
from ctlabel.store.submits import Submits

STATE_VARIABLE = "CTLABEL_STATE"


@dataclass(frozen=True)
class Place:
    """Where a site is. `folder` holds its patients.csv, and `location` is what to give as --studies."""

    location: str
    folder: Path
    state: Path
    pacs: Pacs | None = None

    @classmethod
    def of(cls, studies: str | Path, state: Path | None = None) -> "Place":
        """`studies` is a folder of scans, a DICOMweb address, or a state folder whose pacs.json names one."""
        chosen = state or os.environ.get(STATE_VARIABLE)
        if str(studies).startswith(("http://", "https://")):
            pacs = Pacs.at(str(studies).strip())
            name = re.sub(r"[^\w.]+", "-", pacs.url.partition("://")[2])
            folder = Path(chosen or Path.home() / ".ctlabel" / name).resolve()
            return cls(pacs.url, folder, folder, pacs)
        folder = Path(studies).expanduser().resolve()
        if not folder.is_dir():
            raise NotFound(f"The studies folder {studies} does not exist.")
        if (folder / SETTINGS_NAME).exists():
            return cls(str(folder), folder, folder, Pacs.described_in(folder / SETTINGS_NAME))
        return cls(str(folder), folder, Path(chosen or folder / ".ctlabel").resolve())


class Site:
    def __init__(self, studies: str | Path, state: Path | None = None) -> None:
        place = Place.of(studies, state)
        self.location, self.folder, self.state, self.pacs = place.location, place.folder, place.state, place.pacs
        self.index = Index(self.state)
        self.labels = Labels(self.index, self.state)
        source = PacsSource(self.pacs, self.index, self.state) if self.pacs else FolderSource(self.folder, self.index)
        self.studies = Studies(self.index, self.state, source, partial(carry_labels, self.index, self.labels))
        self.definitions = Definitions(self.index)
        self.labs = Labs(self.index)
        self.leases = Leases(self.index)
        self.openings = Openings(self.index, self.state)
        self.submits = Submits(self.labels, self.openings, self.definitions)
        self.accounts, self.reviews = Accounts(self.index), Reviews(self.index)
        self.readings = Readings(self.index, self.labels)

    def refresh_if_reachable(self, *, search_seconds: float = SEARCH_SECONDS) -> None:
        """For work that needs only what is stored here. With the PACS down, the last listing stands."""
        with contextlib.suppress(Unavailable):
            self.studies.refresh(search_seconds=search_seconds)

    def patients(self) -> dict[str, Patient]:
        return patients_of(self.studies.all(), self.folder / TABLE_NAME)

    def patient_notes(self) -> list[str]:
        return unmatched_rows(self.studies.all(), self.folder / TABLE_NAME)

    def study_named(self, name: str) -> str:
        """Return the id of the study with this id, or of the only study of this patient. It may be a missing one."""
        if (study := self.studies.find(name)) and study.present:
            return name
        self.refresh_if_reachable()
        if self.studies.find(name):
            return name
        own = [
            s for s, patient in self.patients().items() if patient.known and patient.id.casefold() == name.casefold()
        ]
        if len(own) > 1:
            titles = "; ".join(map(self.studies.title, own[:10]))
            raise Refusal(f"The patient {name} has {len(own)} studies; name one by its id: {titles}.")
        if not own:
            raise NotFound(f"There is no study {name[:MAX_ID_LENGTH]!r}; `ctlabel history` lists them.")
        return own[0]

    def scan_for(self, client: str, name: str, *, submitting: bool = False) -> tuple[str, Volume]:
        """Return the study that a client means by a name, and its scan.

        A viewer means the scan that it opened, even if the file has been renamed since. A program that opened nothing
        means whatever has that name now, but cannot submit a label for another scan than it last worked on.
        """
        meant = self.openings.meant_by(client, name)
        if meant is None or not (meant.opened or submitting):
            return name, self.studies.volume(name)
        if submitting and meant.ambiguous_until > time.time():
            raise Refusal(
                f"Two different scans were opened as {name} under this client id, so your label could be for either. "
                "Save your segmentation to a file, put your name in Client ID, and open the study again."
            )
        volume = None
        with contextlib.suppress(NotFound):
            volume = self.studies.volume(meant.study)
        if volume and volume.fingerprint == meant.fingerprint:
            return meant.study, volume
        if (meant.opened or not volume) and (moved := self.studies.holding(meant.fingerprint)):
            return moved
        self.openings.give_up(client, meant.fingerprint)
        raise Refusal(
            f"The image of {meant.study} was {'replaced' if volume else 'removed'} after you opened it, so your label "
            "may not fit. Save your segmentation to a file, then open the study again."
        )

    def saved(self, study: str, structures: Collection[str] | None = None, reader: str = "") -> dict[str, Base]:
        """Read every structure as last submitted. Read the study's volume first, to confirm which scan it holds."""
        revisions = self.saved_revisions(study, reader).items()
        return {name: self.as_base(r) for name, r in revisions if structures is None or name in structures}

    def as_base(self, label: Revision) -> Base:
        return Base(self.labels.mask(label), "saved", f"revision {label.id}", label.id, label.coverage, label.slices)

    def saved_revisions(self, study: str, reader: str = "") -> dict[str, Revision]:
        """Return the current revisions that a viewer is shown: a person's grade leaves out a model's."""
        current = self.labels.current(study, reader=reader)
        overruled = set(GRADES) - {r.structure for r in set_by_people(current)} if set_by_people(current) else ()
        return {name: revision for name, revision in current.items() if name not in overruled}

    def submit(
        self, study: str, volume: Volume, segments: Mapping[str, Mask], *, client: str, author: str, form: Form = "flat"
    ) -> list[Entry]:
        """Store a viewer's submit, read against what that viewer was served. It is on disk when this returns."""
        return self.submits.record(
            study, self.submits.of_segments(client, volume, segments, form, author=author), author
        )

    def withdraw(self, study: str, structures: Sequence[str] | None, author: str) -> list[Revision]:
        """Take structures back to "not annotated"; None stands for every segment. The study's scan may be missing."""
        stranded = {r.structure: r for r in self.labels.stranded() if r.study == study}
        labels = stranded | self.labels.current(study, boxes=True)
        if structures is None:
            structures = list(self.labels.current(study))
        by_key, catalog = {name_key(name): label for name, label in labels.items()}, self.definitions.structures()
        chosen = [labels.get(name) or by_key.get(name_key(catalog.standard_name(name))) for name in structures]
        if not chosen or None in chosen:
            wanted = f"of {structures[chosen.index(None)][:100]!r} " if chosen else ""
            others = f"; it has {', '.join(labels)}" if labels else ""
            raise NotFound(f"{study} has no label {wanted}to withdraw{others}.")
        return self.labels.withdraw(filter(None, chosen), author)

    def import_segments(self, study: str, segments: Mapping[str, Mask], **how: Any) -> list[Entry]:
        """Store labels from a file; `Submits.import_segments` has the options."""
        return self.submits.import_segments(study, self.studies.volume(study), segments, **how)
