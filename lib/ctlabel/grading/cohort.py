"""The patients whose liver grade is known: from lab values or, failing those, from an annotator."""

from collections.abc import Sequence
from dataclasses import dataclass

from ctlabel.catalog.structures import GRADES
from ctlabel.errors import Refusal
from ctlabel.pipelines.liver.grading import MIN_PATIENTS_A_GRADE, WORDS
from ctlabel.store.grades import set_by_people
from ctlabel.store.revisions import Revision
from ctlabel.store.site import Site


@dataclass(frozen=True)
class Member:
    """`painted` is the annotator's revision, if the grade is theirs. `time` is when the grade became known."""

    study: str
    patient: str
    grade: int
    time: float
    painted: Revision | None = None


def cohort_of(site: Site, *, approved: bool = False) -> tuple[list[Member], list[str]]:
    """One scan for each patient, as the patient is what gets graded and shuffled; and notes on what is left out."""
    patients, notes = site.patients(), []
    members = [Member(s, patients[s].id, lab.values.grade, lab.time) for s, lab in site.labs.matched(patients).items()]
    by_labs, unknown = {member.study for member in members}, 0
    for study, revisions in site.reviews.usable(site.labels.all_current(GRADES), approved=approved).items():
        if study in by_labs or not (painted := set_by_people(revisions)):
            continue
        if not patients[study].known:
            unknown += 1
        elif len(painted) > 1:
            notes.append(f"Skipped {study}: it is painted with more than one grade.")
        else:
            members.append(
                Member(study, patients[study].id, GRADES.index(painted[0].structure), painted[0].time, painted[0])
            )
    if unknown or (site.labs.last() and not any(patient.known for patient in patients.values())):
        notes.append("Studies without a known patient cannot be used; list them with their dates in patients.csv.")
    members.sort(key=lambda member: (member.painted is None, patients[member.study].date, member.study))
    latest = {member.patient.casefold(): member for member in members}
    return [latest[patient] for patient in sorted(latest)], notes


def check_size(members: Sequence[Member], grades: int, notes: Sequence[str] = ()) -> None:
    counts = [sum(min(member.grade, grades - 1) == grade for member in members) for grade in range(grades)]
    if min(counts) < MIN_PATIENTS_A_GRADE:
        have = ", ".join(f"{count} of {word} risk" for count, word in zip(counts, WORDS[grades], strict=True))
        needs = f"liver_grade needs scans of {MIN_PATIENTS_A_GRADE} known patients a grade. There are {have}."
        raise Refusal(" ".join([needs, "Import lab values with `ctlabel labs`, or paint grades.", *notes]))
