"""/train."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Request

from ctlabel.errors import NotFound, Refusal
from ctlabel.learning.runs import Runs
from ctlabel.server.routes.common import Admin, Viewer, app_of
from ctlabel.server.tasks.train import describe_run

router = APIRouter(prefix="/train")
Params = Annotated[dict[str, Any] | None, Body()]


@router.get("/")
def status(request: Request, user: Viewer, all: bool = False, check_if_running: bool = False) -> Any:
    runs = Runs(app_of(request).site)
    if all:
        return [describe_run(run) for run in runs.recent()]
    shown = runs.open() or ([] if check_if_running else runs.recent(1))
    if not shown:
        raise NotFound("No training is running." if check_if_running else "Nothing has been trained yet.")
    return describe_run(shown[0])


@router.post("/{model}")
def train(request: Request, user: Admin, model: str, params: Params = None) -> dict[str, Any]:
    return app_of(request).train({**(params or {}), "model": model})


@router.post("/")
def train_all(request: Request, user: Admin, params: Params = None) -> dict[str, Any]:
    """Queues every existing model that has enough labels. Options go under each model's name."""
    app = app_of(request)
    outcomes: dict[str, dict[str, Any]] = {}
    for model in app.retrained():
        own = (params or {}).get(model)
        try:
            outcomes[model] = {
                "result": app.train({**(own if isinstance(own, dict) else {}), "model": model}),
                "detail": None,
            }
        except Refusal as refusal:
            outcomes[model] = {"result": None, "detail": str(refusal)}
    if not any(outcome["result"] for outcome in outcomes.values()):
        raise Refusal(" ".join(outcome["detail"] for outcome in outcomes.values()) or "No model here can be trained.")
    return outcomes


@router.delete("/")
def stop(request: Request, user: Admin) -> dict[str, Any] | None:
    run = app_of(request).supervisor.stop_runs()
    return describe_run(run) if run else None
