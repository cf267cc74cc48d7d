"""/viewer: what the OHIF add-on calls. Unlike MONAI Label's own routes, these keep overlapping segments."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, File, Form, Request, UploadFile
from monailabel.endpoints.user.auth import User
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ctlabel.errors import Refusal, TooLarge
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.label_files import MAX_SEGMENTS, checked_name
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.runs import from_edges, to_edges
from ctlabel.imaging.volume import Volume
from ctlabel.server.clients import Client
from ctlabel.server.routes.common import Annotator, Viewer, app_of, client_of, in_lane, parse_params, submit_reply
from ctlabel.structures import BY_NAME, colour_of, in_drawing_order, may_lie_on

router = APIRouter(prefix="/viewer")
MAX_SUBMIT_BYTES = 200_000_000
Triple = tuple[float, float, float]


class Caller(BaseModel):
    """Each browser tab has its own lease."""

    model_config = ConfigDict(allow_inf_nan=False)
    annotator: str = ""
    tab: str = Field(max_length=64)
    options: dict[str, Any] = {}


class View(Caller):
    """A series, with the grid on which the viewer has stacked it. `direction` lists the i, j and k axes in turn."""

    series: str
    size: tuple[int, int, int]
    spacing: Triple
    origin: Triple
    direction: list[float] = Field(min_length=9, max_length=9)
    foreground: list[Triple] = []
    background: list[Triple] = []
    shown: list[int] = []  # the segment that clicks change, with its brush strokes


@router.post("/open")
def open_series(request: Request, user: Viewer, view: View) -> dict[str, Any]:
    """Starts the lease, and returns the saved work."""
    app, client = app_of(request), _client(request, user, view)
    with app.working():
        volume, grid = _scan(request, view)
        others = app.site.leases.holders(view.series) - {client.key}
        app.site.leases.claim(client.key, lambda held, opened: view.series)
        bases = app.site.saved(view.series)
        app.site.leases.add_bases(client.key, view.series, volume, bases)
    names = in_drawing_order({*app.info()["labels"], *bases})
    structures = [
        {
            "name": name,
            "colour": colour_of(name),
            "definition": BY_NAME[name].definition if name in BY_NAME else "",
            "excludes": [
                other
                for other in names
                if other != name
                and name in BY_NAME
                and other in BY_NAME
                and not may_lie_on(name, other)
                and not may_lie_on(other, name)
            ],
        }
        for name in names
    ]
    saved = app.engine.saved(view.series, volume, bases).summary() if bases else None
    segments = _as_edges({name: base.mask for name, base in bases.items()}, grid)
    return {"structures": structures, "segments": segments, "result": saved, "open_elsewhere": bool(others)}


@router.post("/run/{model}")
async def run_model(request: Request, user: Viewer, model: str, view: View) -> dict[str, Any]:
    """Points are in LPS mm."""
    app, client = app_of(request), _client(request, user, view)
    task = app.infer_task(model)
    if task.type == "detection":
        raise Refusal(f"{model} draws boxes, which only Slicer shows.")

    def run() -> dict[str, Any]:
        volume, grid = _scan(request, view)
        points = {
            key: volume.stored_grid.to_index(np.reshape(getattr(view, key), (-1, 3))).tolist()
            for key in ("foreground", "background")
        }
        shown = from_edges(view.shown, grid, "the segment")
        with app.working():
            result = task.serve(view.series, volume, client, {**view.options, **points, "shown": shown})
        masks = (
            {name: base.mask for name, base in app.site.saved(view.series).items()}
            if model == "saved"
            else result.masks()
        )
        return {"result": result.summary(), "segments": _as_edges(masks, grid)}

    return await in_lane(request, task, run)


@router.post("/submit")
def submit(
    request: Request, user: Annotator, view: Annotated[str, Form()], segments: Annotated[UploadFile, File()]
) -> dict[str, Any]:
    """`segments` is JSON: the edges of each structure that the annotator ran a model on or painted."""
    try:
        seen = View.model_validate_json(view)
    except ValidationError as error:
        raise Refusal("The submit does not describe its series.") from error
    if (segments.size or 0) > MAX_SUBMIT_BYTES:
        raise TooLarge("The segments are over the limit of 200 MB.")
    app, client, drawn = app_of(request), _client(request, user, seen), parse_params(segments.file.read())
    if len(drawn) > MAX_SEGMENTS:
        raise TooLarge(f"There are {len(drawn)} segments; the limit is {MAX_SEGMENTS}.")
    with app.working():
        volume, grid = _scan(request, seen)
        masks = {checked_name(name, "The submit"): from_edges(edges, grid, name) for name, edges in drawn.items()}
        entries = app.site.submit(seen.series, volume, masks, client=client.key, author=client.author, exact=True)
    return submit_reply(app, seen.series, entries)


@router.post("/next/{strategy}")
def next_series(request: Request, user: Viewer, strategy: str, caller: Caller) -> dict[str, Any]:
    app, client = app_of(request), _client(request, user, caller)
    if study := app.choose_study({**caller.options, "strategy": strategy, "client": client}):
        uids = app.dicom_uids(study)
        if uids.get("SeriesInstanceUID") != study:
            raise Refusal(
                f"The next study, {study}, is a file or one phase of a series, which only Slicer can open. Ask again."
            )
        return uids
    return {}


def _client(request: Request, user: User, caller: Caller) -> Client:
    """The name may be typed in after the study is open, so it is no part of the lease."""
    lease = client_of(request, user, f"tab {caller.tab}")
    return replace(lease, author=client_of(request, user, caller.annotator).author)


def _scan(request: Request, view: View) -> tuple[Volume, Grid]:
    volume = app_of(request).site.studies.volume(view.series)
    grid = Grid(view.size, view.spacing, view.origin, tuple(np.reshape(view.direction, (3, 3)).T.ravel().tolist()))
    if not volume.grid.matches(grid.upright, tolerance_voxels=0.3):
        raise Refusal(
            f"The viewer shows {view.size[2]} slices on another grid than the server reads for this series. "
            "Reload the page; if it stays so, use Slicer."
        )
    return volume, grid


def _as_edges(masks: dict[str, Mask], grid: Grid) -> dict[str, list[int]]:
    return {name: to_edges(mask, grid) for name, mask in masks.items()}
