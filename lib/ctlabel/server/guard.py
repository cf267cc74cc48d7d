"""Who may ask at all. MONAI Label's launcher listens on every interface with no login, so the app checks for itself."""

import socket
from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from fastapi import HTTPException
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ctlabel.server.conf import Conf

MAX_UPLOAD_BYTES = 4 * 1024**3
MAX_OTHER_BYTES = 1024**2


class Guard:
    def __init__(self, app: ASGIApp, conf: Conf, has_login: Callable[[], bool]) -> None:
        self._app, self._conf, self._has_login = app, conf, has_login
        self._machine_names = {f"{socket.gethostname().lower()}{domain}" for domain in ("", ".local")}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        headers = Headers(scope=scope)
        limit = MAX_UPLOAD_BYTES if headers.get("content-type", "").startswith("multipart/") else MAX_OTHER_BYTES
        too_large = f"The request is over the limit of {limit // 1024**2:,} MB."
        length = headers.get("content-length", "")
        status, objection = 403, await run_in_threadpool(self._objection, scope, headers)
        if not objection and length.isdecimal() and int(length[:20]) > limit:
            status, objection = 413, too_large
        if objection:
            await JSONResponse({"detail": objection}, status)(scope, receive, send)
            return
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise HTTPException(413, too_large)
            return message

        await self._app(scope, receive_within_limit, send)

    def _objection(self, scope: Scope, headers: Headers) -> str | None:
        client = _address((scope.get("client") or ("",))[0])
        is_allowed = client and (client.is_loopback or any(client in network for network in self._conf.allow))
        if not is_allowed and (self._conf.allow or not self._has_login()):
            return "This server answers only its own machine. Its operator can add your network with --conf allow CIDR."
        host = headers.get("host", "").lower()
        if not self._is_own(host, scope):
            return f"This server is not known as {host[:80]!r}. Its operator can add the name with --conf hosts NAME."
        origin = headers.get("origin")
        foreign = origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}")
        # A picture or a script on another site's page sends no Origin. Following a link to the viewer is fine.
        embedded = (
            headers.get("sec-fetch-site") in ("cross-site", "same-site") and headers.get("sec-fetch-dest") != "document"
        )
        return "Requests from another site's pages are refused." if foreign or embedded else None

    def _is_own(self, host: str, scope: Scope) -> bool:
        """A foreign name that resolves to this machine is how a web page gets around the browser's own checks."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        address, listening = _address(name), _address((scope.get("server") or ("",))[0])
        by_address = address is not None and (address.is_loopback or address.is_unspecified or address == listening)
        by_name = name in ("localhost", *self._conf.hosts) or (
            name in self._machine_names and bool(self._conf.allow or self._has_login())
        )
        return "@" not in host and (by_name or by_address)


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
