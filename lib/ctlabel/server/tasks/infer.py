"""One MONAI Label infer task for every model, and one for `saved`. What they serve becomes the lease's base."""

import tempfile
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from monailabel.interfaces.tasks.infer_v2 import InferTask

from ctlabel.catalog.structures import BOXES, BY_NAME, in_drawing_order
from ctlabel.engine.engine import Engine
from ctlabel.engine.prelabels import Prelabels
from ctlabel.engine.result import Result
from ctlabel.errors import Refusal
from ctlabel.files import writing_to
from ctlabel.imaging.boxes import ellipsoids
from ctlabel.imaging.formats import SEGMENTATION_EXTENSION
from ctlabel.imaging.label_files import has_layers
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.volume import Volume
from ctlabel.pipelines.common.options import Option
from ctlabel.pipelines.common.pipeline import Pipeline
from ctlabel.server.clients import Client
from ctlabel.server.datastore import SiteDatastore
from ctlabel.store.bases import Base

RESULT_EXTENSIONS = (".nrrd", ".nii.gz", ".nii", ".mha", ".seg.nrrd")
# What viewers and MONAI Label add to every request. `save_label` is among them: a model's result is never stored.
VIEWER_KEYS = frozenset({
    "client", "client_id", "model", "image", "volume", "session_id", "description", "device", "label",
    "label_info", "label_names", "foreground", "background", "roi", "slice", "reset_state", "save_label", "label_tag",
    "restore_label_idx", "result_extension", "result_dtype", "result_compress", "strategy", "logging", "timeout",
    "check_client", "layered", "label_file", "selected_label_name",
})  # fmt: skip
# What a result shows its client, in the order in which it came about.
Served = list[dict[str, Base]]


def own_options(request: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in request.items() if key not in VIEWER_KEYS}


def points_in(request: Mapping[str, Any]) -> list[list[Any]]:
    """Return a request's foreground and background points."""
    points = [request.get(key) or [] for key in ("foreground", "background")]
    if not all(isinstance(given, list) for given in points):
        raise Refusal("foreground and background must be lists of [i, j, k] points.")
    return points


def viewer_config(options: Sequence[Option]) -> dict[str, Any]:
    """Viewers show a list as a menu whose first entry is the default."""
    return {
        o.name: sorted(o.choices, key=lambda choice: choice != o.default) if o.choices else o.default for o in options
    }


def viewer_help(options: Sequence[Option]) -> dict[str, str]:
    return {option.name: option.help for option in options}


class SiteTask(InferTask):
    runs_on_opening = False  # Slicer runs the first model whenever it opens a study

    def __init__(
        self, datastore: SiteDatastore, engine: Engine, kind: str, labels: Sequence[str], description: str
    ) -> None:
        super().__init__(kind, list(labels), 3, description)
        self._datastore, self._site, self._engine = datastore, datastore.site, engine

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """The caller deletes the file."""
        extension = request.get("result_extension") or RESULT_EXTENSIONS[0]
        if extension not in RESULT_EXTENSIONS:
            raise Refusal(f"result_extension must be one of {', '.join(RESULT_EXTENSIONS)}.")
        client = Client.in_request(request)
        study, volume = self._scan(request, client)
        result, served = self.serve(study, volume, client, request)
        path = Path(tempfile.gettempdir(), f"ctlabel-{uuid.uuid4().hex}{'.json' if self.draws_boxes else extension}")
        try:
            with writing_to(path), tempfile.TemporaryDirectory(prefix="ctlabel-") as private:
                draft = Path(private, path.name)
                if self.draws_boxes:
                    draft.write_text(result.markups(), encoding="utf-8")
                else:
                    result.write_label_map(draft, volume.stored_grid, durable=False)
                draft.chmod(0o600)
                draft.rename(path)
            if not self.draws_boxes and not has_layers(path):
                served[-1] = {name: replace(base, flattened=result.visible[name]) for name, base in served[-1].items()}
            self.remember(study, volume, client, served, request.get("check_client"))
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        return str(path), result.summary()

    @property
    def draws_boxes(self) -> bool:
        return self.type == "detection"

    def serve(self, study: str, volume: Volume, client: Client, request: dict[str, Any]) -> tuple[Result, Served]:
        """Return the result, and the bases that it gives the client."""
        raise NotImplementedError

    def remember(
        self, study: str, volume: Volume, client: Client, served: Served, check_client: Callable[[], None] | None
    ) -> None:
        """Record a result as shown, last of all, and only if its client is still waiting for it."""
        if check_client:
            check_client()
        for bases in served:
            self._site.openings.add_bases(client.key, study, volume, bases)

    def last_shown(self, volume: Volume, client: Client, structure: str) -> tuple[Mask | None, Served]:
        """Return the segment that clicks change, and the saved label if that has to be loaded for them.

        Slicer does not send the segment with a click, so all that is known is what it was last served or sent.
        """
        if (served := self._site.openings.last_base(client.key, volume, structure)) and not served.lost:
            return served.mask, []
        saved = self._site.labels.current_on_scan(volume.fingerprint, reader=client.author).get(structure)
        if saved is None or not self._site.labels.intact_mask(saved):
            return None, []
        base = self._site.as_base(saved)
        return base.mask, [{structure: base}]

    def _scan(self, request: dict[str, Any], client: Client) -> tuple[str, Volume]:
        open_scans = self._datastore.open_scans
        if isinstance(request.get("volume"), Volume):
            return open_scans.study_of(request["volume"]), request["volume"]
        if request.get("session_id"):
            volume = open_scans.volume(request["session_id"])
            return open_scans.study_of(volume, search=False), volume
        study, volume, _ = self._datastore.scan_for(client, str(request.get("image") or ""))
        self._site.openings.before_run(client.key, volume, named=client.named, may_be_opening=self.runs_on_opening)
        return study, volume


