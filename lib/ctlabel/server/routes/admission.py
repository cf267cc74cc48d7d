"""Checking a request's token before anything of its body is read."""

from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from monailabel.config import settings
from starlette.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Receive, Scope, Send

from ctlabel.errors import Refusal
from ctlabel.server.login import Logins, NotLoggedIn
from ctlabel.server.routes.common import address_of, token_of

OPEN_PATHS = frozenset({"/", "/auth/", "/auth/token", "/auth/sign-in", "/auth/sign-out"})
_PAGES = ("/ohif", "/report")


class Admission:
    """Every path but `OPEN_PATHS` needs a login, if the site has them. Each route then names the role that it needs."""

    def __init__(self, app: ASGIApp, logins: Logins) -> None:
        self._app, self._logins = app, logins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(settings.MONAI_LABEL_API_STR)
        if scope["type"] == "http" and path not in OPEN_PATHS:
            request = Request(scope)
            token = token_of(request)
            if token is None and (request.method, path) == ("GET", "/datastore/image"):
                token = self._logins.token_for_download(address_of(request), request.query_params.get("image", ""))
            try:
                request.state.person = await run_in_threadpool(self._logins.person_with, token)
            except Refusal as refusal:
                await _turned_away(request, refusal)(scope, receive, send)
                return
        await self._app(scope, receive, send)


def _turned_away(request: Request, refusal: Refusal) -> Response:
    if not isinstance(refusal, NotLoggedIn):
        return JSONResponse({"detail": str(refusal)}, 503)
    if request.url.path.startswith(_PAGES) and "text/html" in request.headers.get("accept", ""):
        then = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        return RedirectResponse(f"/auth/sign-in?{urlencode({'then': then})}", 303)
    return JSONResponse({"detail": str(refusal)}, 401, {"WWW-Authenticate": "Bearer"})
