"""/batch and /report."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Request
from fastapi.responses import HTMLResponse

from ctlabel.engine.progress import team_report
from ctlabel.engine.registry import pipeline_named
from ctlabel.errors import NotFound
from ctlabel.server.routes.common import Admin, Reviewer, Viewer, app_of
from ctlabel.server.tasks.infer import own_options

router = APIRouter()
_STOCK_KEYS = ("multi_gpu", "gpus", "max_workers", "max_batch_size")


@router.post("/batch/infer/{model}")
def start_batch(
    request: Request,
    user: Admin,
    model: str,
    images: Literal["all", "labeled", "unlabeled"] = "all",
    run_sync: bool = False,
    params: Annotated[dict[str, Any] | None, Body()] = None,
) -> dict[str, Any]:
    app = app_of(request)
    app.infer_task(model)
    app.watch.catch_up(10)
    options = {name: value for name, value in own_options(params or {}).items() if name not in _STOCK_KEYS}
    return app.batches.start(pipeline_named(model, app.site), images, options, wait=run_sync)


@router.get("/batch/infer")
def batch_status(request: Request, user: Viewer, all: bool = False, check_if_running: bool = False) -> Any:
    runs = [dict(run) for run in app_of(request).batches.runs]
    if all:
        return runs
    if not runs or (check_if_running and runs[-1]["status"] != "RUNNING"):
        raise NotFound("No batch is running.")
    return runs[-1]


@router.delete("/batch/infer")
def stop_batch(request: Request, user: Admin) -> dict[str, Any] | None:
    return app_of(request).batches.stop()


@router.get("/report")
@router.get("/report/", include_in_schema=False)
def report(request: Request, user: Reviewer) -> HTMLResponse:
    app = app_of(request)
    with app.working():
        return HTMLResponse(
            team_report(app.site, viewer="/ohif", reader=user.name or ""), headers={"Cache-Control": "no-store"}
        )
