"""Scoring a model against a site's labels."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ctlabel.catalog.structures import BUILT_IN
from ctlabel.engine.engine import Engine
from ctlabel.engine.registry import pipeline_named
from ctlabel.errors import Damaged, Refusal, Unavailable
from ctlabel.imaging.mask import EMPTY, separate
from ctlabel.imaging.measuring import measure_lesion
from ctlabel.imaging.volume import Volume
from ctlabel.learning.planning import labelled_studies
from ctlabel.learning.splits import stored_roles
from ctlabel.learning.truth import truth_of
from ctlabel.learning.versions import SHIPPED
from ctlabel.metrics import froc, overlap
from ctlabel.pipelines.common.pipeline import Case, Pipeline, Truth
from ctlabel.pipelines.common.straightening import straightened
from ctlabel.reports.evaluation import CaseScore, Evaluation
from ctlabel.store.site import Site


def evaluate(
    site: Site,
    model: str,
    *,
    version: int | None = None,
    approved: bool = False,
    beside: Sequence[str] = (),
    tick: Callable[[int, int], None] = lambda done, total: None,
) -> Evaluation:
    """Score a model on every labelled patient that neither it nor those `beside` it were trained on.

    Accepted auto-labels are no reference.
    """
    engine, pipeline = Engine(site), pipeline_named(model, site)
    number = engine.served(pipeline) if version is None else version
    engine.check_ready(pipeline, number)
    engine.weights(pipeline, number)
    patients = site.patients()
    labelled, trained = labelled_studies(site, pipeline, approved=approved), set[str]()
    for one in (pipeline, *(pipeline_named(other, site) for other in beside if other != model)):
        if (number if one is pipeline else engine.served(one)) != SHIPPED:
            roles = stored_roles(site, one.learner.name, {study: patient.id for study, patient in patients.items()})
            trained |= {study for study in labelled if roles.get(patients[study].id) == "training"}
    accepted = {study for study, revisions in labelled.items() if all(r.kind == "accepted" for r in revisions.values())}
    studies = sorted(labelled.keys() - trained - accepted)
    report = Evaluation(
        model, pipeline.fixed_version or ("shipped" if number == SHIPPED else f"site-{number}"), pipeline.froc_rates
    )
    if trained:
        report.notes.append(f"Left out {len(trained)} studies of training patients.")
    if accepted - trained:
        report.notes.append(f"Left out {len(accepted - trained)} accepted auto-labels, which a model drew.")
    if partial := sum(
        all(r.kind == "partial" for r in labelled[s].values()) for s in studies if pipeline.kind != "deepgrow"
    ):
        report.notes.append(f"Left out {partial} partly annotated studies, in which a finding cannot be called false.")
    if unknown := sum(not patients[study].known for study in studies):
        report.notes.append(
            f"{unknown} studies have no known patient, and each counts as one; list them in patients.csv."
        )
    for done, study in enumerate(studies):
        tick(done, len(studies))
        try:
            volume = site.studies.volume(study, keep=False)
            revisions = {
                n: r for n, r in labelled[study].items() if r.fingerprint == volume.fingerprint and r.kind != "accepted"
            }
            _score_study(
                engine,
                pipeline,
                number,
                study,
                patients[study].id,
                volume,
                truth_of(site, revisions, volume, straight=True),
                report,
            )
        except Refusal as refusal:
            report.notes.append(f"Skipped {site.studies.title(study)}: {refusal}")
    if not report.cases and not report.scans:
        raise Refusal(" ".join([f"There are no labels to evaluate {model} on.", *report.notes]))
    return report


def _score_study(
    engine: Engine,
    pipeline: Pipeline,
    number: int,
    study: str,
    patient: str,
    volume: Volume,
    truth: dict[str, Truth],
    report: Evaluation,
) -> None:
    """A click model gets one click a lesion, in any of its voxels. Other models need a label of the whole scan."""
    clicking = pipeline.kind == "deepgrow"
    usable = {name: label for name, label in truth.items() if name in pipeline.learns and (label.complete or clicking)}
    outlined = {
        name: label.mask for name, label in usable.items() if label.outlined and (label.mask.any() or not clicking)
    }
    own_slices, volume = volume, volume.straight
    if outlined:
        rng = np.random.default_rng(0)
        lesions = [lesion for mask in outlined.values() for lesion in separate(mask)] if clicking else []
        clicks = [rng.choice(lesion.indices())[::-1] for lesion in lesions]
        points = own_slices.stored_grid.index_of(volume.grid.to_lps(np.reshape(clicks, (-1, 3)))).tolist()
        masks = dict.fromkeys(outlined, EMPTY)
        with _as_a_miss(study, report):
            started = time.perf_counter()
            masks = engine.run(pipeline.name, own_slices, study=study, points=points, version=number).masks()
            report.seconds.append(time.perf_counter() - started)
        for name, reference in outlined.items():
            result = own_slices.straightened_mask(masks[name]).full(reference.shape)
            distance = overlap.hd95_mm(result, reference, volume.grid.spacing_kji)
            rates = (overlap.sensitivity(result, reference), overlap.specificity(result, reference))
            lines = overlap.centreline_dice(result, reference) if pipeline.tubular else np.nan
            report.cases.append(
                CaseScore(study, patient, name, overlap.dice(result, reference), distance, *rates, lines)
            )
    if usable and not clicking and BUILT_IN.is_lesion(pipeline.labels[0]):
        findings: list[dict[str, Any]] | None = []
        with _as_a_miss(study, report):
            case = straightened(Case(own_slices, engine.structures(pipeline, own_slices, study)))
            findings = pipeline.every_finding(case, engine.weights(pipeline, number))
        if findings is not None:
            marks = np.reshape([[*one["centre_lps_mm"], one["confidence"]] for one in findings], (-1, 4))
            unsure = [truth[name].mask for name in pipeline.learner.also_reads if name in truth]
            report.scans.append(
                froc.match(patient, marks, balls([t.mask for t in usable.values()], volume), balls(unsure, volume))
            )


@contextmanager
def _as_a_miss(study: str, report: Evaluation) -> Iterator[None]:
    """Count a labelled scan that the model refuses as an empty result. Leaving it out would flatter the model."""
    try:
        yield
    except (Unavailable, Damaged):
        raise
    except Refusal as refusal:
        if (note := f"{study} counts as a miss, as the model refuses it: {refusal}") not in report.notes:
            report.notes.append(note)


def balls(masks: list[np.ndarray], volume: Volume) -> np.ndarray:
    """Rows of (x, y, z, diameter) for each separate lesion."""
    lesions = [measure_lesion(lesion, volume) for mask in masks for lesion in separate(mask)]
    return np.reshape([[*lesion["centre_lps_mm"], lesion["long_axis_mm"]] for lesion in lesions], (-1, 4))
