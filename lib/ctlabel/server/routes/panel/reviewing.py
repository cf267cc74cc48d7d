"""Reviewing a series: what differs, a verdict, and the choice between two readings."""

from typing import Any, Literal

from fastapi import APIRouter, Request

from ctlabel.catalog.structures import BOXES
from ctlabel.engine.agreement import agreement_of
from ctlabel.engine.doubts import doubts_about
from ctlabel.errors import NotFound, Refusal
from ctlabel.imaging.mask import EMPTY
from ctlabel.server.clients import Client
from ctlabel.server.routes.common import Reviewer, Viewer, app_of, in_lane
from ctlabel.server.routes.panel.history import history_of, revision_of
from ctlabel.server.routes.panel.views import Seen, View
from ctlabel.store.readings import Choice
from ctlabel.store.site import Site

router = APIRouter(prefix="/viewer/review")
MAX_PLACES = 20


class Judging(View):
    revisions: list[int]  # those that the reviewer has on the screen
    verdict: Literal["approved", "rejected"]
    comment: str = ""


class Comparing(View):
    structure: str
    revision: int | None = None  # None for the auto-label


class Settling(View):
    choice: Choice


def review_state(site: Site, seen: Seen, client: Client) -> dict[str, Any]:
    """Say whether the client reads blind, and give a reviewer the reasons for doubt and the readers' agreement."""
    fingerprint = seen.volume.fingerprint
    is_blind = site.readings.is_blind(fingerprint, client.author)
    state = {"is_blind": is_blind, "may_review": client.may_review and not is_blind, "reasons": [], "readings": None}
    if state["may_review"] and (readings := site.readings.of(fingerprint)) and not readings.is_settled:
        state["readings"] = {
            "readers": [sorted({label.author for label in one.values()}) for one in (readings.first, readings.second)],
            "agreement": [
                f"{name}: {agreement_of(site, site.as_base(one), site.as_base(other), name, fingerprint)}"
                for name, (one, other) in readings.pairs().items()
            ],
        }
    if state["may_review"] and site.labels.current_on_scan(fingerprint):
        state["reasons"] = doubts_about(site, seen.study)
    return state


@router.post("/difference")
async def difference(request: Request, user: Viewer, view: Comparing) -> dict[str, Any]:
    """Return what the current label adds to the auto-label or to another revision, and what it takes away."""
    site, client = app_of(request).site, view.client(request, user)

    def run() -> dict[str, Any]:
        seen = view.scan(request, client)
        fingerprint, grid = seen.volume.fingerprint, seen.volume.grid
        label = site.labels.current_on_scan(fingerprint, reader=client.author).get(view.structure)
        if view.revision is not None:
            other = site.as_base(revision_of(site, seen, client, view.revision))
        elif found := site.openings.auto_label(fingerprint, view.structure):
            other = found
        else:
            raise NotFound(f"No model has drawn {view.structure[:100]} on this series. Compare it with a revision.")
        mask = site.labels.mask(label) if label else EMPTY
        parts = {"added": mask - other.mask, "removed": other.mask - mask}
        pieces = sorted((parts["added"] | parts["removed"]).pieces(), key=lambda piece: -piece.count)[:MAX_PLACES]
        return {
            "against": other.name,
            "edges": seen.edges(parts),
            "millilitres": {name: part.count * grid.voxel_ml for name, part in parts.items()},
            "places_lps_mm": [grid.to_lps(piece.indices()[piece.count // 2][::-1]).tolist() for piece in pieces],
        }

    return await in_lane(request, "scans", run)


@router.post("/verdict")
async def give_verdict(request: Request, user: Reviewer, view: Judging) -> dict[str, Any]:
    app, client = app_of(request), view.signing_client(request, user)
    if view.verdict == "rejected" and not view.comment.strip():
        raise Refusal("Write a comment that tells the author what to correct.")

    def run() -> dict[str, Any]:
        seen = _open_for_review(request, view, client)
        fingerprint, revisions = seen.volume.fingerprint, set(view.revisions)
        current = app.site.labels.current_on_scan(fingerprint, boxes=True)
        boxes = current.pop(BOXES, None)  # the viewer cannot show them, so they share the verdict on the whole label
        is_whole = revisions == {label.id for label in current.values()}
        revisions |= {boxes.id} if boxes and is_whole else set()
        app.site.reviews.judge(fingerprint, revisions, view.verdict, client.author, view.comment.strip())
        if (
            is_whole
            and view.verdict == "approved"
            and (two := app.site.readings.of(fingerprint))
            and not two.is_settled
        ):
            app.site.readings.settle(seen.volume, "first", client.author, app.engine.catalog())
        app.site.leases.release(client.key, seen.study)
        return {"history": history_of(app.site, seen, client), "review": review_state(app.site, seen, client)}

    return await in_lane(request, "submits", run)


@router.post("/readings")
async def choose_reading(request: Request, user: Reviewer, view: Settling) -> dict[str, Any]:
    app, client = app_of(request), view.signing_client(request, user)

    def run() -> dict[str, Any]:
        seen = _open_for_review(request, view, client)
        app.site.readings.settle(seen.volume, view.choice, client.author, app.engine.catalog())
        app.on_save_label(seen.study, seen.study)
        return {}

    return await in_lane(request, "submits", run)


def _open_for_review(request: Request, view: View, client: Client) -> Seen:
    seen = view.scan(request, client, submitting=True)
    if app_of(request).site.readings.is_blind(seen.volume.fingerprint, client.author):
        raise Refusal("You are this study's second reader. Submit your reading, and then open it with `review`.")
    return seen
