"""Talking to one DICOMweb server, and to nothing else. Every failure becomes a message that names the PACS."""

import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import requests
from dicomweb_client import DICOMwebClient
from pydicom import Dataset

from ctlabel.errors import Incomplete, NotFound, Refusal, Unavailable

logging.getLogger("dicomweb_client").setLevel(logging.WARNING)  # it reports every search

SETTINGS_NAME = "pacs.json"
CONNECT_SECONDS, READ_SECONDS = 5, 30
PAGE = 200
TOKEN_VARIABLE, TOKEN_FILE_VARIABLE = "CTLABEL_PACS_TOKEN", "CTLABEL_PACS_TOKEN_FILE"
_OF_THE_WHOLE_PACS = (401, 429, 502, 503, 504)
_LISTED = [
    "StudyInstanceUID",
    "PatientID",
    "StudyDate",
    "SeriesDate",
    "SeriesDescription",
    "NumberOfSeriesRelatedInstances",
]


@dataclass(frozen=True)
class Pacs:
    url: str
    username: str = ""
    password: str = field(default="", repr=False)

    @classmethod
    def at(cls, url: str) -> Self:
        """Credentials come from MONAI Label's own environment variables."""
        parts = urlsplit(url)
        if parts.username or parts.password or parts.query or not parts.hostname:
            raise Refusal(
                "Give the PACS as a plain address such as http://host:8042/dicom-web, and its credentials in "
                "MONAI_LABEL_DICOMWEB_USERNAME and MONAI_LABEL_DICOMWEB_PASSWORD."
            )
        return cls(
            url.rstrip("/"), *(os.environ.get(f"MONAI_LABEL_DICOMWEB_{key}", "") for key in ("USERNAME", "PASSWORD"))
        )

    @classmethod
    def described_in(cls, path: Path) -> "Pacs":
        try:
            settings = json.loads(path.read_bytes())
            plain = cls.at(settings["url"])
            return cls(plain.url, settings.get("username", plain.username), settings.get("password", plain.password))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise Refusal(f'{path} must hold JSON such as {{"url": "http://host:8042/dicom-web"}}.') from error

    def search(self, filters: Mapping[str, Any], offset: int = 0, study: str | None = None) -> list[Mapping[str, Any]]:
        """Return one page of the series that match, as DICOM JSON. A PACS may send less than a full page."""
        with self._client() as client:
            return list(
                client.search_for_series(study, limit=PAGE, offset=offset, fields=_LISTED, search_filters=dict(filters))
            )

    def instances(self, study_uid: str, series_uid: str) -> Iterator[Dataset]:
        """Fetch a series. An error for one series is that series' own, as long as the PACS still answers a search."""

        def check(reply: requests.Response, **_: Any) -> None:
            status = reply.status_code
            if status == HTTPStatus.PARTIAL_CONTENT:
                raise Incomplete(f"The PACS at {self.url} can send only part of the series {series_uid}.")
            if status >= HTTPStatus.BAD_REQUEST and status not in _OF_THE_WHOLE_PACS:
                self.search({"SeriesInstanceUID": series_uid})
                error = NotFound if status == HTTPStatus.GONE else Incomplete
                raise error(f"The PACS at {self.url} answered with status {status} for the series {series_uid}.")

        with self._client(check) as client:
            yield from client.iter_series(study_uid, series_uid, media_types=(("application/dicom", "*"),))

    def store(self, instance: Dataset) -> None:
        """Send an instance. It counts as stored only if the PACS names it as stored, in its reply or in a search."""
        replies: list[requests.Response] = []
        # The client's own reading of the reply takes a failure or a sign-in page for success, and fails on a charset.
        with self._client(lambda reply, **_: replies.append(reply)) as client, suppress(ValueError, LookupError):
            client.store_instances([instance])
        stored, failed = (_items(replies[-1], tag) if replies else [] for tag in ("00081199", "00081198"))
        if any(first_value(item, "00081155") == instance.SOPInstanceUID for item in stored) and not failed:
            return
        if failed:
            reason = first_value(failed[0], "00081197")
            raise Unavailable(f"The PACS at {self.url} rejected the segmentation (reason {reason or 'not given'}).")
        with self._client() as client:
            found = client.search_for_instances(instance.StudyInstanceUID, instance.SeriesInstanceUID)
            if not any(first_value(one, "00080018") == instance.SOPInstanceUID for one in found):
                raise Unavailable(f"The PACS at {self.url} answered, but does not hold the segmentation.")

    def get(self, service: str, path: str, query: str, accept: str) -> requests.Response:
        """A streamed reply, which the caller closes. `service` is qido or wado."""
        address = "/".join(filter(None, (self.url, _prefix(service), path))) + (f"?{query}" if query else "")
        with self._explained():
            reply = self._http().get(address, headers={"Accept": accept}, stream=True)
            if reply.status_code in (401, 403):
                reply.raise_for_status()
            return reply

    def _http(self) -> requests.Session:
        http = _TimedSession()
        http.max_redirects, http.trust_env = 0, False  # no redirect or proxy may lead to another host
        http.verify = os.environ.get("REQUESTS_CA_BUNDLE") or True
        if token := self._token():
            http.headers["Authorization"] = f"Bearer {token}"
        elif self.username:
            http.auth = (self.username, self.password)
        return http

    def _token(self) -> str:
        """Return the bearer token, if any. A file is read each time, so that another program can renew it."""
        if path := os.environ.get(TOKEN_FILE_VARIABLE):
            try:
                return Path(path).read_text(encoding="utf-8-sig").strip()
            except OSError as error:
                raise Unavailable(f"The PACS token in {path} cannot be read: {error.strerror}.") from error
        address = urlsplit(self.url)
        is_google = address.scheme == "https" and (address.hostname or "").endswith(".googleapis.com")
        return os.environ.get(TOKEN_VARIABLE, "").strip() or (_google_token() if is_google else "")

    @contextmanager
    def _client(self, on_reply: Callable[..., None] | None = None) -> Iterator[DICOMwebClient]:
        with self._explained(), self._http() as http:
            http.hooks["response"] = [on_reply] if on_reply else []
            client = DICOMwebClient(self.url, http, _prefix("qido"), _prefix("wado"), _prefix("stow"))
            client.set_http_retry_params(retry=False)
            yield client

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except requests.HTTPError as error:
            status = error.response.status_code if error.response is not None else 0
            hint = (
                f"; check MONAI_LABEL_DICOMWEB_USERNAME and _PASSWORD, or {TOKEN_VARIABLE}"
                if status in (401, 403)
                else ""
            )
            raise Unavailable(f"The PACS at {self.url} answered with status {status}{hint}.") from error
        except requests.TooManyRedirects as error:
            raise Unavailable(f"The PACS at {self.url} redirects elsewhere; give its final address.") from error
        except requests.Timeout as error:
            raise Unavailable(f"The PACS at {self.url} did not answer within {READ_SECONDS} s.") from error
        except (ValueError, TypeError, AttributeError) as error:
            raise Unavailable(f"The PACS at {self.url} sent something that is not DICOMweb.") from error
        except requests.RequestException as error:
            raise Unavailable(f"The PACS at {self.url} cannot be reached, or broke off.") from error


