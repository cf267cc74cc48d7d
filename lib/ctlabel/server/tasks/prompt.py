"""The model `prompt` behind Slicer's SmartEdit and Scribbles panels, for whichever segment is selected."""

import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from ctlabel.catalog.structures import BUILT_IN
from ctlabel.engine.engine import Engine
from ctlabel.engine.given_prompts import point_strokes, upright_boxes
from ctlabel.engine.prompting import UNNAMED, run_prompt, structure_named
from ctlabel.engine.registry import PROMPTER, SCRIBBLES, click_model_for
from ctlabel.engine.result import Result
from ctlabel.errors import Refusal
from ctlabel.imaging.grid import Box
from ctlabel.imaging.label_files import BACKGROUND_SCRIBBLES, FOREGROUND_SCRIBBLES, has_layers, read_segments
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.volume import Volume
from ctlabel.pipelines.common.prompts import Prompts
from ctlabel.server.clients import Client
from ctlabel.server.datastore import SiteDatastore, checked_label_info
from ctlabel.server.tasks.infer import Served, SiteTask, own_options, points_in, viewer_config, viewer_help
from ctlabel.store.bases import PROMPTED, Base
from ctlabel.store.overlaps import Overlaps, under_scribbles
from ctlabel.store.rules import coverage_of

SERIES_KEPT_BYTES = 200_000_000


class _PromptTask(SiteTask):
    def __init__(self, datastore: SiteDatastore, engine: Engine, kind: str, how: str) -> None:
        super().__init__(datastore, engine, kind, [], f"{PROMPTER.description}, {how}")

    def config(self) -> dict[str, Any]:
        return viewer_config(PROMPTER.options)

    def info(self) -> dict[str, Any]:
        missing = PROMPTER.missing()
        description = f"{self.description}. {PROMPTER.validation(is_classical=bool(missing))} {missing}"
        return {**super().info(), "description": description.strip(), "help": viewer_help(PROMPTER.options)}

    def answer(
        self, volume: Volume, structure: str, prompts: Prompts, options: dict[str, Any]
    ) -> tuple[Result, Served]:
        result = run_prompt(self._engine, volume, structure, prompts, options)
        clicker = None if prompts.boxes or self.type == "scribbles" else click_model_for(structure)
        name = clicker.name if clicker else f"{PROMPTED} with {result.version}"
        return result, [{structure: self._base_of(structure, result.masks()[structure], name)}]

    def _base_of(self, structure: str, mask: Mask, name: str) -> Base:
        """Prompted lesions of a built-in kind may not be all that there are, as their model was not asked to search.

        A site's own may have no model yet, and need whole labels to get one, so they count as if painted.
        """
        kind = self._engine.catalog().kind_of(structure)
        coverage, slices = (
            ("lesions", None) if BUILT_IN.is_lesion(structure) else coverage_of(mask, None, is_organ=kind == "organ")
        )
        return Base(mask, "clicks", name, coverage=coverage, slices=slices)


class PromptTask(_PromptTask):
    """SmartEdit sends all points of the segment and its one box, but not the segment.

    So the task keeps each series of prompts, with the segment as it was before the first, and the last answer.
    """

    def __init__(self, datastore: SiteDatastore, engine: Engine) -> None:
        super().__init__(datastore, engine, "deepgrow", "with points and a box")
        self._series: LRUCache[tuple[str, ...], tuple[Prompts, str]] = LRUCache(
            SERIES_KEPT_BYTES, lambda kept: min(kept[0].previous.voxels.nbytes + 100_000, SERIES_KEPT_BYTES)
        )
        self._lock = threading.Lock()

    def serve(self, study: str, volume: Volume, client: Client, request: dict[str, Any]) -> tuple[Result, Served]:
        options = own_options(request)
        structure = structure_named(self._engine, options.pop("structure", None) or request.get("label") or UNNAMED)
        inside, outside = (point_strokes(points, volume) for points in points_in(request))
        shown, loaded = self.last_shown(volume, client, structure)
        prompts, key = (
            Prompts(inside, outside, _roi(request, volume), previous=shown or EMPTY),
            (client.key, volume.fingerprint, structure),
        )
        with self._lock:
            earlier, last_answer = self._series.get(key, (None, ""))
        if earlier and last_answer == prompts.previous.digest and not loaded and not request.get("reset_state"):
            prompts = _continued(earlier, prompts)
        result, served = self.answer(volume, structure, prompts, options)
        with self._lock:
            self._series[key] = (prompts, result.masks()[structure].digest)
        return result, [*loaded, *served]


