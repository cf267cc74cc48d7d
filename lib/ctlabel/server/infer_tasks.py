"""One MONAI Label infer task for every model, and one for `saved`. What they serve becomes the lease's base."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monailabel.interfaces.tasks.infer_v2 import InferTask

from ctlabel.engine.engine import Engine
from ctlabel.engine.prelabels import Prelabels
from ctlabel.engine.result import Result
from ctlabel.errors import Refusal
from ctlabel.imaging.boxes import ellipsoids
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.volume import Volume
from ctlabel.imaging.writing import write_labels
from ctlabel.pipelines.common.options import Option
from ctlabel.pipelines.common.pipeline import Pipeline
from ctlabel.server.clients import Client
from ctlabel.server.datastore import SiteDatastore
from ctlabel.store.rules import Base
from ctlabel.structures import BOXES, BY_NAME, in_drawing_order, standard_name

RESULT_EXTENSIONS = (".nrrd", ".nii.gz", ".nii", ".mha", ".seg.nrrd")
# What viewers and MONAI Label add to every request. `save_label` is among them: a model's result is never stored.
VIEWER_KEYS = frozenset({
    "client", "client_id", "model", "image", "volume", "shown", "session_id", "description", "device", "label",
    "label_info", "label_names", "foreground", "background", "roi", "slice", "reset_state", "save_label", "label_tag",
    "restore_label_idx", "result_extension", "result_dtype", "result_compress", "strategy", "logging", "timeout",
})  # fmt: skip


def own_options(request: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in request.items() if key not in VIEWER_KEYS}


def viewer_config(options: Sequence[Option]) -> dict[str, Any]:
    """Viewers show a list as a menu whose first entry is the default."""
    return {
        o.name: sorted(o.choices, key=lambda choice: choice != o.default) if o.choices else o.default for o in options
    }


def viewer_help(options: Sequence[Option]) -> dict[str, str]:
    return {option.name: option.help for option in options}


class SiteTask(InferTask):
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
        result = self.serve(*self._scan(request, client), client, request)
        as_boxes = self.type == "detection"
        with tempfile.NamedTemporaryFile(prefix="ctlabel-", suffix=".json" if as_boxes else extension) as reserved:
            path = Path(reserved.name)
        if as_boxes:
            path.write_text(result.markups(), encoding="utf-8")
        else:
            write_labels(result.upright_labels, result.volume.stored_grid, result.label_names, path, durable=False)
        return str(path), result.summary()

    def serve(self, study: str, volume: Volume, client: Client, request: dict[str, Any]) -> Result:
        raise NotImplementedError

    def _scan(self, request: dict[str, Any], client: Client) -> tuple[str, Volume]:
        open_scans = self._datastore.open_scans
        if isinstance(request.get("volume"), Volume):
            return open_scans.study_of(request["volume"]), request["volume"]
        if request.get("session_id"):
            scan = open_scans.get(request["session_id"])
            return scan.study, open_scans.volume(scan)
        study = self._site.leases.resolve(client.key, str(request.get("image") or ""))
        return study, self._site.studies.volume(study)


class ModelTask(SiteTask):
    def __init__(self, datastore: SiteDatastore, engine: Engine, prelabels: Prelabels, pipeline: Pipeline) -> None:
        super().__init__(datastore, engine, pipeline.kind, pipeline.labels, pipeline.description)
        self._pipeline, self._prelabels = pipeline, prelabels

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

    def serve(self, study: str, volume: Volume, client: Client, request: dict[str, Any]) -> Result:
        pipeline, clicking = self._pipeline, self._pipeline.kind == "deepgrow"
        points = [request.get(key) or [] for key in ("foreground", "background")] if clicking else [[], []]
        if not all(isinstance(given, list) for given in points):
            raise Refusal("foreground and background must be lists of [i, j, k] points.")
        if clicking and request.get("label") and standard_name(str(request["label"])) not in pipeline.labels:
            # Slicer puts the answer into whichever segment is selected, in place of what was there.
            raise Refusal(f"{pipeline.name} draws {pipeline.labels[0]}; select that segment before you click.")
        options = own_options(request)
        ready = None if clicking or not pipeline.are_defaults(options) else self._prelabels.get(pipeline, study, volume)
        result = ready or self._engine.run(
            pipeline.name,
            volume,
            study=study,
            options=options,
            points=points[0],
            background_points=points[1],
            previous=self._shown(study, volume, client, request) if clicking else None,
        )
        if ready:
            self._engine.keep_at_hand(ready)
        name = f"{result.model} {result.version}"
        as_boxes = pipeline.kind == "detection"
        masks = {BOXES: ellipsoids(result.boxes(), volume.grid, volume.name)} if as_boxes else result.masks()
        bases = {
            s: Base(mask, "clicks" if clicking else "model", name, complete=not clicking) for s, mask in masks.items()
        }
        self._site.leases.add_bases(client.key, study, volume, bases)
        return result

    def _shown(self, study: str, volume: Volume, client: Client, request: dict[str, Any]) -> Mask | None:
        """The OHIF add-on says what it shows. Of Slicer, only what it was last served is known."""
        if isinstance(request.get("shown"), Mask):
            return request["shown"]
        structure = self._pipeline.labels[0]
        served = self._site.leases.bases(client.key, study, volume, structure).get(structure)
        return served[-1].mask if served else None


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

    def serve(self, study: str, volume: Volume, client: Client, request: dict[str, Any]) -> Result:
        if unknown := own_options(request):
            raise Refusal(f"saved has no option {next(iter(unknown))[:40]!r}; it has none.")
        bases = self._site.saved(study)
        result = self._engine.saved(study, volume, bases, self.listed_labels())
        self._site.leases.drop_bases(client.key, study, set(result.label_names) - bases.keys())
        self._site.leases.add_bases(client.key, study, volume, bases)
        return result
