"""Who is asking, on which grid they see a series, and how segments are described to them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from fastapi import Depends, File, Form, Request, UploadFile
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ctlabel.catalog.colours import colours_of
from ctlabel.catalog.structures import BY_NAME, Structures, in_drawing_order
from ctlabel.errors import Refusal, TooLarge
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.label_files import MAX_SEGMENTS, checked_name
from ctlabel.imaging.mask import Mask, largest_first, lies_within
from ctlabel.imaging.runs import from_edges, to_edges
from ctlabel.imaging.slice_stack import SliceStack
from ctlabel.imaging.volume import Volume
from ctlabel.server.clients import Client
from ctlabel.server.login import Person
from ctlabel.server.routes.common import app_of, client_of, parse_params

MAX_SEGMENTS_BYTES = 200_000_000
Triple = tuple[float, float, float]


class Caller(BaseModel):
    """Each browser tab has its own lease."""

    model_config = ConfigDict(allow_inf_nan=False)
    annotator: str = ""
    tab: str = Field(max_length=64)
    options: dict[str, Any] = {}

    def client(self, request: Request, user: Person) -> Client:
        """The name may be typed in after the study is open, so it is no part of the lease."""
        lease, person = client_of(request, user, f"tab {self.tab}"), client_of(request, user, self.annotator)
        key = f"{lease.key}tab {self.tab}" if user.name else lease.key
        return replace(lease, key=key, author=person.author, is_signed=person.is_signed)

    def signing_client(self, request: Request, user: Person) -> Client:
        if not client_of(request, user, self.annotator).named:
            raise Refusal("Enter your name first: every change to a label is signed.")
        return self.client(request, user)


class View(Caller):
    """A series, with the grid on which the viewer has stacked it. `direction` lists the i, j and k axes in turn."""

    series: str
    size: tuple[int, int, int]
    spacing: Triple
    origin: Triple
    direction: list[float] = Field(min_length=9, max_length=9)

    def scan(self, request: Request, client: Client, *, submitting: bool = False) -> "Seen":
        return self.of(*app_of(request).site.scan_for(client.key, self.series, submitting=submitting))

    def of(self, study: str, volume: Volume) -> "Seen":
        axes = tuple(np.reshape(self.direction, (3, 3)).T.ravel().tolist())
        grid = Grid(self.size, self.spacing, self.origin, axes)
        # Viewers differ in where they put slices that are tilted or uneven, but not in their order.
        is_stack = isinstance(volume.stored_grid, SliceStack) and np.allclose(
            grid.upright.axes, volume.grid.axes, atol=0.01
        )
        if not (
            grid.upright.shape == volume.grid.shape
            if is_stack
            else volume.grid.matches(grid.upright, tolerance_voxels=0.3)
        ):
            raise Refusal(
                f"The viewer shows {self.size[2]} slices on another grid than the server reads for this series. "
                "Reload the page; if it stays so, use Slicer."
            )
        return Seen(study, volume, grid)


@dataclass(frozen=True)
class Seen:
    """A scan, and the viewer's own grid for it."""

    study: str
    volume: Volume
    grid: Grid

    def masks(self, segments: Any) -> dict[str, Mask]:
        if not isinstance(segments, dict):
            raise Refusal("segments must give the runs of each structure by name.")
        if len(segments) > MAX_SEGMENTS:
            raise TooLarge(f"There are {len(segments)} segments; the limit is {MAX_SEGMENTS}.")
        return {checked_name(name, "The request"): from_edges(runs, self.grid, name) for name, runs in segments.items()}

    def edges(self, masks: Mapping[str, Mask]) -> dict[str, list[int]]:
        return {name: to_edges(mask, self.grid) for name, mask in masks.items()}


@dataclass(frozen=True)
class Upload:
    """A request with voxels in it, which come as a JSON file because they may be many."""

    view: View
    file: UploadFile

    def content(self) -> dict[str, Any]:
        return parse_params(self.file.file.read())


def _upload(view: Annotated[str, Form()], content: Annotated[UploadFile, File()]) -> Upload:
    if (content.size or 0) > MAX_SEGMENTS_BYTES:
        raise TooLarge("The segments are over the limit of 200 MB.")
    try:
        return Upload(View.model_validate_json(view), content)
    except ValidationError as error:
        raise Refusal("The request does not describe its series.") from error


Uploaded = Annotated[Upload, Depends(_upload)]


def bottom_first(listed: Sequence[str], saved: Mapping[str, Mask]) -> list[str]:
    """Order the structures as they are drawn. One such as a body contour goes under the others."""
    containers = [
        name
        for name in largest_first(saved)
        if name not in BY_NAME and any(lies_within(mask, saved[name]) for mask in saved.values())
    ]
    return containers + in_drawing_order({*listed, *saved} - set(containers))


def described(names: Iterable[str], catalog: Structures) -> list[dict[str, Any]]:
    names = list(names)
    colours = colours_of(names)
    return [
        {
            "name": name,
            "colour": colours[name],
            "definition": BY_NAME[name].definition if name in BY_NAME else "",
            "is_lesion": catalog.is_lesion(name),
            "window": catalog.window_of(name),
            "excludes": [other for other in BY_NAME if catalog.exclude_each_other(name, other)],
        }
        for name in names
    ]
