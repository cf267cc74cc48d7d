"""/datastore."""

from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, File, Form, Request, UploadFile
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from ctlabel.errors import Refusal
from ctlabel.imaging.formats import split_extension
from ctlabel.server.datastore import FINAL, READING_TAGS
from ctlabel.server.reviewer_module import is_version, reviewer_named_in
from ctlabel.server.routes.common import (
    Admin,
    Annotator,
    Reviewer,
    Viewer,
    allowed,
    app_of,
    client_of,
    in_lane,
    name_of,
    owner_of,
    parse_params,
    received,
    received_volume,
    submit_reply,
)

router = APIRouter(prefix="/datastore")
Params = Annotated[str, Form()]


@router.get("/")
def listing(request: Request, user: Viewer, output: Literal["stats", "all", "train"] = "stats") -> Any:
    app = app_of(request)
    app.watch.catch_up(2)
    if output == "train":
        allowed(user, "reviewer")
        return app.store.datalist()
    return app.store.json(user.name or "") if output == "all" else app.store.status()


@router.put("/label")
async def submit(
    request: Request,
    user: Annotator,
    image: str,
    label: Annotated[UploadFile, File()],
    params: Params = "{}",
    tag: str = FINAL,
) -> dict[str, Any]:
    app, given = app_of(request), parse_params(params)
    given["client"] = client_of(request, user, given.get("client_id"))

    def run() -> dict[str, Any]:
        with received(label) as path:
            if is_version(tag):
                reviewer = client_of(request, allowed(user, "reviewer"), reviewer_named_in(given))
                saved = app.reviewer_module.save_version(
                    owner_of(request), image, tag, path, given, reviewer, name_of(label)
                )
                return submit_reply(app, *saved)
            return submit_reply(app, *app.store.submit(image, path, tag or FINAL, given, name_of(label)))

    return await in_lane(request, "submits", run)


@router.put("/")
@router.put("/image")
async def upload(
    request: Request, user: Annotator, file: Annotated[UploadFile, File()], image: str = "", params: Params = "{}"
) -> dict[str, Any]:
    """`/datastore/image` adds a study. Slicer sends to `/datastore/` just to run a model, so that stays private."""
    store, client = app_of(request).store, client_of(request, user, parse_params(params).get("client_id"))
    name, private = image or split_extension(name_of(file))[0], not request.url.path.endswith("/image")
    return {
        "image": await in_lane(
            request, "scans", lambda: store.add_volume(name, received_volume([file]), client, private=private)
        )
    }


@router.get("/image")
@router.head("/image", include_in_schema=False)
async def image_file(request: Request, user: Viewer, image: str) -> FileResponse:
    return _download(await in_lane(request, "scans", lambda: app_of(request).store.get_image_uri(image)))


@router.get("/label")
@router.head("/label", include_in_schema=False)
async def label_file(request: Request, user: Viewer, label: str, tag: str = FINAL, client_id: str = "") -> FileResponse:
    """With `client_id`, that client has loaded the label, and its next submit may replace it."""
    client = client_of(request, user, client_id) if client_id and request.method == "GET" else None
    app, reader = app_of(request), client_of(request, user, client_id).author

    def run() -> str:
        if tag in READING_TAGS:
            allowed(user, "reviewer")
            if app.site.readings.is_blind(app.site.studies.get(label).fingerprint, reader):
                raise Refusal("You are this study's second reader, so its readings stay hidden until it is reviewed.")
        labels = app.site.saved_revisions(label, reader)
        path = app.store.get_label_uri(label, FINAL if is_version(tag) else tag, client, reader)
        if request.method == "GET" and (tag == FINAL or is_version(tag)):
            app.reviewer_module.note_fetched(owner_of(request), label, tag, labels)
        return path

    return _download(await in_lane(request, "scans", run))


@router.get("/image/info")
def image_info(request: Request, user: Viewer, image: str) -> dict[str, Any]:
    return app_of(request).store.get_image_info(image)


@router.put("/image/info")
def update_image_info(request: Request, user: Annotator, image: str, info: Params = "{}") -> None:
    app_of(request).store.update_image_info(image, parse_params(info))


@router.get("/label/info")
def label_info(request: Request, user: Viewer, label: str, tag: str = FINAL) -> dict[str, Any]:
    return app_of(request).store.get_label_info(label, tag, user.name or "")


@router.put("/label/info")
def update_label_info(request: Request, user: Annotator, label: str, tag: str = FINAL) -> None:
    app_of(request).store.update_label_info(label, tag, {})


@router.put("/updatelabelinfo")
def review_label(request: Request, user: Reviewer, label: str, tag: str = FINAL, params: Params = "{}") -> None:
    """Approve or flag a label, as Slicer's Reviewer module does."""
    given = parse_params(params)
    reviewer = client_of(request, user, reviewer_named_in(given))
    app_of(request).reviewer_module.update(owner_of(request), label, tag, given, reviewer)


@router.delete("/")
@router.delete("/image")
def delete_image(request: Request, user: Admin, id: str) -> None:
    app_of(request).store.remove_image(id)


@router.delete("/label")
def withdraw_label(
    request: Request, user: Admin, id: str, tag: str = FINAL, structure: str = "", client_id: str = ""
) -> dict[str, Any]:
    """Take a study's label, or one `structure` of it, back to "not annotated". The history keeps it."""
    app = app_of(request)
    client, withdrawn = client_of(request, user, client_id), []
    if is_version(tag):
        app.reviewer_module.delete_version(owner_of(request), id, tag, client.author)
    else:
        withdrawn = app.store.withdraw(id, tag, structure, client)
    app.on_save_label(id, id)
    return {"image": id, "withdrawn": {revision.structure: revision.id for revision in withdrawn}}


@router.get("/dataset")
def dataset(request: Request, user: Reviewer, limit_cases: int | None = None) -> FileResponse:
    archive = Path(app_of(request).store.get_dataset_archive(limit_cases))
    return FileResponse(archive, filename="dataset.zip", background=BackgroundTask(archive.unlink))


def _download(path: str) -> FileResponse:
    return FileResponse(path, media_type="application/octet-stream", filename=Path(path).name)