class ScribblesTask(_PromptTask):
    """The Scribbles panel sends every segment with the scribbles, so brush strokes are kept."""

    def __init__(self, datastore: SiteDatastore, engine: Engine) -> None:
        super().__init__(datastore, engine, "scribbles", "with scribbles")

    def serve(self, study: str, volume: Volume, client: Client, request: dict[str, Any]) -> tuple[Result, Served]:
        path = request.get("label_file")
        if not isinstance(path, Path) or not request.get("selected_label_name"):
            raise Refusal(f"{SCRIBBLES} needs a label map as `label`, and the segment's name as `selected_label_name`.")
        label_info = checked_label_info(
            request.get("label_info"), '[{"name": "heart"}, {"name": "foreground_scribbles"}]'
        )
        structure = structure_named(self._engine, request["selected_label_name"])
        # Unlike a submit, the panel exports a "background" segment too, and numbers each segment by `id`.
        by_id: dict[int, Any] = {
            entry["id"]: entry.get("name") for entry in label_info or () if type(entry.get("id")) is int
        }
        segments = read_segments(path, volume.stored_grid, by_id or label_info, "The scribbles", with_scribbles=True)
        inside, outside = (segments.pop(name, EMPTY) for name in (FOREGROUND_SCRIBBLES, BACKGROUND_SCRIBBLES))
        segments = self._site.labels.as_first_spelt(segments)
        if not has_layers(path):
            segments[structure] = under_scribbles(segments.get(structure, EMPTY), inside | outside, volume.grid)
        bases = {name: base for name in segments if (base := self._site.openings.last_base(client.key, volume, name))}
        overlaps = Overlaps(segments, bases, "layers" if has_layers(path) else "flat", self._engine.catalog())
        prompts = Prompts(
            tuple(inside.pieces()),
            tuple(outside.pieces()),
            previous=overlaps.uncovered(structure, bases.get(structure)),
        )
        if roi := _roi(request, volume):  # with scribbles it limits them, and alone it is a box
            prompts = replace(prompts, limit=roi[0]) if prompts else replace(prompts, boxes=roi)
        return self.answer(volume, structure, prompts, own_options(request))


def _roi(request: dict[str, Any], volume: Volume) -> tuple[Box, ...]:
    roi = request.get("roi") or []
    if not isinstance(roi, list) or len(roi) not in (0, 6):
        raise Refusal("roi must be six voxel indices, [i0, i1, j0, j1, k0, k1].")
    return upright_boxes([roi[::2] + roi[1::2]] if roi else [], volume)


def _continued(earlier: Prompts, new: Prompts) -> Prompts:
    """Join new prompts to the series that they go on with, if they do.

    A point that was moved or deleted no longer counts. Slicer has one box, so an earlier box stays unless the new one
    adjusts it. If no earlier point is left, the annotator has cleared them, and their work stands.
    """
    strokes = {*earlier.inside, *earlier.outside}
    if strokes and not strokes & {*new.inside, *new.outside}:
        return replace(
            new, settled=(*earlier.settled, *strokes), settled_boxes=(*earlier.settled_boxes, *earlier.boxes)
        )
    stay = [box for box in earlier.boxes if not any(Mask.filling(box).overlap(Mask.filling(one)) for one in new.boxes)]
    return replace(earlier, inside=new.inside, outside=new.outside, boxes=(*stay, *new.boxes))
