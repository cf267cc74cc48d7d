"""/proxy/dicom: OHIF's way to the PACS. It reads only, keeps the query, and adds the credentials."""

import re
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.background import BackgroundTask

from ctlabel.errors import NotFound, Unavailable
from ctlabel.server.routes.common import Viewer, app_of
from ctlabel.store.pacs.connection import Pacs, first_value

router = APIRouter(prefix="/proxy/dicom", include_in_schema=False)
_UID = r"\d[\d.]{0,63}"
_DICOMWEB = re.compile(
    rf"(series|instances)|studies(/{_UID}(/instances|/series(/{_UID}(/instances(/{_UID}(/frames/[\d,]+)?)?)?)?)?(/(metadata|rendered|thumbnail))?)?"
)
_NEEDS_ESCAPING = re.compile(r"[^A-Za-z0-9._~-]+")
_MODALITY, _LABEL_MODALITIES = "00080060", ("SEG", "RTSTRUCT")
# What the PACS sends is data: whatever its type, the browser must not run it as this site.
_INERT = {"Content-Security-Policy": "sandbox", "X-Content-Type-Options": "nosniff"}


@router.get("/{path:path}")
def proxy(request: Request, user: Viewer, path: str) -> Response:
    pacs, path = app_of(request).site.pacs, path.removeprefix("qido/").removeprefix("wado/").rstrip("/")
    if pacs is None:
        raise NotFound("This server's studies are in a folder, not in a PACS.")
    if not _DICOMWEB.fullmatch(path):
        raise NotFound("Only DICOMweb searches and retrievals are passed on to the PACS.")
    patient = request.query_params.get("00100020", "")
    if path == "studies" and "*" not in patient and _NEEDS_ESCAPING.search(patient):
        return JSONResponse(_studies_of(pacs, patient), headers=_INERT)
    if path.endswith("series") and not {"Modality", _MODALITY} & request.query_params.keys():
        return JSONResponse(_image_series(pacs, path, request.url.query.replace("%2C", ",")), headers=_INERT)
    service = "qido" if path.endswith(("studies", "series", "instances")) else "wado"
    reply = pacs.get(service, path, request.url.query.replace("%2C", ","), request.headers.get("accept", "*/*"))
    headers = {**_INERT, "Content-Type": reply.headers.get("Content-Type", "application/octet-stream")}
    return StreamingResponse(
        reply.iter_content(1 << 20), reply.status_code, headers, background=BackgroundTask(reply.close)
    )


def _image_series(pacs: Pacs, path: str, query: str) -> list[Any]:
    """Leave out the series of labels. OHIF would open an old one in place of the CT, or draw it under the current."""
    with pacs.get("qido", path, query, "application/dicom+json") as reply:
        if reply.status_code not in (200, 204):
            raise Unavailable(f"The PACS answered a search for series with status {reply.status_code}.")
        found = reply.json() if reply.status_code == 200 else []
    return [series for series in found if first_value(series, _MODALITY) not in _LABEL_MODALITIES]


def _studies_of(pacs: Pacs, patient: str) -> list[Any]:
    """Debian's Orthanc does not decode escapes in a query, so such an ID is sought by wildcard and matched here."""
    query = f"00100020={_NEEDS_ESCAPING.sub('*', patient)}&includefield=00081030"
    with pacs.get("qido", "studies", query, "application/dicom+json") as reply:
        found = reply.json() if reply.status_code == 200 else []
    return [study for study in found if first_value(study, "00100020") == patient]
