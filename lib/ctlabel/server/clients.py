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
    may_review: bool = True
    is_signed: bool = True  # whether `author` is a name that the person gave

    @classmethod
    def of(cls, address: str, client_id: Any, login: str | None = None, *, may_review: bool = True) -> Self:
        """An account is one client wherever it is. Without one the address counts, as Slicer's default id is shared."""
        name = str(client_id or "").strip()
        if len(name) > MAX_ID_LENGTH or not name.isprintable():
            raise Refusal(f"The client id must be printable text of at most {MAX_ID_LENGTH} characters.")
        if login:
            return cls(f"account {login}\n", login, may_review=may_review)
        own_name = "" if name == SLICER_DEFAULT_ID else name
        return cls(
            f"{address}  {name}",
            own_name or f"{name or 'anonymous'}@{address}",
            bool(own_name),
            is_signed=bool(own_name),
        )

    @property
    def key_prefix(self) -> str:
        """What the keys of all of this person's viewers start with, as far as that is known."""
        return self.key.partition("\n")[0] + "\n" if "\n" in self.key else self.key

    @classmethod
    def in_request(cls, request: dict[str, Any]) -> "Client":
        """Routes put a Client under `client`; a program that calls the app directly is a local one."""
        given = request.get("client")
        return given if isinstance(given, Client) else cls.of("local", request.get("client_id"))
