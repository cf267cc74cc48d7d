"""/viewer: what the OHIF add-on calls. Unlike MONAI Label's own routes, these keep overlapping segments."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, File, Form, Request, UploadFile
from monailabel.endpoints.user.auth import User
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ctlabel import memory
from ctlabel.catalog.colours import colours_of
from ctlabel.catalog.structures import BY_NAME, Structures, in_drawing_order
from ctlabel.errors import Damaged, Refusal, TooLarge
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.label_files import MAX_SEGMENTS, checked_name
from ctlabel.imaging.mask import Mask, largest_first, lies_within
from ctlabel.imaging.runs import from_edges, to_edges
from ctlabel.imaging.volume import Volume
from ctlabel.server.clients import Client
from ctlabel.server.routes.common import (
    Annotator,
    Viewer,
    app_of,
    check_client,
    client_of,
    in_lane,
    lane_of,
    parse_params,
    submit_reply,
)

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
async def open_series(request: Request, user: Viewer, view: View) -> dict[str, Any]:
    """Start an opening, and return the saved work. `problems` names any of it that cannot be read."""
    app, client = app_of(request), _client(request, user, view)

    def run() -> dict[str, Any]:
        volume = app.site.studies.volume(view.series)
        grid, saved, problems = _grid(view, volume), {}, []
        memory.claim(volume.hu.size)
        for name, revision in app.site.saved_revisions(view.series).items():
            try:
                saved[name] = app.site.as_base(revision)
            except Damaged as damage:
                problems.append(f"{name} could not be loaded. {damage}")
        masks = {name: base.mask for name, base in saved.items()}
        reply = {
            "structures": _structures(app.listed_labels(), masks, app.engine.catalog()),
            "segments": _as_edges(masks, grid),
            "result": app.engine.saved(view.series, volume, saved, overlaps_kept=True).summary() if saved else None,
            "open_elsewhere": bool(app.site.leases.holders(view.series) - {client.key}),
            "problems": problems,
        }
        check_client(request)
        app.site.leases.claim(client.key, lambda held, opened: view.series)
        app.site.openings.open(client.key, view.series, volume)
        app.site.openings.add_bases(client.key, view.series, volume, saved)
        return reply

    return await in_lane(request, "scans", run)


@router.post("/run/{model}")
async def run_model(request: Request, user: Viewer, model: str, view: View) -> dict[str, Any]:
    """Points are in LPS mm."""
    app, client = app_of(request), _client(request, user, view)
    task = app.infer_task(model)
    if task.draws_boxes:
        raise Refusal(f"{model} draws boxes, which only Slicer shows.")

    def run() -> dict[str, Any]:
        study, volume = app.site.scan_for(client.key, view.series)
        grid = _grid(view, volume)
        points = {
            key: volume.stored_grid.to_index(np.reshape(getattr(view, key), (-1, 3))).tolist()
            for key in ("foreground", "background")
        }
        shown = from_edges(view.shown, grid, "the segment")
        result, served = task.serve(study, volume, client, {**view.options, **points, "shown": shown, "layered": True})
        bases = {name: base for name, base in served[-1].items() if not base.is_blank}  # the others stay as they are
        reply = {"result": result.summary(), "segments": _as_edges({n: base.mask for n, base in bases.items()}, grid)}
        task.remember(study, volume, client, [bases], partial(check_client, request))
        return reply

    return await in_lane(request, lane_of(task), run)


@router.post("/submit")
async def submit(
    request: Request, user: Annotator, view: Annotated[str, Form()], segments: Annotated[UploadFile, File()]
) -> dict[str, Any]:
    """`segments` is JSON: the edges of each structure that the annotator ran a model on or painted."""
    try:
        seen = View.model_validate_json(view)
    except ValidationError as error:
        raise Refusal("The submit does not describe its series.") from error
    if (segments.size or 0) > MAX_SUBMIT_BYTES:
        raise TooLarge("The segments are over the limit of 200 MB.")
    app, client = app_of(request), _client(request, user, seen)

    def run() -> dict[str, Any]:
        drawn = parse_params(segments.file.read())
        if len(drawn) > MAX_SEGMENTS:
            raise TooLarge(f"There are {len(drawn)} segments; the limit is {MAX_SEGMENTS}.")
        study, volume = app.site.scan_for(client.key, seen.series, submitting=True)
        grid = _grid(seen, volume)
        memory.claim(volume.hu.size)
        masks = {checked_name(name, "The submit"): from_edges(edges, grid, name) for name, edges in drawn.items()}
        entries = app.site.submit(study, volume, masks, client=client.key, author=client.author, form="exact")
        return submit_reply(app, study, entries)

    return await in_lane(request, "submits", run)


@router.post("/next/{strategy}")
async def next_series(request: Request, user: Viewer, strategy: str, caller: Caller) -> dict[str, Any]:
    app, client = app_of(request), _client(request, user, caller)

    def run() -> dict[str, Any]:
        study = app.choose_study({**caller.options, "strategy": strategy, "client": client})
        uids = app.dicom_uids(study) if study else {}
        if uids.get("SeriesInstanceUID") != study:
            raise Refusal(
                f"The next study, {study}, is a file or one phase of a series, which only Slicer can open. Ask again."
            )
        return uids

    return await in_lane(request, "scans", run)


def _structures(listed: Sequence[str], saved: Mapping[str, Mask], catalog: Structures) -> list[dict[str, Any]]:
    """Describe the segments in the order in which they are drawn. One such as a body contour goes under the others."""
    containers = [
        name
        for name in largest_first(saved)
        if name not in BY_NAME and any(lies_within(mask, saved[name]) for mask in saved.values())
    ]
    names = containers + in_drawing_order({*listed, *saved} - set(containers))
    colours = colours_of(names)
    return [
        {
            "name": name,
            "colour": colours[name],
            "definition": BY_NAME[name].definition if name in BY_NAME else "",
            "excludes": [other for other in names if catalog.exclude_each_other(name, other)],
        }
        for name in names
    ]


def _client(request: Request, user: User, caller: Caller) -> Client:
    """The name may be typed in after the study is open, so it is no part of the lease."""
    lease = client_of(request, user, f"tab {caller.tab}")
    return replace(lease, author=client_of(request, user, caller.annotator).author)


def _grid(view: View, volume: Volume) -> Grid:
    grid = Grid(view.size, view.spacing, view.origin, tuple(np.reshape(view.direction, (3, 3)).T.ravel().tolist()))
    if not volume.grid.matches(grid.upright, tolerance_voxels=0.3):
        raise Refusal(
            f"The viewer shows {view.size[2]} slices on another grid than the server reads for this series. "
            "Reload the page; if it stays so, use Slicer."
        )
    return grid


def _as_edges(masks: dict[str, Mask], grid: Grid) -> dict[str, list[int]]:
    return {name: to_edges(mask, grid) for name, mask in masks.items()}
