"""/auth: MONAI Label's login routes, which Slicer's dialog calls, and a sign-in page for browsers."""

import re
from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader
from monailabel.config import settings

from ctlabel.server.login import RANKS, TOKEN_SECONDS, NotLoggedIn, TooManyAttempts
from ctlabel.server.routes.common import Viewer, address_of, app_of, cookie_name

router = APIRouter(prefix="/auth")
Text = Annotated[str, Form(max_length=2000)]
_PAGE = Environment(loader=PackageLoader("ctlabel.server.routes", "."), autoescape=True).get_template("sign_in.html")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
}


@router.get("/")
def is_enabled(request: Request) -> dict[str, Any]:
    realm = settings.MONAI_LABEL_AUTH_REALM_URI if settings.MONAI_LABEL_AUTH_ENABLE else ""
    return {
        "enabled": app_of(request).logins.are_required(),
        "client_id": settings.MONAI_LABEL_AUTH_CLIENT_ID,
        "realm": realm,
    }


@router.post("/token")
def token(request: Request, response: Response, username: Text = "", password: Text = "") -> dict[str, Any]:
    logins = app_of(request).logins
    if not logins.are_required():
        return {"access_token": None, "token_type": None}
    response.headers["Cache-Control"] = "no-store"
    return {"access_token": logins.token_for(username, password, address_of(request)), "token_type": "Bearer"}


@router.get("/token/valid")
def who_am_i(user: Viewer) -> dict[str, Any]:
    return {"username": user.name, "roles": [role for role in RANKS if user.may(role)]}


@router.get("/sign-in", include_in_schema=False)
def sign_in_page(then: str = "/") -> HTMLResponse:
    return HTMLResponse(_PAGE.render(then=then), headers=_HEADERS)


@router.post("/sign-in", include_in_schema=False)
def sign_in(request: Request, username: Text = "", password: Text = "", then: Text = "/") -> Response:
    """Keep the token in a cookie that scripts cannot read, and go on to a page of this server."""
    try:
        given = app_of(request).logins.token_for(username, password, address_of(request))
    except (NotLoggedIn, TooManyAttempts) as refusal:
        status = 429 if isinstance(refusal, TooManyAttempts) else 401
        return HTMLResponse(_PAGE.render(then=then, name=username, problem=refusal), status, _HEADERS)
    reply = RedirectResponse(then if re.fullmatch(r"/(\w[!-~]*)?", then) else "/", 303)
    is_secure = "https" in (request.url.scheme, request.headers.get("origin", "").partition(":")[0])
    reply.set_cookie(cookie_name(request), given, TOKEN_SECONDS, httponly=True, samesite="lax", secure=is_secure)
    return reply


@router.post("/sign-out", include_in_schema=False)
def sign_out(request: Request, response: Response) -> dict[str, Any]:
    response.delete_cookie(cookie_name(request))
    return {}