class _TimedSession(requests.Session):
    def request(self, *arguments: Any, **more: Any) -> requests.Response:
        return super().request(*arguments, **{"timeout": (CONNECT_SECONDS, READ_SECONDS), **more})


def _google_token() -> str:
    from google.auth.exceptions import GoogleAuthError
    from google.auth.transport.requests import Request

    try:
        credentials = _google_credentials()
        if not credentials.valid:
            credentials.refresh(Request())
    except GoogleAuthError as error:
        raise Unavailable(
            f"Google's credentials cannot be used; set GOOGLE_APPLICATION_CREDENTIALS. {error}"
        ) from error
    return credentials.token


@cache
def _google_credentials() -> Any:
    import google.auth

    return google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])[0]


def first_value(entry: Mapping[str, Any], tag: str) -> str:
    return str((entry.get(tag, {}).get("Value") or [""])[0] or "")


def _items(reply: requests.Response, tag: str) -> list[Mapping[str, Any]]:
    """Return the items of a sequence in a DICOM JSON reply; none if the reply is anything else."""
    with suppress(ValueError, LookupError, TypeError):
        content = reply.json()
        return [dict(item) for item in (content[0] if isinstance(content, list) else content)[tag]["Value"]]
    return []


def _prefix(service: str) -> str | None:
    return os.environ.get(f"MONAI_LABEL_{service.upper()}_PREFIX") or None
