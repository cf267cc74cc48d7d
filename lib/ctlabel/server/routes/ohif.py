"""/ohif: the OHIF that MONAI Label bundles, with the add-on, and without its calls to outside hosts."""

import re
from importlib import resources
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, HTMLResponse

from ctlabel.errors import NotFound
from ctlabel.server.routes.common import Viewer, app_of

router = APIRouter(prefix="/ohif", include_in_schema=False)
BUNDLE = Path(str(resources.files("monailabel"))) / "endpoints" / "static" / "ohif"
ADD_ON = Path(__file__).parent.parent / "viewer" / "ohif"
_OWN_HOST_ONLY = {
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' 'unsafe-eval' blob: data:; frame-ancestors 'self'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
_OUTSIDE_TAGS = re.compile(r'<link [^>]*href="https://[^>]*>|<script [^>]*init-service-worker[^>]*></script>')
_OUTSIDE_IMPORTS = re.compile(r"@import url\([\"']?https://[^)]*\);?")
_OWN_TAGS = (
    '<link rel="stylesheet" href="/ohif/ctlabel/panel.css"><script type="module" src="/ohif/ctlabel/main.js"></script>'
)


@router.get("/{path:path}")
def ohif(request: Request, user: Viewer, path: str) -> Response:
    if app_of(request).site.pacs is None:
        raise NotFound(
            "OHIF needs a PACS. Start the server with a DICOMweb address as --studies, or run `ctlabel ohif`."
        )
    folder, name = (ADD_ON, path.removeprefix("ctlabel/")) if path.startswith("ctlabel/") else (BUNDLE, path)
    is_plain_name = re.fullmatch(r"(\w[\w.@-]*/)*\w[\w.@-]*", name) and len(name) < 200
    if not (is_plain_name and (folder / name).is_file()) or name == "index.html":
        page = _OUTSIDE_TAGS.sub("", (BUNDLE / "index.html").read_text(encoding="utf-8"))
        # Deferred scripts run in order, so the add-on has changed OHIF's settings before OHIF reads them.
        return HTMLResponse(page.replace("<script defer", f"{_OWN_TAGS}<script defer", 1), headers=_OWN_HOST_ONLY)
    if name.endswith(".css"):
        return Response(_OUTSIDE_IMPORTS.sub("", (folder / name).read_text(encoding="utf-8")), media_type="text/css")
    media_type = {".js": "text/javascript", ".wasm": "application/wasm"}.get(Path(name).suffix)
    return FileResponse(folder / name, headers=_OWN_HOST_ONLY, media_type=media_type)
