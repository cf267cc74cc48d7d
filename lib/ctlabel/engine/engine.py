"""Running a model on a scan, with the served weights and the structures that it needs."""

import contextlib
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from cachetools import LRUCache

from ctlabel import __version__
from ctlabel.catalog.structures import BUILT_IN, BY_NAME, Structures
from ctlabel.engine.given_prompts import Points, upright_points
from ctlabel.engine.process_settings import set_for_models
from ctlabel.engine.registry import PIPELINES, SAVED, describer_of, outside_pipelines, pipeline_named, suppliers_of
from ctlabel.engine.result import Result, Source, combined
from ctlabel.errors import Damaged, NotFound, Refusal, ToolFailed, Unavailable
from ctlabel.imaging.hounsfield import check_unclipped
from ctlabel.imaging.mask import EMPTY, Mask, flatten, visible_parts
from ctlabel.imaging.measuring import measure
from ctlabel.imaging.volume import Volume
from ctlabel.learning.promotion import HeldOutScore, mean_scores
from ctlabel.learning.versions import SHIPPED, Versions, load_weights
from ctlabel.networks.weights import Weights
from ctlabel.parallel import Done, meanwhile, side_by_side
from ctlabel.pipelines.common.options import parse_options
from ctlabel.pipelines.common.pipeline import Case, Pipeline, describe_lesion
from ctlabel.pipelines.common.straightening import in_physical_space, placed, straightened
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

    @set_for_models()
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
        try:
            if pipeline.parts:
                return self._run_parts(pipeline, volume, study, chosen)
            clicks, background = upright_points(points, volume), upright_points(background_points, volume)
            return self._run(pipeline, Case(volume, {}, clicks, background, previous), study, chosen, version)
        except Refusal as refusal:
            # What is odd about the scan may be the true cause.
            if type(refusal) is Refusal and (notes := [note for note in volume.oddities if note not in str(refusal)]):
                raise Refusal(" ".join([str(refusal), *notes])) from refusal
            raise

    def _run(
        self, pipeline: Pipeline, case: Case, study: str | None, options: Mapping[str, Any], version: int | None
    ) -> Result:
        volume, number = case.volume, self.served(pipeline) if version is None else version
        self.check_ready(pipeline, number)
        check_unclipped(volume.hu, volume.name)
        weights = None if pipeline.is_classical(options) else self.weights(pipeline, number)
        case = replace(case, structures=self.structures(pipeline, volume, study))
        with meanwhile(lambda: (volume.notes, volume.fingerprint)):  # they are needed below, and are kept
            outcome = in_physical_space(lambda straight: pipeline.predict(straight, weights, options), case)
        source: Source = "classical" if weights is None else "shipped" if number == SHIPPED else "site"
        source = "outside" if pipeline.fixed_version else source
        result = Result(
            pipeline.name,
            f"classical-{__version__}" if source == "classical" else _version_name(pipeline, number),
            source,
            pipeline.labels,
            outcome.findings,
            [*volume.notes, *outcome.notes],
            pipeline.validation(source) if source == "classical" else self.validation(pipeline, number),
            volume,
            outcome.labels,
            outcome.overlapping,
        )
        if pipeline.are_defaults(options):
            self.keep_at_hand(result)
        return result

    def _run_parts(self, pipeline: Pipeline, volume: Volume, study: str | None, options: Mapping[str, Any]) -> Result:
        """Run each part of a combination. One that refuses the scan becomes a note, unless all do."""

        def run(part: Pipeline) -> Result | Refusal:
            own = {option.name: options[option.name] for option in part.options if option.name in options}
            try:
                # Only the masks are kept, as each label map is as large as the scan.
                return self.run(part.name, volume, study=study, options=own).as_part()
            except (Unavailable, Damaged):
                raise
            except Refusal as refusal:
                return refusal

        outcomes: dict[Pipeline, Result | Refusal] = {}
        for has_needs in (False, True):  # the first may supply what the others need
            parts = [part for part in pipeline.parts if bool(part.needs) == has_needs]
            outcomes |= zip(parts, self._each(run, parts), strict=True)
        results = [one for part in pipeline.parts if isinstance(one := outcomes[part], Result)]
        refusals = {part.name: one for part in pipeline.parts if isinstance(one := outcomes[part], Refusal)}
        if not results:
            raise next(iter(refusals.values()))
        notes = [f"{name} was left out: {refusal}" for name, refusal in refusals.items()]
        return combined(pipeline.name, pipeline.labels, results, notes)

    def _each(self, work: Callable[[Pipeline], Done], pipelines: Sequence[Pipeline]) -> list[Done]:
        """Do `work` for several models side by side. Other tools take turns, as each may need all of the memory."""
        suppliers = [suppliers_of(name, one, self.site)[0] for one in pipelines for name in one.needs]
        if any(one.is_slow for one in (*pipelines, *suppliers)):
            return [work(one) for one in pipelines]
        return side_by_side(work, pipelines)

    def findings(
        self, name: str, mask: Mask, volume: Volume, study: str | None, *, wait: bool = False
    ) -> list[dict[str, Any]]:
        """Measure a structure that anyone drew. An organ is one finding, and each lesion is its own.

        A nodule's side needs the lungs. Unless `wait` is set, it is given only if they are at hand.
        """
        if not self.catalog().is_lesion(name):
            whole = volume.straightened_mask(mask)
            return [placed({"label": name, **measure(whole, volume.straight)}, volume)] if mask else []
        describer, structures = describer_of(name), dict[str, Mask | None]()
        if describer and mask:
            for other in describer.uses:
                structures[other] = self._at_hand(other, describer, volume, study)
                if structures[other] is None and wait and not suppliers_of(other, describer, self.site)[0].is_slow:
                    with contextlib.suppress(Refusal):
                        structures[other] = self._drawn(other, describer, volume, study)[other]
        case = straightened(Case(volume, _filled(structures, volume)))
        describe = describer.describe if describer else describe_lesion
        return [placed(describe(name, one, case), volume) for one in volume.straightened_mask(mask).pieces()]

    def keep_at_hand(self, result: Result) -> None:
        """For the models that need its structures. It must be of the default options."""
        if result.model in _SUPPLIERS or result.source == "outside":
            masks = {name: mask for name, mask in result.masks().items() if name in BY_NAME}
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
            title = self.site.studies.title(study) if self.site else study
            raise NotFound(f"Nothing has been submitted for {title} yet; run a model to get a first label.")
        masks = {**dict.fromkeys(always, EMPTY), **{name: base.mask for name, base in bases.items()}}
        labels, names = flatten(masks, volume.hu.shape)
        findings = [
            one for name, base in bases.items() for one in self.findings(name, base.mask, volume, study, wait=True)
        ]
        version = f"revision-{max(base.revision or 0 for base in bases.values())}"
        notes = [f"{name} covers only the slices that the series had then." for name, b in bases.items() if b.slices]
        visible = masks if overlaps_kept else visible_parts(masks)
        if covered := [name for name in names if visible[name].count < masks[name].count]:
            notes.append(
                f"Smaller structures cover parts of {', '.join(covered)} in a label map; .seg.nrrd keeps overlaps."
            )
        makers = dict.fromkeys(bases, f"{SAVED} {version}")
        return Result(
            SAVED, version, "saved", tuple(names), findings, notes, "As last submitted.", volume, labels, masks, makers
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
        if number == SHIPPED and pipeline.is_trainable and pipeline.learner.shipped is None:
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
        pipeline.check(volume.straight)
        masks = {name: self._at_hand(name, pipeline, volume, study) for name in (*pipeline.needs, *pipeline.uses)}
        # A model supplies only the structures that it is asked for first, although it may draw others too.
        sources = {name: suppliers_of(name, pipeline, self.site)[0] for name, mask in masks.items() if mask is None}
        asked: dict[Pipeline, str] = {}
        for name in pipeline.needs:
            if name in sources:
                asked.setdefault(sources[name], name)
        drawings = self._each(lambda source: self._drawn(asked[source], pipeline, volume, study), list(asked))
        for source, drawn in zip(asked, drawings, strict=True):
            masks |= {name: drawn.get(name) for name in sources if sources[name] == source}
        return _filled(masks, volume)

    def versions_behind(self, pipeline: Pipeline) -> dict[str, int]:
        """The served version of this model and of each that supplies it."""
        users = pipeline.parts or [pipeline]
        suppliers = [
            supplier for user in users for name in user.needs for supplier in suppliers_of(name, user, self.site)
        ]
        return {one.learner.name: self.served(one) for one in (*users, *suppliers)}

    def weights_behind(self, pipeline: Pipeline) -> list[tuple[str, int, str | None]]:
        """Identify the weights of `versions_behind`, for the key of a cache."""
        tools = {name: tool.fixed_version for name, tool in outside_pipelines(self.site).items()} if self.site else {}
        return [
            (model, number, tools.get(model) or (self._versions.checksum(model, number) if self._versions else None))
            for model, number in sorted(self.versions_behind(pipeline).items())
        ]

    def labels_behind(self, pipeline: Pipeline, study: str | None) -> dict[str, Revision]:
        """The people's labels that a result for this study rests on."""
        current = self.site.labels.current(study) if self.site and study else {}
        return {n: r for n, r in current.items() if n in (*pipeline.needs, *pipeline.uses) and r.kind != "partial"}

    def _drawn(self, structure: str, user: Pipeline, volume: Volume, study: str | None) -> dict[str, Mask]:
        *preferred, default = suppliers_of(structure, user, self.site)
        for supplier in preferred:
            with contextlib.suppress(Refusal):
                return self.run(supplier.name, volume, study=study).masks()
        try:
            return self.run(default.name, volume, study=study).masks()
        except Refusal as refusal:
            if structure in user.may_lack and not isinstance(refusal, Damaged | Unavailable | ToolFailed):
                return dict.fromkeys(user.may_lack, EMPTY)
            if isinstance(refusal, ToolFailed) or not user.needs_in_view or user.needs_in_view in str(refusal):
                raise
            raise Refusal(f"No {user.needs_in_view} is in view for {user.name}. {refusal}") from refusal

    def _at_hand(self, structure: str, user: Pipeline, volume: Volume, study: str | None) -> Mask | None:
        revision = self.labels_behind(user, study).get(structure)
        if self.site and revision and revision.fingerprint == volume.fingerprint:
            return self.site.labels.mask(revision)
        supplier = suppliers_of(structure, user, self.site)[0]
        with self._supplied_lock:
            return self._supplied.get(
                (volume.fingerprint, volume.grid, supplier.name, _version_name(supplier, self.served(supplier))), {}
            ).get(structure)

    def validation(self, pipeline: Pipeline, number: int) -> str:
        """What that version has and has not been shown to do."""
        if pipeline.parts:
            return " ".join(f"{part.name}: {self.validation(part, self.served(part))}" for part in pipeline.parts)
        if self._versions is None or number == SHIPPED:
            return pipeline.validation("shipped")
        record = self._versions.get(pipeline.learner.name, number).record
        if "evidence" in record:
            return f"Trained at this site. It beat chance ({record['evidence']}); it has had no outside test."
        if "validation" in record:
            return record["validation"]
        scores = [HeldOutScore(**score) for score in record["held_out"]]
        patients, means = len({s.patient for s in scores if s.corrected}), mean_scores(scores, corrected=True)
        made = "Retrained" if pipeline.learner.shipped else "Trained"
        if not means:
            return f"{made} at this site. It has not been scored, as no test patient had a corrected label."
        scored = f"It scored {means[1]:.3f} on the corrected labels of {patients} test patient(s)"
        return f"{made} at this site. {scored}. That score also chose this version, so it has had no independent test."


def _filled(masks: Mapping[str, Mask | None], volume: Volume) -> dict[str, np.ndarray]:
    """Return the masks as arrays of the scan's size; none at all if one is missing."""
    known = {name: mask for name, mask in masks.items() if mask is not None}
    return {name: mask.full(volume.hu.shape) for name, mask in known.items()} if len(known) == len(masks) else {}


def _version_name(pipeline: Pipeline, number: int) -> str:
    return pipeline.fixed_version or (f"shipped-{__version__}" if number == SHIPPED else f"site-{number}")
