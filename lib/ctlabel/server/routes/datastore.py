"""/datastore."""

from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, File, Form, Request, UploadFile
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from ctlabel.imaging.formats import split_extension
from ctlabel.server.datastore import FINAL
from ctlabel.server.routes.common import (
    Admin,
    Annotator,
    Viewer,
    app_of,
    client_of,
    name_of,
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
    return {"stats": app.store.status, "all": app.store.json, "train": app.store.datalist}[output]()


@router.put("/label")
def submit(
    request: Request,
    user: Annotator,
    image: str,
    label: Annotated[UploadFile, File()],
    params: Params = "{}",
    tag: str = FINAL,
) -> dict[str, Any]:
    app, given = app_of(request), parse_params(params)
    given["client"] = client_of(request, user, given.get("client_id"))
    with app.working(), received(label) as path:
        study, entries = app.store.submit(image, path, tag or FINAL, given, name_of(label))
    return submit_reply(app, study, entries)


@router.put("/")
@router.put("/image")
def upload(
    request: Request, user: Annotator, file: Annotated[UploadFile, File()], image: str = "", params: Params = "{}"
) -> dict[str, Any]:
    client = client_of(request, user, parse_params(params).get("client_id"))
    return {
        "image": app_of(request).store.add_volume(
            image or split_extension(name_of(file))[0], received_volume([file]), client
        )
    }


@router.get("/image")
@router.head("/image", include_in_schema=False)
def image_file(request: Request, user: Viewer, image: str) -> FileResponse:
    return _download(app_of(request).store.get_image_uri(image))


@router.get("/label")
@router.head("/label", include_in_schema=False)
def label_file(request: Request, user: Viewer, label: str, tag: str = FINAL) -> FileResponse:
    return _download(app_of(request).store.get_label_uri(label, tag))


@router.get("/image/info")
def image_info(request: Request, user: Viewer, image: str) -> dict[str, Any]:
    return app_of(request).store.get_image_info(image)


@router.put("/image/info")
def update_image_info(request: Request, user: Annotator, image: str, info: Params = "{}") -> None:
    app_of(request).store.update_image_info(image, parse_params(info))


@router.get("/label/info")
def label_info(request: Request, user: Viewer, label: str, tag: str = FINAL) -> dict[str, Any]:
    return app_of(request).store.get_label_info(label, tag)


@router.put("/label/info")
def update_label_info(request: Request, user: Annotator, label: str, tag: str = FINAL) -> None:
    app_of(request).store.update_label_info(label, tag, {})


@router.delete("/")
@router.delete("/image")
def delete_image(request: Request, user: Admin, id: str) -> None:
    app_of(request).store.remove_image(id)


@router.delete("/label")
def delete_label(request: Request, user: Admin, id: str, tag: str = FINAL) -> None:
    app_of(request).store.remove_label(id, tag)


@router.get("/dataset")
def dataset(request: Request, user: Annotator, limit_cases: int | None = None) -> FileResponse:
    archive = Path(app_of(request).store.get_dataset_archive(limit_cases))
    return FileResponse(archive, filename="dataset.zip", background=BackgroundTask(archive.unlink))


def _download(path: str) -> FileResponse:
    return FileResponse(path, media_type="application/octet-stream", filename=Path(path).name)
