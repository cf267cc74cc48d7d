"""A segment's revisions: listing, viewing, restoring and withdrawing them."""

from dataclasses import asdict
from typing import Any, Literal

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


def history_of(site: Site, seen: Seen, client: Client) -> list[dict[str, Any]]:
    """List the revisions of a scan's segments that the client may see, the oldest first."""
    fingerprint = seen.volume.fingerprint
    current = {revision.id for revision in site.labels.current_on_scan(fingerprint, reader=client.author).values()}
    verdicts = site.reviews.verdicts(fingerprint)
    return [
        {
            **{name: getattr(r, name) for name in ("id", "structure", "kind", "source", "standing", "author", "time")},
            "conflict": r.conflict,
            "is_current": r.id in current,
            "volume_ml": r.voxels * seen.volume.grid.voxel_ml,
            "review": asdict(review) if r.standing == "label" and (review := verdicts.on(r)) else None,
        }
        for r in _visible(site, seen, client)
        if r.structure != BOXES
    ]


def _visible(site: Site, seen: Seen, client: Client) -> list[Revision]:
    """Until a reviewer has decided, neither reader sees what the other drew."""
    fingerprint = seen.volume.fingerprint
    revisions = [revision for revision in site.labels.history(seen.study) if revision.fingerprint == fingerprint]
    if site.readings.is_blind(fingerprint, client.author):
        return [r for r in revisions if r.standing == "second_reading" and r.author == client.author]
    readings = site.readings.of(fingerprint)
    if client.may_review or (readings and readings.is_settled):
        return revisions
    return [revision for revision in revisions if revision.standing != "second_reading"]


@router.post("/{number}/view")
async def view_revision(request: Request, user: Viewer, number: int, view: View) -> dict[str, Any]:
    """Return a revision's voxels. Looking at it is not loading it, so it entitles nobody to replace it."""
    site, client = app_of(request).site, view.client(request, user)

    def run() -> dict[str, Any]:
        seen = view.scan(request, client)
        revision = revision_of(site, seen, client, number)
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
        revision = revision_of(site, seen, client, number)
        structure = revision.structure
        if site.readings.is_blind(seen.volume.fingerprint, client.author):
            raise Refusal("This is a second reading. To change it, edit the segment and submit again.")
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
        return {"segments": seen.edges({structure: base.mask}), "history": history_of(site, seen, client)}

    return await in_lane(request, "submits", run)


def revision_of(site: Site, seen: Seen, client: Client, number: int) -> Revision:
    if (revision := next((one for one in _visible(site, seen, client) if one.id == number), None)) is None:
        raise NotFound(f"This series has no revision {number}.")
    return revision
