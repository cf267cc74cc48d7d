"""One site's studies and everything recorded about them."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ctlabel.errors import NotFound, Refusal, Unavailable
from ctlabel.imaging.boxes import LesionBox, ellipsoids, to_markups
from ctlabel.imaging.label_files import Segments
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.volume import Volume
from ctlabel.store.folder_source import FolderSource
from ctlabel.store.grades import set_by_people, settle_grades
from ctlabel.store.index import Index
from ctlabel.store.labels import Entry, Labels
from ctlabel.store.labs import Labs
from ctlabel.store.leases import Leases
from ctlabel.store.pacs.connection import SETTINGS_NAME, Pacs
from ctlabel.store.pacs.source import PacsSource
from ctlabel.store.patients import TABLE_NAME, Patient, patients_of
from ctlabel.store.rules import Base, Reading, interpret
from ctlabel.store.studies import Studies
from ctlabel.structures import BOXED, BOXES, GRADES, is_lesion

STATE_VARIABLE = "CTLABEL_STATE"


class Site:
    """`studies` is a folder of scans, a DICOMweb address, or a state folder whose pacs.json names one."""

    def __init__(self, studies: str | Path, state: Path | None = None) -> None:
        chosen = state or os.environ.get(STATE_VARIABLE)
        self.pacs: Pacs | None = None
        if str(studies).startswith(("http://", "https://")):
            self.pacs = Pacs.at(str(studies).strip())
            name = re.sub(r"[^\w.]+", "-", self.pacs.url.partition("://")[2])
            self.state = self.folder = Path(chosen or Path.home() / ".ctlabel" / name).resolve()
            self.location = self.pacs.url
        else:
            self.folder = Path(studies).expanduser().resolve()
            if not self.folder.is_dir():
                raise NotFound(f"The studies folder {studies} does not exist.")
            self.state = Path(chosen or self.folder / ".ctlabel").resolve()
            if (self.folder / SETTINGS_NAME).exists():
                self.pacs, self.state = Pacs.described_in(self.folder / SETTINGS_NAME), self.folder
            self.location = str(self.folder)
        self.index = Index(self.state)
        source = PacsSource(self.pacs, self.index, self.state) if self.pacs else FolderSource(self.folder, self.index)
        self.studies = Studies(self.index, self.state, source)
        self.labels = Labels(self.index, self.state)
        self.labs = Labs(self.index)
        self.leases = Leases(self.index, self.state)

    def refresh_if_reachable(self) -> None:
        """For work that needs only what is stored here. With the PACS down, the last listing stands."""
        with contextlib.suppress(Unavailable):
            self.studies.refresh()

    def patients(self) -> dict[str, Patient]:
        return patients_of(self.studies.all(), self.folder / TABLE_NAME)

    def saved(self, study: str) -> dict[str, Base]:
        """Every structure as last submitted. Read the study's volume first: that checks that the image is the same."""
        current = self.labels.current(study)
        overruled = set(GRADES) - {r.structure for r in set_by_people(current)} if set_by_people(current) else ()
        return {
            name: Base(self.labels.mask(r), "saved", f"revision {r.id}", r.id, complete=r.kind != "partial")
            for name, r in current.items()
            if name not in overruled
        }

    def submit(
        self, study: str, volume: Volume, segments: Segments, *, client: str, author: str, exact: bool = False
    ) -> list[Entry]:
        """A viewer's submit, read against what that viewer was served. It is on disk when this returns."""
        self.leases.check_same_image(client, study, volume)
        segments = self.labels.as_first_spelt(segments)
        bases = {name: served for name, served in self.leases.bases(client, study, volume).items() if name != BOXES}
        readings = interpret(segments, bases, self.leases.model_results(study, volume), exact=exact)
        if not any(segments.values()) and not any(r.kind or r.reason == "unchanged" for r in readings.values()):
            raise Refusal(f"Every segment is empty, so nothing was saved for {study}. Run a model or paint first.")
        return self._record(study, volume, settle_grades(readings, bases, self.labels.current(study)), client, author)

    def submit_boxes(
        self, study: str, volume: Volume, boxes: Sequence[LesionBox], *, client: str, author: str
    ) -> list[Entry]:
        """Boxes are a label of their own, and leave the outlines of the same lesions alone."""
        self.leases.check_same_image(client, study, volume)
        bases, drawn = (
            self.leases.bases(client, study, volume, BOXES),
            {BOXES: ellipsoids(boxes, volume.grid, volume.name)},
        )
        reading = interpret(drawn, bases, self.leases.model_results(study, volume), exact=True)[BOXES]
        if reading.kind is None and reading.reason != "unchanged":
            raise Refusal(
                f"There is no box, so nothing was saved for {study}. To submit segments, choose another model."
            )
        return self._record(
            study, volume, {BOXES: replace(reading, outlined=False, boxes=to_markups(boxes, BOXED))}, client, author
        )

    def _record(
        self, study: str, volume: Volume, readings: Mapping[str, Reading], client: str, author: str
    ) -> list[Entry]:
        entries = self.labels.record(study, volume, readings, author)
        shown = {
            e.structure: Base(
                e.reading.mask, "submit", f"revision {e.revision.id}", e.revision.id, e.revision.kind != "partial"
            )
            for e in entries
            if e.revision
        }
        self.leases.add_bases(client, study, volume, shown)
        self.leases.release(client, study)
        return entries

    def import_segments(
        self,
        study: str,
        segments: Mapping[str, Mask],
        *,
        author: str,
        source: str,
        partial: bool = False,
        empty_is_absent: bool = False,
        outlined: bool = True,
        exact: bool = False,
        supersede: bool = True,
    ) -> list[Entry]:
        """Labels from a file. What is saved already serves as the base, so importing an export changes nothing."""
        volume = self.studies.volume(study)
        segments = self.labels.as_first_spelt(segments)
        saved = {name: base for name, base in self.saved(study).items() if name in segments}
        bases = {name: [replace(base, origin="submit", revision=None, complete=True)] for name, base in saved.items()}
        readings = interpret(segments, bases, exact=exact)
        for name, reading in readings.items():
            kind = "partial" if partial and reading.kind else reading.kind
            if empty_is_absent and is_lesion(name) and not segments[name] and reading.reason != "unchanged":
                kind = "absent"
            readings[name] = replace(reading, kind=kind, base=f"import of {source}", outlined=outlined)
        readings = settle_grades(readings, bases, self.labels.current(study))
        return self.labels.record(study, volume, readings, author, supersede=supersede)
