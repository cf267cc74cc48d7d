"""Where a labelling project stands, gathered from its index."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from statistics import median
from urllib.parse import urlencode

from ctlabel.catalog.structures import GRADES, in_drawing_order
from ctlabel.engine.agreement import agreement_rows
from ctlabel.engine.doubts import doubts_in
from ctlabel.engine.engine import Engine
from ctlabel.engine.registry import PIPELINES, trained_pipelines
from ctlabel.errors import Refusal
from ctlabel.learning.promotion import HeldOutScore, mean_scores
from ctlabel.learning.versions import Versions
from ctlabel.reports.team_page import (
    Annotator,
    Corrections,
    ModelState,
    Review,
    StructureProgress,
    StudyName,
    StudyRow,
    TeamPage,
    VersionScore,
)
from ctlabel.reports.thumbnail import thumbnail
from ctlabel.store.leases import LEASE_SECONDS
from ctlabel.store.patients import Patient
from ctlabel.store.reviews import Labelled
from ctlabel.store.revisions import Revision
from ctlabel.store.site import Site
from ctlabel.store.sources import Study

MAX_REVIEWS = 12
_AUTO_LABEL = re.compile(r"(\w+) ((?:classical|shipped|site|outside)-[\w.]+)")


def team_report(site: Site, *, viewer: str = "", reader: str = "") -> str:
    """Make one HTML page that needs nothing else. Studies link to OHIF at `viewer`, and `reader` is who will see it."""
    studies, current, patients = site.studies.all(), site.labels.all_current(), site.patients()
    names = {study.id: _name_of(study, patients[study.id], viewer) for study in studies}
    blind = site.readings.blind_scans(reader)
    history = [revision for revision in site.labels.history() if revision.study in current]
    kinds: dict[str, Counter[str]] = defaultdict(Counter)
    for revision in (r for revisions in site.labels.all_current(copies=True).values() for r in revisions.values()):
        if revision.voxels or revision.structure not in GRADES:
            kinds[revision.structure][revision.kind] += 1
    page = TeamPage(
        studies=len(studies),
        labelled=site.labels.labelled_count(),
        unreadable=[(names[study.id].text, study.problem) for study in studies if study.problem],
        structures=[StructureProgress(name, kinds[name]) for name in in_drawing_order(kinds)],
        annotators=_annotators(history),
        corrections=corrections_in(history),
        models=list(_models(site)),
        reviews=_reviews(site, current, names, {study.id for study in studies if study.fingerprint in blind}),
        rows=_studies(site, current, names, history),
        agreement=agreement_rows(site),
    )
    return page.html()


def _annotators(history: Sequence[Revision]) -> list[Annotator]:
    by_author = defaultdict(list)
    for revision in history:
        by_author[revision.author].append(revision)
    people = [
        Annotator(
            author,
            len({r.study for r in own}),
            Counter(r.kind for r in own),
            sum(r.conflict is not None for r in own),
            own[-1].time,
            _median_minutes(own),
        )
        for author, own in by_author.items()
    ]
    return sorted(people, key=lambda person: -person.studies)


def corrections_in(history: Sequence[Revision]) -> dict[str, list[Corrections]]:
    """By model, for each version in the order first used. Resumed work counts with the auto-label it began from."""
    by_id, origins, changed = {f"revision {r.id}": r for r in history}, dict[int, Revision](), dict[int, int]()
    latest: dict[tuple[str, str], dict[str, Revision]] = defaultdict(dict)
    for revision in history:
        earlier = by_id.get(revision.base)
        if _AUTO_LABEL.fullmatch(revision.base):
            origins[revision.id], changed[revision.id] = revision, revision.changed
        elif earlier and earlier.id in origins:
            origins[revision.id], changed[revision.id] = origins[earlier.id], changed[earlier.id] + revision.changed
        else:
            continue
        if revision.standing == "label":
            latest[origins[revision.id].base, revision.study][revision.structure] = revision
    shares: dict[str, list[float]] = defaultdict(list)
    for (base, _), revisions in latest.items():
        wrong, size = sum(changed[r.id] for r in revisions.values()), sum(r.voxels for r in revisions.values())
        shares[base].append(wrong / max(size, wrong, 1))
    by_model = defaultdict(list)
    for base, values in shares.items():
        model, version = base.split()
        if model not in PIPELINES or PIPELINES[model].kind != "deepgrow":
            by_model[model].append(
                Corrections(
                    version,
                    len(values),
                    values.count(0),
                    median(values),
                    sum(values) / len(values),
                    _median_minutes(r for r in history if r.id in origins and origins[r.id].base == base),
                )
            )
    return dict(by_model)


def _models(site: Site) -> Iterator[ModelState]:
    engine, versions = Engine(site), Versions(site)
    for pipeline in trained_pipelines(site):
        served, scores = engine.served(pipeline), []
        for version in versions.all(pipeline.name):
            held_out = [HeldOutScore(**score) for score in version.record["held_out"]]
            before, after = mean_scores(held_out, corrected=True) or (None, version.record.get("auc"))
            patients = len({score.patient for score in held_out if score.corrected}) or len(version.record["training"])
            scores.append(
                VersionScore(version.number, version.time, patients, before, after, version.record["verdict"])
            )
        yield ModelState(pipeline.name, served, engine.validation(pipeline, served), scores)


def _reviews(site: Site, current: Labelled, names: Mapping[str, StudyName], hidden: Set[str]) -> list[Review]:
    reviews: dict[str, Review] = {}
    for doubt in doubts_in(site, current):
        study = doubt.study
        if study not in reviews and study not in hidden and len(reviews) < MAX_REVIEWS:
            try:
                volume = site.studies.volume(study, keep=False)
                labels = site.labels.current(study, boxes=True)
                masks = {name: site.labels.mask(label) for name, label in labels.items() if name in doubt.structures}
                reviews[study] = Review(names[study], doubt.reason, thumbnail(volume, masks, doubt.structures))
            except Refusal as refusal:
                reviews[study] = Review(names[study], f"{doubt.reason} {refusal}", None)
    return list(reviews.values())


def _name_of(study: Study, patient: Patient, viewer: str) -> StudyName:
    text = study.title if not patient.known or patient.id in study.title else f"{patient.id} ({study.title})"
    if not (viewer and study.key.startswith("pacs:")):
        return StudyName(text, "")
    place = json.loads(study.location)
    query = urlencode({"StudyInstanceUIDs": place["study"], "SeriesInstanceUIDs": place["series"]})
    return StudyName(text, f"{viewer}/monai-label?{query}")


def _studies(
    site: Site, current: Labelled, names: Mapping[str, StudyName], history: Sequence[Revision]
) -> list[StudyRow]:
    """Describe each labelled study, the last worked on first."""
    verdicts, twice, rows = site.reviews.verdicts(), site.readings.read_twice(), []
    minutes = defaultdict[str, float](float)
    for (study, _), spent in _minutes(history).items():
        minutes[study] += spent
    for study, labels in current.items():
        last, returned = max(labels.values(), key=lambda label: label.id), verdicts.returned(labels.values())
        if twice.get(last.fingerprint) is False:
            state = "Two readings"
        else:
            is_approved = all(verdicts.word_for(label) == "approved" for label in labels.values())
            state = "Approved" if is_approved else "Returned" if returned else "To review"
        review = verdicts.on(returned[0]) if returned else None
        authors = sorted({label.author for label in labels.values()})
        rows.append(
            StudyRow(names[study], authors, state, review.comment if review else "", minutes.get(study), last.time)
        )
    return sorted(rows, key=lambda row: -row.time)


def _minutes(history: Iterable[Revision]) -> dict[tuple[str, str], float]:
    """Return the time from opening to last submit, by study and author. A study left open for hours does not count."""
    sittings = {(r.study, r.author, r.opened): r.time - r.opened for r in history if r.opened}
    minutes = defaultdict[tuple[str, str], float](float)
    for (study, author, _), seconds in sittings.items():
        if seconds < LEASE_SECONDS:
            minutes[study, author] += seconds / 60
    return minutes


def _median_minutes(history: Iterable[Revision]) -> float | None:
    return median(minutes.values()) if (minutes := _minutes(history)) else None
