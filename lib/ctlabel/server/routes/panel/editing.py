"""What the editor asks for while an annotator works: prompts, filling, measurements and new segments."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field, ValidationError

from ctlabel.catalog.structures import BOXES
from ctlabel.engine.given_prompts import MAX_POINTS, upright_boxes
from ctlabel.engine.prompting import structure_named
from ctlabel.engine.registry import PROMPTER
from ctlabel.errors import Refusal
from ctlabel.imaging.label_files import BACKGROUND_SCRIBBLES, FOREGROUND_SCRIBBLES
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.runs import from_edges, to_edges
from ctlabel.pipelines.common.prompts import Prompts
from ctlabel.server.routes.common import Viewer, app_of, check_client, in_lane
from ctlabel.server.routes.panel.views import Seen, Uploaded, described

router = APIRouter(prefix="/viewer")
MAX_FINDINGS = 200  # of one structure, the largest first


class Given(BaseModel):
    """Prompts on the viewer's grid: strokes as runs, and boxes as two corners."""

    inside: list[Any] = Field(default=[], max_length=MAX_POINTS)
    outside: list[Any] = Field(default=[], max_length=MAX_POINTS)
    boxes: list[Any] = []

    def on(self, seen: Seen) -> Prompts:
        inside, outside = (
            tuple(filter(None, (from_edges(runs, seen.grid, "a stroke") for runs in strokes)))
            for strokes in (self.inside, self.outside)
        )
        return Prompts(inside, outside, upright_boxes(self.boxes, seen.volume, seen.grid))


class Editing(BaseModel):
    """`previous` is the segment before `prompts`, and `settled` the prompts that came before that."""

    structure: str
    previous: Any = []
    prompts: Given = Given()
    settled: Given = Given()
    axis: Literal[0, 1, 2] = 2  # i, j or k: the viewer's slices lie across it


class Naming(BaseModel):
    name: str


@router.post("/prompt")
async def prompt(request: Request, user: Viewer, upload: Uploaded) -> dict[str, Any]:
    app, client = app_of(request), upload.view.client(request, user)
    app.infer_task(PROMPTER.name)  # refuses if it is not served

    def run() -> dict[str, Any]:
        asked, seen = _editing(upload), upload.view.scan(request, client)
        structure, earlier = structure_named(app.engine, asked.structure), asked.settled.on(seen)
        prompts = replace(
            asked.prompts.on(seen),
            previous=from_edges(asked.previous, seen.grid, "the segment"),
            settled=(*earlier.inside, *earlier.outside),
            settled_boxes=earlier.boxes,
        )
        result, served = app.prompter.answer(seen.volume, structure, prompts, upload.view.options)
        app.prompter.remember(seen.study, seen.volume, client, served, partial(check_client, request))
        return {"edges": to_edges(result.masks()[structure], seen.grid), "result": {**result.summary(), "findings": []}}

    return await in_lane(request, "quick", run)


@router.post("/fill")
async def fill_between_slices(request: Request, user: Viewer, upload: Uploaded) -> dict[str, Any]:
    client = upload.view.client(request, user)

    def run() -> dict[str, Any]:
        asked, seen = _editing(upload), upload.view.scan(request, client)
        axis = seen.grid.upright_axis(asked.axis)
        filled = PROMPTER.fill_between(seen.volume, from_edges(asked.previous, seen.grid, "the segment"), axis)
        return {"edges": to_edges(filled, seen.grid)}

    return await in_lane(request, "quick", run)


@router.post("/measure")
async def measure(request: Request, user: Viewer, upload: Uploaded) -> dict[str, Any]:
    """Measure the content's `segments`. A lesion's `voxel` is one of its own, and `count` is how many there are."""
    app, client = app_of(request), upload.view.client(request, user)

    def run() -> dict[str, Any]:
        seen, catalog, measured = upload.view.scan(request, client), app.engine.catalog(), {}
        for name, mask in seen.masks(upload.content().get("segments")).items():
            parts = (
                sorted(mask.pieces(), key=lambda one: -one.count) if catalog.is_lesion(name) else [mask] * bool(mask)
            )
            findings = [
                {**app.engine.findings(name, part, seen.volume, seen.study)[0], "voxel": _a_voxel_of(part, seen)}
                for part in parts[:MAX_FINDINGS]
            ]
            measured[name] = {"findings": findings, "count": len(parts)}
        return measured

    return await in_lane(request, "scans", run)


@router.post("/structure")
def describe_structure(request: Request, user: Viewer, naming: Naming) -> dict[str, Any]:
    """Describe the structure that a name stands for here, which may be a new one."""
    app = app_of(request)
    name = structure_named(app.engine, naming.name)
    if name == BOXES or name.casefold().replace(" ", "_") in ("background", FOREGROUND_SCRIBBLES, BACKGROUND_SCRIBBLES):
        raise Refusal(f"The name {name} is not free for a segment; choose another.")
    return described([name], app.engine.catalog())[0]


def _editing(upload: Uploaded) -> Editing:
    try:
        return Editing.model_validate(upload.content())
    except ValidationError as error:
        problem = error.errors()[0]
        raise Refusal(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from error


def _a_voxel_of(mask: Mask, seen: Seen) -> int:
    return to_edges(mask.cropped((slice(mask.box[0].start, mask.box[0].start + 1), *mask.box[1:])), seen.grid)[0]
