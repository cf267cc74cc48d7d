"""Where a labelling project stands, gathered from its index."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

from ctlabel.catalog.structures import BOXES, GRADES, in_drawing_order
from ctlabel.engine.engine import Engine
from ctlabel.engine.registry import PIPELINES, trained_pipelines
from ctlabel.errors import Refusal
from ctlabel.learning.appraisals import Appraisals
from ctlabel.learning.promotion import HeldOutScore, mean_scores
from ctlabel.learning.versions import Versions
from ctlabel.reports.team_page import (
    Annotator,
    Corrections,
    ModelState,
    Review,
    StructureProgress,
    TeamPage,
    VersionScore,
)
from ctlabel.reports.thumbnail import thumbnail
from ctlabel.store.revisions import Revision
from ctlabel.store.site import Site

MAX_REVIEWS = 12
LOW_SCORE = 0.8
_AUTO_LABEL = re.compile(r"(\w+) ((?:classical|shipped|site)-[\w.]+)")


def team_report(site: Site) -> str:
    """One HTML page that needs nothing else."""
    studies, current = site.studies.all(), site.labels.all_current()
    history = [revision for revision in site.labels.history() if revision.study in current]
    kinds: dict[str, Counter[str]] = defaultdict(Counter)
    for revision in (r for revisions in site.labels.all_current(copies=True).values() for r in revisions.values()):
        if revision.voxels or revision.structure not in GRADES:
            kinds[revision.structure][revision.kind] += 1
    page = TeamPage(
        studies=len(studies),
        labelled=site.labels.labelled_count(),
        unreadable=[(study.id, study.problem) for study in studies if study.problem],
        structures=[StructureProgress(name, kinds[name]) for name in in_drawing_order(kinds)],
        annotators=_annotators(history),
        corrections=corrections_in(history),
        models=list(_models(site)),
        reviews=_reviews(site, current, history),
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
                Corrections(version, len(values), values.count(0), median(values), sum(values) / len(values))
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


def _reviews(site: Site, current: dict[str, dict[str, Revision]], history: Sequence[Revision]) -> list[Review]:
    reviews: dict[str, Review] = {}
    for study, structures, reason in _doubts(site, current, history):
        if study not in reviews and len(reviews) < MAX_REVIEWS:
            try:
                volume = site.studies.volume(study, keep=False)
                masks = {
                    name: site.labels.mask(r)
                    for name, r in site.labels.current(study, boxes=True).items()
                    if name in structures
                }
                reviews[study] = Review(study, reason, thumbnail(volume, masks, structures))
            except Refusal as refusal:
                reviews[study] = Review(study, f"{reason} {refusal}", None)
    return list(reviews.values())


def _doubts(
    site: Site, current: dict[str, dict[str, Revision]], history: Sequence[Revision]
) -> Iterator[tuple[str, Sequence[str], str]]:
    """Most pressing first: open conflicts, labels that the served model cannot match, then the models' own doubt."""
    by_id, last = {revision.id: revision for revision in history}, {(r.study, r.structure): r for r in history}
    for (study, structure), revision in last.items():
        if revision.conflict in by_id:
            yield (
                study,
                [structure],
                f"{revision.author} and {by_id[revision.conflict].author} disagree on {structure}.",
            )
    versions, doubts = Versions(site), []
    for pipeline in trained_pipelines(site):
        served, structures = versions.served(pipeline.name), (*pipeline.learns, BOXES)
        for score in sorted(
            versions.get(pipeline.name, served).record["held_out"] if served else (), key=lambda s: s["after"]
        ):
            if score["after"] < LOW_SCORE and score["study"] in current:
                yield (
                    score["study"],
                    structures,
                    f"{pipeline.name} scores only {score['after']:.2f} against this label.",
                )
        appraised = [(a.uncertainty, study) for study, a in Appraisals(site, pipeline.name).all().items() if a]
        for rank, (_, study) in enumerate(sorted(appraised, reverse=True)):
            kinds = {r.kind for name, r in current.get(study, {}).items() if name in pipeline.learns}
            if kinds <= {"accepted"}:
                state = "Its auto-label was accepted unchanged" if kinds else "It is not labelled yet"
                reason = f"{state}, and it ranks {rank + 1} of {len(appraised)} in {pipeline.name}'s doubt."
                doubts.append(((not kinds, rank / len(appraised)), (study, pipeline.learns, reason)))
    yield from (doubt for _, doubt in sorted(doubts))
