"""Which labels are likeliest to be wrong, and why. All of it comes from the index, so that it is quick."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ctlabel.catalog.structures import BOXES
from ctlabel.engine.registry import trained_pipelines
from ctlabel.learning.appraisals import Appraisals
from ctlabel.learning.versions import Versions
from ctlabel.store.reviews import Labelled
from ctlabel.store.site import Site

LOW_SCORE = 0.8
MIN_FOR_USUAL_SIZE, ODD_SPREADS, MIN_ODD_RATIO = 8, 3.5, 1.5
HASTY_SECONDS = 10


@dataclass(frozen=True)
class Doubt:
    study: str
    structures: Sequence[str]
    reason: str


def review_queue(site: Site, reviewer: str = "") -> list[str]:
    """List the studies that wait for a verdict: those in doubt, then the oldest, and last the reviewer's own work."""
    current, verdicts = site.labels.all_current(), site.reviews.verdicts()
    twice, blind = site.readings.read_twice(), site.readings.blind_scans(reviewer)
    is_own = {}
    for study, labels in current.items():
        fingerprint = next(iter(labels.values())).fingerprint
        unjudged = [label for label in labels.values() if not verdicts.on(label)]
        if (unjudged or twice.get(fingerprint) is False) and (fingerprint in twice or fingerprint not in blind):
            is_own[study] = bool(unjudged) and all(label.author == reviewer for label in unjudged)
    order = dict.fromkeys([*(doubt.study for doubt in doubts_in(site, current)), *current])
    readable = set(site.studies.readable())
    return sorted((study for study in order if study in is_own and study in readable), key=is_own.__getitem__)


def doubts_about(site: Site, study: str) -> list[str]:
    return [doubt.reason for doubt in doubts_in(site, site.labels.all_current()) if doubt.study == study]


def doubts_in(site: Site, current: Labelled) -> Iterator[Doubt]:
    """Yield the most pressing first. What a reviewer has judged is in no doubt, unless it was read again."""
    twice, verdicts = site.readings.read_twice(), site.reviews.verdicts()
    for study, labels in current.items():
        if twice.get(next(iter(labels.values())).fingerprint) is False:
            yield Doubt(study, list(labels), "It has two readings to decide between.")
    for source in (_conflicts, _odd_sizes, _poor_matches, _hasty, _model_doubts):
        for doubt in source(site, current):
            meant = [label for name, label in current.get(doubt.study, {}).items() if name in doubt.structures]
            if not (meant and all(map(verdicts.on, meant))):
                yield doubt


def _conflicts(site: Site, current: Labelled) -> Iterator[Doubt]:
    study_of = {label.fingerprint: study for study, labels in current.items() for label in labels.values()}
    query = (
        "SELECT r.fingerprint, r.structure, r.author, o.author FROM revisions r JOIN revisions o ON o.id = r.conflict"
        " WHERE r.id = (SELECT MAX(id) FROM revisions WHERE fingerprint = r.fingerprint AND structure = r.structure)"
    )
    for fingerprint, structure, one, other in site.index.rows(query):
        if fingerprint in study_of:
            yield Doubt(study_of[fingerprint], [structure], f"{one} and {other} disagree on {structure}.")


def _odd_sizes(site: Site, current: Labelled) -> Iterator[Doubt]:
    """Find the organs that are far larger or smaller than the site's others, the oddest first."""
    query = "SELECT fingerprint, json_extract(grid, '$.spacing_mm') FROM scans"
    voxel_ml = {scan: math.prod(json.loads(spacing)) / 1000 for scan, spacing in site.index.rows(query) if spacing}
    catalog, sizes, odd = site.definitions.structures(), defaultdict[str, dict[str, float]](dict), []
    for study, labels in current.items():
        for name, label in labels.items():
            if label.voxels and label.coverage == "whole" and label.fingerprint in voxel_ml:
                sizes[name][study] = label.voxels * voxel_ml[label.fingerprint]
    for name, by_study in sizes.items():
        if catalog.kind_of(name) == "organ" and len(by_study) >= MIN_FOR_USUAL_SIZE:
            usual = float(np.median(list(by_study.values())))
            gaps = np.abs(np.log(np.array(list(by_study.values())) / usual))
            limit = max(ODD_SPREADS * 1.48 * float(np.median(gaps)), math.log(MIN_ODD_RATIO))
            for (study, size), gap in zip(by_study.items(), gaps, strict=True):
                if gap > limit:
                    reason = f"Its {name} is {size:,.1f} mL, where {usual:,.1f} mL is usual here."
                    odd.append((gap / limit, Doubt(study, [name], reason)))
    return (doubt for _, doubt in sorted(odd, key=lambda one: -one[0]))


def _poor_matches(site: Site, current: Labelled) -> Iterator[Doubt]:
    versions = Versions(site)
    for pipeline in trained_pipelines(site):
        served = versions.served(pipeline.name)
        scores = versions.get(pipeline.name, served).record["held_out"] if served else ()
        for score in sorted(scores, key=lambda score: score["after"]):
            if score["after"] < LOW_SCORE and score["study"] in current:
                reason = f"{pipeline.name} scores only {score['after']:.2f} against this label."
                yield Doubt(score["study"], (*pipeline.learns, BOXES), reason)


def _model_doubts(site: Site, current: Labelled) -> Iterator[Doubt]:
    doubts = []
    for pipeline in trained_pipelines(site):
        appraised = [(a.uncertainty, study) for study, a in Appraisals(site, pipeline.name).all().items() if a]
        for rank, (_, study) in enumerate(sorted(appraised, reverse=True)):
            kinds = {r.kind for name, r in current.get(study, {}).items() if name in pipeline.learns}
            if kinds <= {"accepted"}:
                state = "Its auto-label was accepted unchanged" if kinds else "It is not labelled yet"
                reason = f"{state}, and it ranks {rank + 1} of {len(appraised)} in {pipeline.name}'s doubt."
                doubts.append(((not kinds, rank / len(appraised)), Doubt(study, pipeline.learns, reason)))
    return (doubt for _, doubt in sorted(doubts, key=lambda one: one[0]))


def _hasty(site: Site, current: Labelled) -> Iterator[Doubt]:
    for study, labels in current.items():
        hasty = [n for n, r in labels.items() if r.source == "model" and r.opened and r.time - r.opened < HASTY_SECONDS]
        if hasty:
            yield Doubt(study, hasty, f"Its auto-label was accepted within {HASTY_SECONDS} seconds of opening it.")
