"""Running a model on a scan, with the served weights and the structures that it needs."""

import contextlib
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from cachetools import LRUCache

from ctlabel import __version__
from ctlabel.catalog.structures import BUILT_IN, Structures
from ctlabel.engine.given_prompts import Points, upright_points
from ctlabel.engine.registry import PIPELINES, SAVED, pipeline_named, suppliers_of
from ctlabel.engine.result import Result, Source, findings_of
from ctlabel.errors import Damaged, NotFound, Refusal, Unavailable
from ctlabel.imaging.mask import EMPTY, Mask, flatten, visible_parts
from ctlabel.imaging.volume import Volume
from ctlabel.learning.promotion import HeldOutScore, mean_scores
from ctlabel.learning.versions import SHIPPED, Versions, load_weights
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.options import parse_options
from ctlabel.pipelines.common.pipeline import Case, Pipeline
from ctlabel.store.bases import Base
from ctlabel.store.revisions import Revision
from ctlabel.store.site import Site

SUPPLIED_CACHE_BYTES = 150_000_000
_SUPPLIERS = {one.name for user in PIPELINES.values() for name in user.needs for one in suppliers_of(name, user)}


class Engine:
    """Without a site, it serves the shipped weights and knows no labels. `pinned` versions outlast a promotion."""

    def __init__(self, site: Site | None = None, pinned: Mapping[str, int] | None = None) -> None:
        self.site, self._pinned = site, pinned or {}
        self._versions = Versions(site) if site else None
        self._supplied: LRUCache[tuple[object, ...], dict[str, Mask]] = LRUCache(
            SUPPLIED_CACHE_BYTES,
            lambda masks: min(sum(m.voxels.nbytes + 1000 for m in masks.values()), SUPPLIED_CACHE_BYTES),
        )
        self._supplied_lock = threading.Lock()

    def run(
        self,
        model: str,
        volume: Volume,
        *,
        study: str | None = None,
        options: Mapping[str, Any] | None = None,
        points: Points = (),
        background_points: Points = (),
        previous: Mask | None = None,
        version: int | None = None,
    ) -> Result:
        """Points are (i, j, k) on the input's own grid. `version` picks another than the served one."""
        pipeline = pipeline_named(model, self.site)
        chosen = parse_options(pipeline.options, options or {}, model)
        if pipeline.kind != "deepgrow" and (len(points) or len(background_points)):
            raise Refusal(f"{model} takes no points; it labels the whole scan.")
        clicks, background = upright_points(points, volume), upright_points(background_points, volume)
        number = self.served(pipeline) if version is None else version
        self.check_ready(pipeline, number)
        weights = None if pipeline.is_classical(chosen) else self.weights(pipeline, number)
        outcome = pipeline.predict(
            Case(volume, self.structures(pipeline, volume, study), clicks, background, previous), weights, chosen
        )
        source: Source = "classical" if weights is None else "shipped" if number == SHIPPED else "site"
        validation = pipeline.validation(source) if source == "classical" else self.validation(pipeline, number)
        name = f"classical-{__version__}" if source == "classical" else _version_name(number)
        result = Result(
            pipeline.name,
            name,
            source,
            pipeline.labels,
            outcome.findings,
            outcome.notes,
            validation,
            volume,
            outcome.labels,
            outcome.overlapping,
        )
        if pipeline.are_defaults(chosen):
            self.keep_at_hand(result)
        return result

    def keep_at_hand(self, result: Result) -> None:
        """For the models that need its structures. It must be of the default options."""
        if result.model in _SUPPLIERS:
            masks = result.masks()
            with self._supplied_lock:
                self._supplied[result.volume.fingerprint, result.volume.grid, result.model, result.version] = masks

    def saved(
        self,
        study: str,
        volume: Volume,
        bases: Mapping[str, Base],
        always: Sequence[str] = (),
        *,
        overlaps_kept: bool = False,
    ) -> Result:
        """Make a result of the saved label. The names in `always` keep their place even where nothing is saved.

        A note names what its label map hides, unless the caller says that it will keep the overlaps.
        """
        if not bases:
            raise NotFound(f"Nothing has been submitted for {study} yet; run a model to get a first label.")
        masks = {**dict.fromkeys(always, EMPTY), **{name: base.mask for name, base in bases.items()}}
        (labels, names), catalog = flatten(masks, volume.hu.shape), self.catalog()
        findings = [
            finding for name, base in bases.items() for finding in findings_of(name, base.mask, volume, catalog)
        ]
        version = f"revision-{max(base.revision or 0 for base in bases.values())}"
        notes = [f"{name} covers only the slices that the series had then." for name, b in bases.items() if b.slices]
        visible = masks if overlaps_kept else visible_parts(masks)
        if covered := [name for name in names if visible[name].count < masks[name].count]:
            notes.append(
                f"Smaller structures cover parts of {', '.join(covered)} in a label map; .seg.nrrd keeps overlaps."
            )
        return Result(
            SAVED, version, "saved", tuple(names), findings, notes, "As last submitted.", volume, labels, masks
        )

    def catalog(self) -> Structures:
        return self.site.definitions.structures() if self.site else BUILT_IN

    def served(self, pipeline: Pipeline) -> int:
        name = pipeline.learner.name
        return (
            self._pinned[name] if name in self._pinned else self._versions.served(name) if self._versions else SHIPPED
        )

    def check_ready(self, pipeline: Pipeline, number: int) -> None:
        """A model that ships no weights refuses until the site has its own."""
        if number == SHIPPED and pipeline.learner.shipped is None:
            tried = self._versions.all(pipeline.name)[-1:] if self._versions else []
            last = [f"Its last training: {version.record['verdict']}" for version in tried]
            raise Refusal(" ".join([f"{pipeline.name} has no model to serve.", pipeline.validation("shipped"), *last]))

    def weights(self, pipeline: Pipeline, number: int) -> Weights:
        return (
            self._versions.weights(pipeline.learner, number)
            if self._versions
            else load_weights(pipeline.learner.shipped)
        )

    def structures(self, pipeline: Pipeline, volume: Volume, study: str | None) -> dict[str, np.ndarray]:
        """From a person's label where there is one, else from a model. Empty if one that it `uses` is missing."""
        pipeline.check(volume)
        masks = {name: self._at_hand(name, pipeline, volume, study) for name in (*pipeline.needs, *pipeline.uses)}
        for name in pipeline.needs:
            if masks[name] is None:
                drawn = self._drawn(name, pipeline, volume, study)
                masks = {other: drawn.get(other) if mask is None else mask for other, mask in masks.items()}
        if any(mask is None for mask in masks.values()):
            return {}
        return {name: mask.full(volume.hu.shape) for name, mask in masks.items() if mask is not None}

    def versions_behind(self, pipeline: Pipeline) -> dict[str, int]:
        """The served version of this model and of each that supplies it."""
        suppliers = [supplier for name in pipeline.needs for supplier in suppliers_of(name, pipeline)]
        return {one.learner.name: self.served(one) for one in (pipeline, *suppliers)}

    def weights_behind(self, pipeline: Pipeline) -> list[tuple[str, int, str | None]]:
        """Identify the weights of `versions_behind`, for the key of a cache."""
        return [
            (model, number, self._versions.checksum(model, number) if self._versions else None)
            for model, number in sorted(self.versions_behind(pipeline).items())
        ]

    def labels_behind(self, pipeline: Pipeline, study: str | None) -> dict[str, Revision]:
        """The people's labels that a result for this study rests on."""
        current = self.site.labels.current(study) if self.site and study else {}
        return {n: r for n, r in current.items() if n in (*pipeline.needs, *pipeline.uses) and r.kind != "partial"}

    def _drawn(self, structure: str, user: Pipeline, volume: Volume, study: str | None) -> dict[str, Mask]:
        *preferred, default = suppliers_of(structure, user)
        for supplier in preferred:
            with contextlib.suppress(Refusal):
                return self.run(supplier.name, volume, study=study).masks()
        try:
            return self.run(default.name, volume, study=study).masks()
        except Refusal as refusal:
            if structure in user.may_lack and not isinstance(refusal, Damaged | Unavailable):
                return dict.fromkeys(user.may_lack, EMPTY)
            if not user.needs_in_view or user.needs_in_view in str(refusal):
                raise
            raise Refusal(f"No {user.needs_in_view} is in view for {user.name}. {refusal}") from refusal

    def _at_hand(self, structure: str, user: Pipeline, volume: Volume, study: str | None) -> Mask | None:
        revision = self.labels_behind(user, study).get(structure)
        if self.site and revision and revision.fingerprint == volume.fingerprint:
            return self.site.labels.mask(revision)
        supplier = suppliers_of(structure, user)[0]
        with self._supplied_lock:
            return self._supplied.get(
                (volume.fingerprint, volume.grid, supplier.name, _version_name(self.served(supplier))), {}
            ).get(structure)

    def validation(self, pipeline: Pipeline, number: int) -> str:
        """What that version has and has not been shown to do."""
        if self._versions is None or number == SHIPPED:
            return pipeline.validation("shipped")
        record = self._versions.get(pipeline.learner.name, number).record
        if "evidence" in record:
            return f"Trained at this site. It beat chance ({record['evidence']}); it has had no outside test."
        scores = [HeldOutScore(**score) for score in record["held_out"]]
        patients, means = len({s.patient for s in scores if s.corrected}), mean_scores(scores, corrected=True)
        scored = (
            f"It scored {means[1]:.3f} on the corrected labels of {patients} held-out patient(s)"
            if means
            else "It is unscored"
        )
        made = "Retrained" if pipeline.learner.shipped else "Trained"
        return f"{made} at this site. {scored}, which also chose it; it has had no independent test."


def _version_name(number: int) -> str:
    return f"shipped-{__version__}" if number == SHIPPED else f"site-{number}"
