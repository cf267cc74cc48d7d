"""The people who may log in to a site's server."""

import sqlite3
import time
from dataclasses import dataclass
from functools import cache

import bcrypt

from ctlabel.errors import NotFound, Refusal
from ctlabel.store.index import Index

ROLES = ("annotator", "reviewer", "admin")  # each may do all that those before it may
MAX_NAME_LENGTH = 100
MIN_PASSWORD_LENGTH, MAX_PASSWORD_BYTES = 8, 72  # bcrypt reads no more


@dataclass(frozen=True)
class Account:
    """A token holds only while it carries the account's present `tokens_valid_from`."""

    name: str
    role: str
    password_hash: str
    disabled: bool
    tokens_valid_from: float


class Accounts:
    def __init__(self, index: Index) -> None:
        self._index = index

    def exist(self) -> bool:
        """Tell whether the site has any account. Disabling the last one does not open the server."""
        return bool(self._index.rows("SELECT 1 FROM users LIMIT 1"))

    def all(self) -> list[Account]:
        return [Account(**row) for row in self._index.rows("SELECT * FROM users ORDER BY name")]

    def find(self, name: str) -> Account | None:
        return next((Account(**row) for row in self._index.rows("SELECT * FROM users WHERE name = ?", name)), None)

    def get(self, name: str) -> Account:
        if (account := self.find(name)) is None:
            raise NotFound(f"There is no account {name[:MAX_NAME_LENGTH]!r}; `ctlabel users list` lists them.")
        return account

    def add(self, name: str, role: str, password: str) -> None:
        if not name or name != name.strip() or len(name) > MAX_NAME_LENGTH or not name.isprintable():
            raise Refusal(f"A name is printable text of at most {MAX_NAME_LENGTH} characters, with no space around it.")
        values = (name, checked_role(role), _hashed(password), time.time())
        try:
            self._index.change("INSERT INTO users VALUES (?, ?, ?, 0, ?)", *values)
        except sqlite3.IntegrityError as error:
            raise Refusal(f"There is an account {name} already; `ctlabel users change` changes it.") from error

    def change(
        self, name: str, *, role: str | None = None, password: str | None = None, disabled: bool | None = None
    ) -> None:
        """Change an account. A new password, or disabling it, signs it out everywhere."""
        self._index.change(
            "UPDATE users SET role = coalesce(?, role), password_hash = coalesce(?, password_hash),"
            " disabled = coalesce(?, disabled), tokens_valid_from = coalesce(?, tokens_valid_from) WHERE name = ?",
            None if role is None else checked_role(role),
            None if password is None else _hashed(password),
            disabled,
            time.time() if disabled or password is not None else None,
            self.get(name).name,
        )

    def with_password(self, name: str, password: str) -> Account | None:
        """Return the account if it is enabled and has this password. An unknown name takes as long as a known one."""
        account, given = self.find(name), password.encode(errors="replace")
        stored = account.password_hash if account else _decoy_hash()
        matches = len(given) <= MAX_PASSWORD_BYTES and bcrypt.checkpw(given, stored.encode())
        return account if matches and account and not account.disabled else None


def checked_role(role: str) -> str:
    if role not in ROLES:
        raise Refusal(f"There is no role {role[:40]!r}; choose {', '.join(ROLES)}.")
    return role


def _hashed(password: str) -> str:
    if len(password) < MIN_PASSWORD_LENGTH or len(password.encode()) > MAX_PASSWORD_BYTES:
        raise Refusal(
            f"A password has at least {MIN_PASSWORD_LENGTH} characters and at most {MAX_PASSWORD_BYTES} bytes."
        )
    return bcrypt.hashpw(password.encode(), bcrypt.gensalt()).decode()


@cache
def _decoy_hash() -> str:
    return _hashed("the password of no account")
