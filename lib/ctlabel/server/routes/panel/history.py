"""A segment's revisions: listing, viewing, restoring and withdrawing them."""

from typing import Any

from fastapi import APIRouter, Request

from ctlabel.catalog.structures import BOXES
from ctlabel.errors import NotFound, Refusal
from ctlabel.imaging.mask import EMPTY
from ctlabel.server.clients import Client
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
    """Looking at a revision is not loading it, so it does not entitle anyone to replace it."""
    site, client = app_of(request).site, view.client(request, user)

    def run() -> dict[str, Any]:
        seen = view.scan(request, client)
        revision = _revision_of(site, seen, number)
        return {"segments": seen.edges({revision.structure: site.labels.mask(revision)})}

    return await in_lane(request, "scans", run)


@router.post("/{number}/restore")
async def restore_revision(request: Request, user: Annotator, number: int, view: View) -> dict[str, Any]:
    site, client = app_of(request).site, view.signing_client(request, user)

    def run() -> dict[str, Any]:
        seen = view.scan(request, client, submitting=True)
        revision = site.labels.restore(_revision_of(site, seen, number).id, client.author)
        return _after_change(request, client, seen, revision.structure)

    return await in_lane(request, "submits", run)


@router.post("/{number}/withdraw")
async def withdraw_revision(request: Request, user: Annotator, number: int, view: View) -> dict[str, Any]:
    site, client = app_of(request).site, view.signing_client(request, user)

    def run() -> dict[str, Any]:
        seen = view.scan(request, client, submitting=True)
        revision = _revision_of(site, seen, number)
        current = site.labels.current_on_scan(seen.volume.fingerprint).get(revision.structure)
        if current is None or current.id != number:
            raise Refusal(f"Revision {number} is no longer the current {revision.structure}; reload to see which is.")
        site.labels.withdraw([revision], client.author)
        return _after_change(request, client, seen, revision.structure)

    return await in_lane(request, "submits", run)


def _revision_of(site: Site, seen: Seen, number: int) -> Revision:
    revision = site.labels.get(number) if 0 < number < 2**63 else None
    if revision is None or revision.fingerprint != seen.volume.fingerprint:
        raise NotFound(f"This series has no revision {number}.")
    return revision


def _after_change(request: Request, client: Client, seen: Seen, structure: str) -> dict[str, Any]:
    """Load the structure as it now is."""
    app = app_of(request)
    base = app.site.saved(seen.study, [structure]).get(structure, Base(EMPTY, "saved"))
    app.site.openings.add_bases(client.key, seen.study, seen.volume, {structure: base})
    app.on_save_label(seen.study, seen.study)
    return {"segments": seen.edges({structure: base.mask}), "history": history_of(app.site, seen)}
