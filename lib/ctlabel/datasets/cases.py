"""What an importer finds, and putting it into the store."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ctlabel.errors import Refusal
from ctlabel.imaging.label_files import Segments
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.selection import Selection
from ctlabel.imaging.volume import Volume
from ctlabel.store.overlaps import Form
from ctlabel.store.site import Site


@dataclass(frozen=True)
class Drawing:
    """A label with more to it than segments. In `unknown`, its author said nothing."""

    segments: Segments
    notes: Sequence[str] = ()
    unknown: Mask = EMPTY
    is_selected: bool = False  # whether the reader has already applied the selection


@dataclass(frozen=True)
class LabelledCase:
    """`image` is None where `name` is a study that the site already has. `segments` reads the label for its scan."""

    name: str
    image: Path | None
    source: str
    segments: Callable[[Volume], Segments | Drawing]
    patient: str = ""
    partial: bool = False
    searched_whole: bool = False  # an empty lesion then means that there is none
    outlined: bool = True
    form: Form = "flat"
    problem: str = ""
    slices: frozenset[str] = frozenset()  # the UIDs of slices that it was drawn on


@dataclass(frozen=True)
class Imported:
    name: str
    details: list[str]
    problem: str = ""


def import_cases(
    site: Site,
    cases: Iterable[LabelledCase],
    *,
    author: str,
    partial: bool = False,
    supersede: bool = True,
    selection: Selection | None = None,
) -> Iterator[Imported]:
    """Import each case. A bad one is reported, and the others go on."""
    site.studies.refresh(search_seconds=0)
    for case in cases:
        try:
            if case.problem:
                raise Refusal(case.problem)
            study = _study_of(site, case)
            read = case.segments(site.studies.volume(study))
            drawing = read if isinstance(read, Drawing) else Drawing(read)
            segments = (
                selection.of(drawing.segments, case.source)
                if selection and not drawing.is_selected
                else drawing.segments
            )
            if selection and selection.only and not segments:
                yield Imported(site.studies.title(study), [f"{case.source} has none of the chosen structures"])
                continue
            if not any(segments.values()) and not case.searched_whole:
                raise Refusal(f"{case.source} is empty.")
            entries = site.import_segments(
                study,
                segments,
                author=author,
                source=case.source,
                partial=partial or case.partial,
                empty_is_absent=case.searched_whole and not (partial or case.partial or drawing.unknown),
                outlined=case.outlined,
                form=case.form,
                supersede=supersede,
                unknown=drawing.unknown,
            )
            yield Imported(site.studies.title(study), [*map(str, entries), *drawing.notes])
        except Refusal as refusal:
            yield Imported(site.studies.title(case.name), [], str(refusal))


def _study_of(site: Site, case: LabelledCase) -> str:
    if case.image:
        return site.studies.add_file(case.image, case.name, case.patient)
    phases = [study.id for study in site.studies.all() if study.id.startswith(f"{case.name}-")] if case.slices else []
    fitting = [
        study
        for study in phases
        if (series := site.studies.volume(study).series) and case.slices & {one.instance_uid for one in series.slices}
    ]
    if phases and len(fitting) != 1:
        raise Refusal(
            f"{case.source} does not say which phase it belongs to; give --study, one of {', '.join(phases)}."
        )
    return fitting[0] if fitting else site.study_named(case.name)
