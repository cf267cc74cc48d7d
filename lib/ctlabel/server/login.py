"""Who is asking: by the site's own accounts, or by the Keycloak realm that MONAI Label's settings name."""

import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jwt
import requests
from cachetools import TTLCache, cached
from monailabel.config import settings

from ctlabel.errors import Refusal, Unavailable
from ctlabel.files import replacing
from ctlabel.store.accounts import MAX_NAME_LENGTH, ROLES
from ctlabel.store.site import Site

VIEWER = "viewer"  # Keycloak's lowest role, which may run models but not submit
RANKS = (VIEWER, *ROLES)
TOKEN_SECONDS = 12 * 3600
KEY_NAME = "token-key"
# Failed attempts allowed within the window: on one name from one address, from one address, and on one name.
ATTEMPTS, ATTEMPT_WINDOW_SECONDS = (5, 30, 50), 300
DOWNLOAD_SECONDS = 60


class NotLoggedIn(Refusal):
    """The request has no token that holds."""


class NotAllowed(Refusal):
    """The person's role does not allow it."""


class TooManyAttempts(Refusal):
    """Logging in has failed too often lately."""


@dataclass(frozen=True)
class Person:
    """`name` is None where the server asks for no login, and everyone may then do everything."""

    name: str | None
    role: str | None

    def may(self, role: str) -> bool:
        return self.role is not None and RANKS.index(self.role) >= RANKS.index(role)


class Logins:
    def __init__(self, site: Site) -> None:
        self._site, self._lock = site, threading.Lock()
        self._attempts: TTLCache[tuple[str | None, str | None], int] = TTLCache(100_000, ATTEMPT_WINDOW_SECONDS)
        self._downloads: TTLCache[tuple[str, str], str] = TTLCache(10_000, DOWNLOAD_SECONDS)

    def are_required(self) -> bool:
        return settings.MONAI_LABEL_AUTH_ENABLE or self._site.accounts.exist()

    def token_for(self, name: str, password: str, address: str) -> str:
        """Check a password, and return a token. An attempt counts from its start, so many at once gain nothing."""
        folded = name.strip()[: MAX_NAME_LENGTH + 1].casefold()
        counters = ((folded, address), (None, address), (folded, None))
        with self._lock:
            if any(self._attempts.get(counter, 0) >= most for counter, most in zip(counters, ATTEMPTS, strict=True)):
                raise TooManyAttempts(f"Too many attempts. Try again in {ATTEMPT_WINDOW_SECONDS // 60} minutes.")
            self._attempts.update({counter: self._attempts.get(counter, 0) + 1 for counter in counters})
        token = (_keycloak_token if settings.MONAI_LABEL_AUTH_ENABLE else self._own_token)(name.strip(), password)
        if token is None:
            raise NotLoggedIn("The name or the password is wrong.")
        with self._lock:
            self._attempts.update({counter: max(self._attempts.get(counter, 0) - 1, 0) for counter in counters})
            self._attempts.pop(counters[0], None)
        return token

    def person_with(self, token: str | None) -> Person:
        if not self.are_required():
            return Person(None, RANKS[-1])
        with suppress(jwt.InvalidTokenError):
            if token and settings.MONAI_LABEL_AUTH_ENABLE:
                return _keycloak_person(token)
            if token:
                claims = jwt.decode(token, self._key, ["HS256"], {"require": ["exp", "sub", "since"]})
                account = self._site.accounts.find(claims["sub"])
                if account and not account.disabled and account.tokens_valid_from == claims["since"]:
                    return Person(account.name, account.role)
        raise NotLoggedIn("Your login has ended; log in again." if token else "This server asks you to log in.")

    def allow_download(self, address: str, study: str, token: str) -> None:
        """Let this address fetch the study's image once, and soon, with no token. Slicer sends none for it."""
        with self._lock:
            self._downloads[address, study] = token

    def token_for_download(self, address: str, study: str) -> str | None:
        with self._lock:
            return self._downloads.pop((address, study), None)

    def _own_token(self, name: str, password: str) -> str | None:
        if (account := self._site.accounts.with_password(name, password)) is None:
            return None
        claims = {"sub": account.name, "since": account.tokens_valid_from, "exp": int(time.time()) + TOKEN_SECONDS}
        return jwt.encode(claims, self._key, "HS256")

    @cached_property
    def _key(self) -> bytes:
        """The secret that signs tokens. It is in no backup, and deleting it signs everyone out at the next start."""
        path = self._site.state / KEY_NAME
        with self._lock:
            if not path.exists():
                with replacing(path) as draft:
                    draft.touch(0o600)
                    draft.write_bytes(secrets.token_bytes(64))
            return path.read_bytes()


def _keycloak_token(name: str, password: str) -> str | None:
    address = _realm("/.well-known/openid-configuration", "token_endpoint")
    form = {"client_id": settings.MONAI_LABEL_AUTH_CLIENT_ID, "grant_type": "password"}
    try:
        reply = requests.post(
            address,
            {**form, "username": name, "password": password},
            timeout=settings.MONAI_LABEL_AUTH_TIMEOUT,
            allow_redirects=False,
        )
        return None if reply.status_code in (400, 401, 403) else reply.json()["access_token"]
    except (requests.RequestException, LookupError) as error:
        raise Unavailable("The login server gave no token.") from error


def _keycloak_person(token: str) -> Person:
    key = f"-----BEGIN PUBLIC KEY-----\n{_realm('', 'public_key')}\n-----END PUBLIC KEY-----"
    claims = jwt.decode(token, key, ["RS256"], {"verify_aud": False, "require": ["exp"]})
    name, given = claims.get(settings.MONAI_LABEL_AUTH_TOKEN_USERNAME), claims
    if not name:
        raise jwt.InvalidTokenError("It names nobody.")
    for step in settings.MONAI_LABEL_AUTH_TOKEN_ROLES.split("#"):
        given = given.get(step) or {}
    names = ("USER", "ANNOTATOR", "REVIEWER", "ADMIN")
    held = [
        rank
        for rank, own in zip(RANKS, names, strict=True)
        if getattr(settings, f"MONAI_LABEL_AUTH_ROLE_{own}") in given
    ]
    return Person(str(name), held[-1] if held else None)


def _realm(path: str, field: str) -> Any:
    return _field_at(settings.MONAI_LABEL_AUTH_REALM_URI.rstrip("/") + path, field)


@cached(TTLCache(8, 300), lock=threading.Lock())  # not for longer, as a realm's key may be replaced
def _field_at(address: str, field: str) -> Any:
    try:
        return requests.get(address, timeout=settings.MONAI_LABEL_AUTH_TIMEOUT).json()[field]
    except (requests.RequestException, LookupError) as error:
        raise Unavailable(f"The login server at {address} cannot be reached, or is no Keycloak realm.") from error