class ModelTask(SiteTask):
    def __init__(self, datastore: SiteDatastore, engine: Engine, prelabels: Prelabels, pipeline: Pipeline) -> None:
        super().__init__(datastore, engine, pipeline.kind, pipeline.labels, pipeline.description)
        self._pipeline, self._prelabels = pipeline, prelabels

    @property
    def is_slow(self) -> bool:
        return any(one.is_slow for one in self._pipeline.parts or [self._pipeline])

    def config(self) -> dict[str, Any]:
        return viewer_config(self._pipeline.options)

    def info(self) -> dict[str, Any]:
        """Slicer shows nothing of a result but its voxels, so the description carries the validation status."""
        validation = self._engine.validation(self._pipeline, self._engine.served(self._pipeline))
        return {
            **super().info(),
            "description": f"{self.description}. {validation}",
            "help": viewer_help(self._pipeline.options),
        }

    def serve(self, study: str, volume: Volume, client: Client, request: dict[str, Any]) -> tuple[Result, Served]:
        pipeline, clicking = self._pipeline, self._pipeline.kind == "deepgrow"
        points = points_in(request) if clicking else [[], []]
        if (
            clicking
            and request.get("label")
            and self._engine.catalog().standard_name(str(request["label"])) not in pipeline.labels
        ):
            # Slicer puts the answer into whichever segment is selected, in place of what was there.
            raise Refusal(f"{pipeline.name} draws {pipeline.labels[0]}; select that segment before you click.")
        options = own_options(request)
        previous, loaded = self.last_shown(volume, client, pipeline.labels[0]) if clicking else (None, [])
        # A result may rest on the study's saved labels, which a second reader must not see.
        is_blind = self._site.readings.is_blind(volume.fingerprint, client.author)
        would_tell = is_blind and any(self._engine.labels_behind(one, study) for one in pipeline.parts or [pipeline])
        is_usual = not (clicking or would_tell) and pipeline.are_defaults(options)
        ready = self._prelabels.get(pipeline, study, volume) if is_usual else None
        result = ready or self._engine.run(
            pipeline.name,
            volume,
            study=None if would_tell else study,
            options=options,
            points=points[0],
            background_points=points[1],
            previous=previous,
        )
        if ready:
            self._engine.keep_at_hand(ready)
        name = f"{result.model} {result.version}"
        masks = {BOXES: ellipsoids(result.boxes(), volume.grid, volume.name)} if self.draws_boxes else result.masks()
        if clicking:
            return result, [*loaded, {s: Base(mask, "clicks", name, coverage="lesions") for s, mask in masks.items()}]
        # A structure whose model refused the scan was not searched for, so its empty segment says nothing.
        makers = {BOXES: name} if self.draws_boxes else result.makers
        notes = [
            f"{revision.author} has corrected {structure} (revision {revision.id}); the model `saved` loads that."
            for structure, revision in self._site.labels.current_on_scan(
                volume.fingerprint, reader=client.author
            ).items()
            if structure in masks and revision.source != "model"
        ]
        result = replace(result, notes=[*result.notes, *notes]) if notes else result
        return result, [{s: Base(masks[s], "model", maker) for s, maker in makers.items()}]


class SavedTask(SiteTask):
    def __init__(self, datastore: SiteDatastore, engine: Engine, model_labels: Sequence[str]) -> None:
        super().__init__(
            datastore, engine, "segmentation", model_labels, "Every structure as last submitted, to resume work"
        )

    def info(self) -> dict[str, Any]:
        return {**super().info(), "labels": self.listed_labels()}

    def listed_labels(self) -> list[str]:
        """Names outside the structure table follow these in a result, for the studies that have them."""
        return in_drawing_order({*self.labels, *(name for name in self._site.labels.structures() if name in BY_NAME)})

    def serve(self, study: str, volume: Volume, client: Client, request: dict[str, Any]) -> tuple[Result, Served]:
        if unknown := own_options(request):
            raise Refusal(f"saved has no option {next(iter(unknown))[:40]!r}; it has none.")
        saved = self._site.saved(study, reader=client.author)
        layered = bool(request.get("layered")) or request.get("result_extension") == SEGMENTATION_EXTENSION
        result = self._engine.saved(study, volume, saved, self.listed_labels(), overlaps_kept=layered)
        # The result empties the viewer's other segments.
        return result, [{name: saved.get(name, Base(EMPTY, "saved")) for name in result.label_names}]
