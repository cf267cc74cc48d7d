"""/proxy/dicom: OHIF's way to the PACS. It reads only, keeps the query, and adds the credentials.

With a cohort, a search filter or accounts, it shows only the series that the site serves.
"""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.background import BackgroundTask

from ctlabel.errors import NotFound, Unavailable
from ctlabel.server.routes.common import Viewer, app_of
from ctlabel.store.pacs.connection import Pacs, first_value
from ctlabel.store.pacs.listing import UID, Listing
from ctlabel.store.pacs.source import PacsSource

router = APIRouter(prefix="/proxy/dicom", include_in_schema=False)
_UID = UID.pattern
_DICOMWEB = re.compile(
    rf"(series|instances)|studies(/{_UID}(/instances|/series(/{_UID}(/instances(/{_UID}(/frames/[\d,]+)?)?)?)?)?(/(metadata|rendered|thumbnail))?)?"
)
_NEEDS_ESCAPING = re.compile(r"[^A-Za-z0-9._~-]+")
_SEARCHES = ("studies", "series", "instances")
_STUDY, _SERIES = "0020000D", "0020000E"
STUDIES_A_QUERY, MAX_QUERIES = 25, 40
_MODALITY, _LABEL_MODALITIES = "00080060", ("SEG", "RTSTRUCT")
# What the PACS sends is data: whatever its type, the browser must not run it as this site.
_INERT = {"Content-Security-Policy": "sandbox", "X-Content-Type-Options": "nosniff"}


@router.get("/{path:path}")
def proxy(request: Request, user: Viewer, path: str) -> Response:
    app = app_of(request)
    pacs, path = app.site.pacs, path.removeprefix("qido/").removeprefix("wado/").rstrip("/")
    if pacs is None:
        raise NotFound("This server's studies are in a folder, not in a PACS.")
    if not _DICOMWEB.fullmatch(path):
        raise NotFound("Only DICOMweb searches and retrievals are passed on to the PACS.")
    source = app.site.studies.source
    if isinstance(source, PacsSource) and (source.listing.is_narrowed() or app.logins.are_required()):
        _check_within(source.listing, path)
        if path.endswith(_SEARCHES):
            return JSONResponse(_search_within(pacs, source.listing, path, request.query_params), headers=_INERT)
    patient = request.query_params.get("00100020", "")
    if path == "studies" and "*" not in patient and _NEEDS_ESCAPING.search(patient):
        return JSONResponse(_studies_of(pacs, patient), headers=_INERT)
    if path.endswith("series") and not {"Modality", _MODALITY} & request.query_params.keys():
        return JSONResponse(_image_series(pacs, path, request.url.query.replace("%2C", ",")), headers=_INERT)
    service = "qido" if path.endswith(_SEARCHES) else "wado"
    reply = pacs.get(service, path, request.url.query.replace("%2C", ","), request.headers.get("accept", "*/*"))
    headers = {**_INERT, "Content-Type": reply.headers.get("Content-Type", "application/octet-stream")}
    return StreamingResponse(
        reply.iter_content(1 << 20), reply.status_code, headers, background=BackgroundTask(reply.close)
    )


def _check_within(listing: Listing, path: str) -> None:
    """Refuse a path outside the served series. A whole study may hold others, so it cannot be retrieved at once."""
    parts = path.split("/")
    uids = dict(zip(("study", "series"), parts[1:4:2], strict=False)) if parts[2:3] == ["series"] else {}
    is_search = path.endswith(_SEARCHES)
    uids = uids or ({"study": parts[1]} if parts[1:] else {})
    if ("series" not in uids and not is_search) or (uids and not listing.has(**uids)):
        raise NotFound("That is not one of this project's series.")


def _search_within(pacs: Pacs, listing: Listing, path: str, asked: Mapping[str, str]) -> list[Any]:
    """Search among the served studies. They are named to the PACS, or its pages would be full of others."""
    query = {key: value for key, value in asked.items() if key not in ("limit", "offset")}
    if path != "studies":
        found = _search(pacs, path, urlencode(asked, safe=",*"))
        served = listing.served_series({first_value(one, _SERIES) for one in found})
        return found if "/series/" in path else [one for one in found if first_value(one, _SERIES) in served]
    limit, offset = (
        int(text) if text.isdecimal() else 0 for text in (asked.get(key, "")[:6] for key in ("limit", "offset"))
    )
    named = (query.pop("StudyInstanceUID", "") or query.pop(_STUDY, "")).replace("\\", ",").split(",")[:STUDIES_A_QUERY]
    patient = (query.pop("00100020", "") or query.pop("PatientID", "") or "*").replace("[", "[[]")
    wanted = {uid for uid in named if uid and listing.has(study=uid)}
    uids = [uid for uid, own in listing.studies() if fnmatchcase(own, patient) and (uid in wanted or not any(named))]
    found = []
    for start in range(0, min(len(uids), STUDIES_A_QUERY * MAX_QUERIES), STUDIES_A_QUERY):
        some = uids[start : start + STUDIES_A_QUERY]
        reply = _search(pacs, path, urlencode({**query, "StudyInstanceUID": ",".join(some)}, safe=",*"))
        found += [study for study in reply if first_value(study, _STUDY) in some]
        if limit and len(found) >= offset + limit:
            break
    return found[offset:][: limit or None]


def _search(pacs: Pacs, path: str, query: str) -> list[Any]:
    with pacs.get("qido", path, query, "application/dicom+json") as reply:
        if reply.status_code not in (200, 204):
            raise Unavailable(
                f"The PACS answered a search for {path.rpartition('/')[2]} with status {reply.status_code}."
            )
        return reply.json() if reply.status_code == 200 else []


def _image_series(pacs: Pacs, path: str, query: str) -> list[Any]:
    """Leave out the series of labels. OHIF would open an old one in place of the CT, or draw it under the current."""
    return [one for one in _search(pacs, path, query) if first_value(one, _MODALITY) not in _LABEL_MODALITIES]


def _studies_of(pacs: Pacs, patient: str) -> list[Any]:
    """Debian's Orthanc does not decode escapes in a query, so such an ID is sought by wildcard and matched here."""
    query = f"00100020={_NEEDS_ESCAPING.sub('*', patient)}&includefield=00081030"
    with pacs.get("qido", "studies", query, "application/dicom+json") as reply:
        found = reply.json() if reply.status_code == 200 else []
    return [study for study in found if first_value(study, "00100020") == patient]
