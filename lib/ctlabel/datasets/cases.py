"""What an importer finds, and putting it into the store."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ctlabel.errors import Refusal
from ctlabel.imaging.label_files import Segments
from ctlabel.imaging.volume import Volume
from ctlabel.store.overlaps import Form
from ctlabel.store.site import Site


@dataclass(frozen=True)
class LabelledCase:
    """`image` is None where `name` is a study that the site already has. `segments` reads the label for its scan."""

    name: str
    image: Path | None
    source: str
    segments: Callable[[Volume], Segments]
    patient: str = ""
    partial: bool = False
    searched_whole: bool = False  # an empty lesion then means that there is none
    outlined: bool = True
    form: Form = "flat"
    note: str = ""
    problem: str = ""


@dataclass(frozen=True)
class Imported:
    name: str
    details: list[str]
    problem: str = ""


def import_cases(
    site: Site, cases: Iterable[LabelledCase], *, author: str, partial: bool = False, supersede: bool = True
) -> Iterator[Imported]:
    """A bad case is reported, and the others go on."""
    site.studies.refresh(search_seconds=0)
    for case in cases:
        try:
            if case.problem:
                raise Refusal(case.problem)
            study = (
                site.studies.add_file(case.image, case.name, case.patient)
                if case.image
                else site.study_named(case.name)
            )
            segments = case.segments(site.studies.volume(study))
            if not any(segments.values()) and not case.searched_whole:
                raise Refusal(f"{case.source} is empty.")
            entries = site.import_segments(
                study,
                segments,
                author=author,
                source=case.source,
                partial=partial or case.partial,
                empty_is_absent=case.searched_whole and not (partial or case.partial),
                outlined=case.outlined,
                form=case.form,
                supersede=supersede,
            )
            yield Imported(study, [*map(str, entries), *filter(None, [case.note])])
        except Refusal as refusal:
            yield Imported(case.name, [], str(refusal))
