"""Opening a series, running a model on it, submitting it and moving on."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request

from ctlabel import memory
from ctlabel.errors import Damaged, Refusal
from ctlabel.server.routes.common import Annotator, Viewer, app_of, check_client, in_lane, lane_of, submit_reply
from ctlabel.server.routes.panel.history import history_of
from ctlabel.server.routes.panel.reviewing import review_state
from ctlabel.server.routes.panel.views import Caller, Uploaded, View, bottom_first, described

router = APIRouter(prefix="/viewer")
# A page says that it is still there every few seconds, but a browser slows a hidden one to once a minute.
PAGE_LEASE_SECONDS = 150


class Opening(View):
    """`resumed` names the structures of which the browser has kept unsubmitted work, from an earlier visit."""

    resumed: tuple[str, ...] = ()


class Running(View):
    locked: tuple[str, ...] = ()  # structures that the result must leave as they are


class Presence(Caller):
    series: str
    has_work: bool = False
    is_leaving: bool = False


@router.post("/open")
async def open_series(request: Request, user: Viewer, view: Opening) -> dict[str, Any]:
    """Start an opening, and return the saved work. `problems` names any of it that cannot be read.

    Resumed work goes on in its own opening, so that it cannot displace unawares what was submitted meanwhile.
    """
    app, client = app_of(request), view.client(request, user)

    def run() -> dict[str, Any]:
        seen = (
            view.scan(request, client) if view.resumed else view.of(view.series, app.site.studies.volume(view.series))
        )
        saved, problems = {}, []
        memory.claim(seen.volume.hu.size)
        for name, revision in app.site.saved_revisions(seen.study, client.author).items():
            try:
                saved[name] = app.site.as_base(revision)
            except Damaged as damage:
                problems.append(f"{name} could not be loaded. {damage}")
        masks = {name: base.mask for name, base in saved.items()}
        reply = {
            "structures": described(bottom_first([*app.listed_labels(), *view.resumed], masks), app.engine.catalog()),
            "segments": seen.edges({name: mask for name, mask in masks.items() if name not in view.resumed}),
            "history": history_of(app.site, seen, client),
            "open_elsewhere": bool(app.site.leases.holders(view.series) - {client.key}),
            "problems": problems,
            "review": review_state(app.site, seen, client),
        }
        check_client(request)
        app.site.leases.claim(client.key, lambda held, opened: view.series)
        if not view.resumed:
            app.site.openings.open(client.key, view.series, seen.volume)
        loaded = {name: base for name, base in saved.items() if name not in view.resumed}
        app.site.openings.add_bases(client.key, view.series, seen.volume, loaded)
        app.site.leases.keep_for(client.key, view.series, PAGE_LEASE_SECONDS)
        return reply

    return await in_lane(request, "scans", run)


@router.post("/presence")
def presence(request: Request, user: Viewer, page: Presence) -> dict[str, Any]:
    """Keep a lease only for as long as its page is there."""
    leases, client = app_of(request).site.leases, page.client(request, user)
    leases.keep_for(client.key, page.series, 0 if page.is_leaving else PAGE_LEASE_SECONDS, anew=page.has_work)
    return {}


@router.post("/run/{model}")
async def run_model(request: Request, user: Viewer, model: str, view: Running) -> dict[str, Any]:
    app, client = app_of(request), view.client(request, user)
    task = app.infer_task(model)
    if task.type != "segmentation":
        raise Refusal(f"{model} does not label a whole scan, so it cannot be run from here.")

    def run() -> dict[str, Any]:
        seen = view.scan(request, client)
        result, served = task.serve(seen.study, seen.volume, client, {**view.options, "layered": True})
        bases = {name: base for name, base in served[-1].items() if not (base.is_blank or name in view.locked)}
        reply = {
            "result": result.summary(),
            "structures": described(bases, app.engine.catalog()),
            "segments": seen.edges({name: base.mask for name, base in bases.items()}),
            "history": history_of(app.site, seen, client),
        }
        task.remember(seen.study, seen.volume, client, [bases], partial(check_client, request))
        return reply

    return await in_lane(request, lane_of(task), run)


@router.post("/submit")
async def submit(request: Request, user: Annotator, upload: Uploaded) -> dict[str, Any]:
    """The content has the `segments` that were worked on, and as `absent` the lesions that the patient has none of."""
    app, client = app_of(request), upload.view.signing_client(request, user)

    def run() -> dict[str, Any]:
        content, seen = upload.content(), upload.view.scan(request, client, submitting=True)
        memory.claim(seen.volume.hu.size)
        masks, absent = seen.masks(content.get("segments")), content.get("absent") or []
        if not isinstance(absent, list) or not all(isinstance(name, str) and name in masks for name in absent):
            raise Refusal("absent must list segments of this submit.")
        submitted = app.site.submits.of_segments(client.key, seen.volume, masks, "exact", absent, client.author)
        entries = app.site.submits.record(seen.study, submitted, client.author)
        return {**submit_reply(app, seen.study, entries), "history": history_of(app.site, seen, client)}

    return await in_lane(request, "submits", run)


@router.post("/next/{strategy}")
async def next_series(request: Request, user: Viewer, strategy: str, caller: Caller) -> dict[str, Any]:
    app, client = app_of(request), caller.client(request, user)

    def run() -> dict[str, Any]:
        study = app.choose_study({**caller.options, "strategy": strategy, "client": client})
        if study is None:
            return {"open_elsewhere": len(app.site.leases.open_studies())}
        uids = app.dicom_uids(study)
        if uids.get("SeriesInstanceUID") != study:
            raise Refusal(
                f"The next study, {study}, is a file or one phase of a series, which only Slicer can open. Ask again."
            )
        app.site.leases.keep_for(client.key, study, PAGE_LEASE_SECONDS)
        return uids

    return await in_lane(request, "scans", run)
