"""Talking to one DICOMweb server, and to nothing else. Every failure becomes a message that names the PACS."""

import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import requests
from dicomweb_client import DICOMwebClient
from pydicom import Dataset

from ctlabel.errors import Incomplete, Refusal, Unavailable

logging.getLogger("dicomweb_client").setLevel(logging.WARNING)  # it reports every search

SETTINGS_NAME = "pacs.json"
CONNECT_SECONDS, READ_SECONDS = 5, 30
PAGE = 200
_LISTED = ["StudyInstanceUID", "PatientID", "StudyDate", "SeriesDate", "NumberOfSeriesRelatedInstances"]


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

    def series(self) -> list[Mapping[str, Any]]:
        """Every CT series, as DICOM JSON. A PACS may send less than a page, so only a page with nothing new ends it."""
        found: dict[str, Mapping[str, Any]] = {}
        offset = 0
        with self._client() as client:
            while True:
                page = client.search_for_series(
                    limit=PAGE, offset=offset, fields=_LISTED, search_filters={"Modality": "CT"}
                )
                known, offset = len(found), offset + len(page)
                found |= {first_value(one, "0020000E"): one for one in page}
                if len(found) == known:
                    return list(found.values())

    def instances(self, study_uid: str, series_uid: str) -> Iterator[Dataset]:
        def refuse_a_part(reply: requests.Response, **_: Any) -> None:
            if reply.status_code == HTTPStatus.PARTIAL_CONTENT:
                raise Incomplete(f"The PACS at {self.url} can send only part of the series {series_uid}.")

        with self._client(refuse_a_part) as client:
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
        http.auth = (self.username, self.password) if self.username else None
        return http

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
            hint = "; check MONAI_LABEL_DICOMWEB_USERNAME and _PASSWORD" if status in (401, 403) else ""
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
