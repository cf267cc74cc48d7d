"""Telling annotators apart."""

from dataclasses import dataclass
from typing import Any, Self

from ctlabel.errors import Refusal

SLICER_DEFAULT_ID = "user-xyz"
MAX_ID_LENGTH = 100


@dataclass(frozen=True)
class Client:
    """`key` owns leases and openings, and `author` signs revisions. Without a name, one key may be several people."""

    key: str
    author: str
    named: bool = True

    @classmethod
    def of(cls, address: str, client_id: Any, login: str | None = None) -> Self:
        """Slicer's default id is the same for everyone, so the address is part of who a client is."""
        name = str(client_id or "").strip()
        if len(name) > MAX_ID_LENGTH or not name.isprintable():
            raise Refusal(f"The client id must be printable text of at most {MAX_ID_LENGTH} characters.")
        own_name = login or ("" if name == SLICER_DEFAULT_ID else name)
        return cls(f"{address} {login or ''} {name}", own_name or f"{name or 'anonymous'}@{address}", bool(own_name))

    @classmethod
    def in_request(cls, request: dict[str, Any]) -> "Client":
        """Routes put a Client under `client`; a program that calls the app directly is a local one."""
        given = request.get("client")
        return given if isinstance(given, Client) else cls.of("local", request.get("client_id"))
