"""What the routes share: the app, the caller, parameters and uploads."""

import json
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

import anyio
from fastapi import Depends, Request, UploadFile

from ctlabel.errors import Refusal
from ctlabel.imaging.formats import split_extension
from ctlabel.imaging.image_files import check_self_contained
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.volume import Volume
from ctlabel.server.clients import Client
from ctlabel.server.login import VIEWER, NotAllowed, Person
from ctlabel.server.service import Service
from ctlabel.server.tasks.infer import ModelTask, SiteTask
from ctlabel.store.entries import Entry

Reply = TypeVar("Reply")
# How many requests of each kind work at once. `memory` holds back more of them when their scans are large.
LANES = {"whole_scan": 1, "other_tools": 1, "quick": 2, "scans": 12, "submits": 4}


class ClientLeft(Refusal):
    """Nobody will read the reply."""


def app_of(request: Request) -> Service:
    return request.app.state.ctlabel


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""


def cookie_name(request: Request) -> str:
    """Browsers share cookies between the ports of one host, which may serve different sites."""
    return f"ctlabel-{request.url.port or 0}"


def token_of(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else request.cookies.get(cookie_name(request))


def person_with(role: str) -> Callable[[Request], Awaitable[Person]]:
    """Make the dependency that admits a role and those above it. `Admission` has already checked the token."""

    async def check(request: Request) -> Person:
        return allowed(request.state.person, role)

    return check


def allowed(person: Person, role: str) -> Person:
    if not person.may(role):
        raise NotAllowed(
            f"This needs the role {role}, and {person.name} has {f'the role {person.role}' if person.role else 'none'}."
        )
    return person


Viewer = Annotated[Person, Depends(person_with(VIEWER))]
Annotator = Annotated[Person, Depends(person_with("annotator"))]
Reviewer = Annotated[Person, Depends(person_with("reviewer"))]
Admin = Annotated[Person, Depends(person_with("admin"))]


def client_of(request: Request, user: Person, client_id: Any) -> Client:
    return Client.of(address_of(request), client_id, user.name, may_review=user.may("reviewer"))


def owner_of(request: Request) -> str:
    """Say whose request it is: an account's, or else a machine's."""
    return request.state.person.name or address_of(request)


def lane_of(task: SiteTask) -> str:
    """A click never queues behind a whole scan, and a whole scan never behind another tool."""
    if isinstance(task, ModelTask) and task.is_slow:
        return "other_tools"
    return "whole_scan" if isinstance(task, ModelTask) and task.type != "deepgrow" else "quick"


async def in_lane(request: Request, lane: str, work: Callable[[], Reply]) -> Reply:
    """Wait for a place in one of `LANES`, and work there. Waiting takes no thread from other routes.

    A request whose client has left meanwhile is dropped, unless it is a submit.
    """

    def run() -> Reply:
        if lane != "submits":
            check_client(request)
        app = app_of(request)
        with app.working(), app.long_runs.following(owner_of(request), partial(check_client, request)):
            return work()

    return await anyio.to_thread.run_sync(run, limiter=request.app.state.lanes[lane])


def check_client(request: Request) -> None:
    """Raise `ClientLeft` if nobody is waiting for the reply. Call it from a lane."""
    if anyio.from_thread.run(request.is_disconnected):
        raise ClientLeft("The client left before its reply was ready.")


def submit_reply(app: Service, study: str, entries: Sequence[Entry]) -> dict[str, Any]:
    """Say first whether what the annotator sees is current, and then what became of each structure."""
    app.on_save_label(study, study)
    revisions = [entry.revision for entry in entries if entry.revision]
    lists = {
        "not_current": [entry.structure for entry in entries if not entry.is_as_seen],
        "conflicts": [revision.structure for revision in revisions if revision.conflict],
        "replaced": [entry.structure for entry in entries if entry.replaces_a_correction],
    }
    message = "Saved. What you see is the current label."
    if lists["not_current"]:
        message = (
            f"Saved, but what you see of {', '.join(lists['not_current'])} is not the current label; see the details."
        )
    if any(revision.standing == "second_reading" for revision in revisions):
        message = "Saved as a second reading. A reviewer will compare it with the first."
    return {
        "message": message,
        "image": study,
        "label": study,
        "recorded": {revision.structure: revision.kind for revision in revisions},
        **{key: names for key, names in lists.items() if names},
        "details": [str(entry) for entry in entries],
    }


def parse_params(text: str | bytes) -> dict[str, Any]:
    try:
        params = json.loads(text or "{}", parse_constant=int)  # int() rejects NaN and Infinity
    except (ValueError, RecursionError) as error:
        raise Refusal("params is not valid JSON.") from error
    if not isinstance(params, dict | None):
        raise Refusal("params must be a JSON object.")
    return params or {}


def name_of(upload: UploadFile) -> str:
    return (upload.filename or "upload").replace("\\", "/").rpartition("/")[2][-120:]


@contextmanager
def received(upload: UploadFile) -> Iterator[Path]:
    """The upload as a file that is gone afterwards. Nothing of its name but a known extension is used."""
    name = name_of(upload)
    extension = Path(name).suffix if name.endswith((".bin", ".json")) else split_extension(name)[1]
    if not extension:
        raise Refusal(f"{name} is not a .nii.gz, .nii, .nrrd, .seg.nrrd or .mha file.")
    with tempfile.TemporaryDirectory(prefix="ctlabel-") as folder:
        path = _store(upload, Path(folder, f"upload{extension}"))
        if extension not in (".bin", ".json"):
            check_self_contained(path, name)
        yield path


def received_volume(uploads: Sequence[UploadFile]) -> Volume:
    """One image file, or the slices of a DICOM series."""
    if len(uploads) == 1 and not name_of(uploads[0]).lower().endswith(".dcm"):
        with received(uploads[0]) as path:
            if path.suffix in (".bin", ".json"):
                raise Refusal(f"{name_of(uploads[0])} has no geometry; send a .nii.gz, .nrrd or .mha file.")
            return read_volume(path, name=name_of(uploads[0]))
    with tempfile.TemporaryDirectory(prefix="ctlabel-") as folder:
        for number, upload in enumerate(uploads):
            _store(upload, Path(folder, f"upload-{number + 1}"))
        return read_volume(Path(folder), name="The uploaded series")


def _store(upload: UploadFile, path: Path) -> Path:
    with path.open("wb") as file:
        shutil.copyfileobj(upload.file, file)
    return path
