"""A segment's revisions: listing, viewing, restoring and withdrawing them."""

from typing import Any, Literal

from fastapi import APIRouter, Request

from ctlabel.catalog.structures import BOXES
from ctlabel.errors import NotFound, Refusal
from ctlabel.imaging.mask import EMPTY
from ctlabel.server.routes.common import Annotator, Viewer, app_of, in_lane
from ctlabel.server.routes.panel.views import Seen, View
from ctlabel.store.bases import Base
from ctlabel.store.revisions import Revision
from ctlabel.store.site import Site

router = APIRouter(prefix="/viewer/revisions")


def history_of(site: Site, seen: Seen) -> list[dict[str, Any]]:
    """List the revisions of a scan's segments, the oldest first."""
    current = {revision.id for revision in site.labels.current_on_scan(seen.volume.fingerprint).values()}
    return [
        {
            **{name: getattr(r, name) for name in ("id", "structure", "kind", "source", "standing", "author", "time")},
            "conflict": r.conflict,
            "is_current": r.id in current,
            "volume_ml": r.voxels * seen.volume.grid.voxel_ml,
        }
        for r in site.labels.history(seen.study)
        if r.fingerprint == seen.volume.fingerprint and r.structure != BOXES
    ]


@router.post("/{number}/view")
async def view_revision(request: Request, user: Viewer, number: int, view: View) -> dict[str, Any]:
    """Return a revision's voxels. Looking at it is not loading it, so it entitles nobody to replace it."""
    site, client = app_of(request).site, view.client(request, user)

    def run() -> dict[str, Any]:
        seen = view.scan(request, client)
        revision = _revision_of(site, seen, number)
        return {"segments": seen.edges({revision.structure: site.labels.mask(revision)})}

    return await in_lane(request, "scans", run)


@router.post("/{number}/{change}")
async def change_revision(
    request: Request, user: Annotator, number: int, change: Literal["restore", "withdraw"], view: View
) -> dict[str, Any]:
    """Make a revision current again or withdraw it, and load the structure as it then is."""
    app, client = app_of(request), view.signing_client(request, user)
    site = app.site

    def run() -> dict[str, Any]:
        seen = view.scan(request, client, submitting=True)
        revision = _revision_of(site, seen, number)
        structure = revision.structure
        if change == "restore":
            site.labels.restore(number, client.author)
        else:
            current = site.labels.current_on_scan(seen.volume.fingerprint).get(structure)
            if current is None or current.id != number:
                raise Refusal(f"Revision {number} is no longer the current {structure}; reload to see which is.")
            site.labels.withdraw([revision], client.author)
        base = site.saved(seen.study, [structure]).get(structure, Base(EMPTY, "saved"))
        site.openings.add_bases(client.key, seen.study, seen.volume, {structure: base})
        app.on_save_label(seen.study, seen.study)
        return {"segments": seen.edges({structure: base.mask}), "history": history_of(site, seen)}

    return await in_lane(request, "submits", run)


def _revision_of(site: Site, seen: Seen, number: int) -> Revision:
    revision = site.labels.get(number) if 0 < number < 2**63 else None
    if revision is None or revision.fingerprint != seen.volume.fingerprint:
        raise NotFound(f"This series has no revision {number}.")
    return revision
