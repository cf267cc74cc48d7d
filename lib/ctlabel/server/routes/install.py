"""Putting the guard and the app's own routes in place of MONAI Label's."""

import logging
from typing import Any

import anyio
from fastapi import FastAPI, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import JSONResponse, PlainTextResponse, RedirectResponse
from monailabel.config import settings
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware

from ctlabel.errors import Busy, Incomplete, NotFound, NotWritten, Refusal, TooLarge, ToolFailed, Unavailable
from ctlabel.files import is_full_disk
from ctlabel.server.guard import Guard
from ctlabel.server.login import NotAllowed, NotLoggedIn, TooManyAttempts
from ctlabel.server.routes import auth, cohort, datastore, inference, ohif, proxy, training
from ctlabel.server.routes.admission import Admission
from ctlabel.server.routes.common import LANES
from ctlabel.server.routes.panel import editing, history, reviewing, studies
from ctlabel.server.service import Service

_STATUS: dict[type, int] = {
    NotFound: 404,
    Busy: 409,
    TooLarge: 413,
    Unavailable: 503,
    Incomplete: 503,
    ToolFailed: 424,
    NotLoggedIn: 401,
    NotAllowed: 403,
    TooManyAttempts: 429,
}
_HOME = "ctlabel is running. Enter this address in 3D Slicer's MONAI Label module. /report shows progress.\n"


def install(api: FastAPI, app: Service) -> None:
    """No stock route is kept: they block each other, take paths, and serve the log to anyone."""
    api.state.ctlabel = app
    api.state.lanes = {name: anyio.CapacityLimiter(places) for name, places in LANES.items()}
    api.router.routes.clear()
    routers = [
        auth.router,
        inference.router,
        datastore.router,
        training.router,
        cohort.router,
        studies.router,
        editing.router,
        history.router,
        reviewing.router,
        proxy.router,
        ohif.router,
    ]
    for router in routers:
        api.include_router(router, prefix=settings.MONAI_LABEL_API_STR)
    api.add_api_route(
        "/", lambda: RedirectResponse("/ohif/") if app.site.pacs else PlainTextResponse(_HOME), include_in_schema=False
    )
    api.add_api_route("/openapi.json", api.openapi, include_in_schema=False)
    api.add_exception_handler(Refusal, _refused)
    api.add_exception_handler(NotWritten, _not_written)
    api.add_exception_handler(HTTPException, _unreadable)
    api.add_exception_handler(OSError, _full_disk)
    api.add_exception_handler(Exception, _failed)
    # add_middleware refuses a started app. This list also drops the stock CORS, which echoes any origin.
    api.user_middleware = [
        Middleware(Guard, conf=app.settings, has_login=app.logins.are_required),
        Middleware(Admission, logins=app.logins),
    ]
    api.middleware_stack = api.build_middleware_stack()


async def _refused(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error).encode(errors="replace").decode()}, _STATUS.get(type(error), 400))


async def _not_written(request: Request, error: BaseException) -> JSONResponse:
    logging.getLogger(__name__).error("%s", error)
    detail = "The server's disk is full or cannot be written, so nothing was stored. Keep your work open and try again."
    return JSONResponse({"detail": detail}, 507)


async def _unreadable(request: Request, error: Any) -> Response:
    """FastAPI blames the request when it has no room to receive it."""
    if is_full_disk(error.__cause__):
        return await _not_written(request, error.__cause__)
    return await http_exception_handler(request, error)


async def _full_disk(request: Request, error: Exception) -> JSONResponse:
    if not is_full_disk(error):
        raise error
    return await _not_written(request, error)


async def _failed(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": f"The server failed with {type(error).__name__}; its log has the details."}, 500)
