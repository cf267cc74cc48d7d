"""What an importer finds, and putting it into the store."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ctlabel.errors import Refusal
from ctlabel.imaging.label_files import Segments
from ctlabel.imaging.volume import Volume
from ctlabel.store.labels import Entry
from ctlabel.store.site import Site


@dataclass(frozen=True)
class LabelledCase:
    """`image` is None where `name` is a study that the site already has. `segments` reads the label for its scan."""

    name: str
    image: Path | None
    source: str
    segments: Callable[[Volume], Segments]
    patient: str = ""
    searched_whole: bool = False  # an empty lesion then means that there is none
    outlined: bool = True


@dataclass(frozen=True)
class Imported:
    name: str
    entries: list[Entry]
    problem: str = ""


def import_cases(
    site: Site, cases: Iterable[LabelledCase], *, author: str, partial: bool = False, supersede: bool = True
) -> Iterator[Imported]:
    """A bad case is reported, and the others go on."""
    site.studies.refresh()
    for case in cases:
        try:
            study = site.studies.add_file(case.image, case.name) if case.image else case.name
            segments = case.segments(site.studies.volume(study))
            if not any(segments.values()) and not case.searched_whole:
                raise Refusal(f"{case.source} is empty.")
            if case.patient:
                site.studies.set_patient(study, case.patient)
            entries = site.import_segments(
                study,
                segments,
                author=author,
                source=case.source,
                partial=partial,
                empty_is_absent=case.searched_whole and not partial,
                outlined=case.outlined,
                supersede=supersede,
            )
            yield Imported(study, entries)
        except Refusal as refusal:
            yield Imported(case.name, [], str(refusal))
