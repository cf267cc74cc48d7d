"""/info, /infer, /activelearning and /session."""

import json
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, File, Form, Request, Response, UploadFile
from requests_toolbelt import MultipartEncoder

from ctlabel.errors import Refusal
from ctlabel.imaging.formats import split_extension
from ctlabel.server.routes.common import (
    Viewer,
    address_of,
    app_of,
    check_client,
    client_of,
    in_lane,
    lane_of,
    owner_of,
    parse_params,
    received,
    received_volume,
    token_of,
)

router = APIRouter()
OCTETS = "application/octet-stream"


@router.get("/info/")
def info(request: Request, user: Viewer) -> dict[str, Any]:
    return app_of(request).info()


@router.post("/infer/{model}")
async def infer(
    request: Request,
    user: Viewer,
    model: str,
    image: str = "",
    session_id: str = "",
    output: Literal["image", "json", "all"] = "all",
    params: Annotated[str, Form()] = "{}",
    file: Annotated[UploadFile | None, File()] = None,
    label: Annotated[UploadFile | None, File()] = None,
) -> Response:
    app, given = app_of(request), parse_params(params)
    task = app.infer_task(model)
    if not (image or session_id or file):
        raise Refusal("Name a study with image=, or upload a scan.")
    fixed = {
        "model": model,
        "image": image,
        "session_id": session_id,
        "client": client_of(request, user, given.get("client_id")),
        "check_client": partial(check_client, request),
    }

    def run() -> Response:
        with received(label) if label and task.type == "scribbles" else nullcontext() as label_file:
            uploads = {"volume": received_volume([file]) if file else None, "label_file": label_file}
            result = app.infer({**given, **fixed, **uploads})
        path, summary = Path(result["file"]), json.dumps(result["params"])
        content = path.read_bytes()
        path.unlink()
        if output == "json":
            return Response(summary, media_type="application/json")
        if output == "image":
            disposition = f'attachment; filename="{model}{split_extension(path)[1] or path.suffix}"'
            return Response(content, media_type=OCTETS, headers={"Content-Disposition": disposition})
        parts = MultipartEncoder({"params": (None, summary, "application/json"), "image": (path.name, content, OCTETS)})
        return Response(parts.to_string(), media_type=parts.content_type)

    return await in_lane(request, lane_of(task), run)


@router.delete("/infer/")
def stop_inference(request: Request, user: Viewer) -> dict[str, int]:
    """Stop the other tools that the caller is waiting for."""
    return {"stopped": app_of(request).long_runs.stop(owner_of(request))}


@router.post("/activelearning/{strategy}")
async def next_sample(
    request: Request, user: Viewer, strategy: str, params: Annotated[dict[str, Any] | None, Body()] = None
) -> dict[str, Any]:
    given = params or {}
    asked = {**given, "strategy": strategy, "client": client_of(request, user, given.get("client_id"))}
    sample = await in_lane(request, "scans", lambda: app_of(request).next_sample(asked))
    if sample and (token := token_of(request)):
        app_of(request).logins.allow_download(address_of(request), sample["id"], token)
    return sample


@router.put("/session/")
async def upload_open_scan(
    request: Request, user: Viewer, files: Annotated[list[UploadFile], File()], client_id: Annotated[str, Form()] = ""
) -> dict[str, Any]:
    app, client = app_of(request), client_of(request, user, client_id)

    def run() -> dict[str, Any]:
        app.watch.catch_up(10)
        volume, scans = received_volume(files), app.store.open_scans
        scan_id = scans.add(volume)
        app.site.openings.open(client.key, scans.study_of(volume), volume, named=client.named, stage="trying")
        return {"session_id": scan_id, "session_info": {"name": scan_id}}

    return await in_lane(request, "scans", run)


@router.get("/session/{session_id}")
def open_scan(request: Request, user: Viewer, session_id: str) -> dict[str, Any]:
    app_of(request).store.open_scans.path(session_id)
    return {"name": session_id}


@router.delete("/session/{session_id}")
def close_scan(request: Request, user: Viewer, session_id: str) -> dict[str, Any]:
    app_of(request).store.open_scans.remove(session_id)
    return {"name": session_id}
