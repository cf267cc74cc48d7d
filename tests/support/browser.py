"""OHIF in headless Chromium, used as an annotator uses it."""

import json
import os
import re
import shutil
from contextlib import contextmanager

import numpy as np

from ctlabel.imaging.grid import Grid
from ctlabel.imaging.runs import from_edges

CHROMIUM = os.environ.get("CTLABEL_CHROMIUM") or shutil.which("chromium")
FLAGS = [
    "--use-gl=angle", "--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--ignore-gpu-blocklist",
    "--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic",
]  # fmt: skip


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        yield browser
        browser.close()


@contextmanager
def ohif_at(url):
    """In the end, the page must have raised no error and asked no other host for anything."""
    with chromium() as browser:
        viewer = Ohif(browser, url)
        yield viewer
        assert viewer.errors == [], viewer.errors
        outside = [asked for asked in viewer.requested if not asked.startswith((url, "blob:", "data:"))]
        assert outside == [], outside


class Ohif:
    def __init__(self, browser, url, size=(1280, 800)):
        self.url, self.requested, self.dialogs, self.errors = url, [], [], []
        self.questions, self.agrees = [], False
        self.context = browser.new_context(viewport={"width": size[0], "height": size[1]})
        self.new_tab()

    def new_tab(self):
        self.page = self.context.new_page()
        self.page.set_default_timeout(90_000)
        self.page.on("request", lambda request: self.requested.append(request.url))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("dialog", self._answer)
        self.panel = self.page.locator(".ctlabel")

    def _answer(self, dialog):
        self.dialogs.append(dialog.type)
        self.questions.append(dialog.message)
        dialog.accept() if self.agrees else dialog.dismiss()

    def open(self, study_uid):
        self.page.goto(f"{self.url}/ohif/monai-label?StudyInstanceUIDs={study_uid}")
        self.ready()

    def ready(self):
        self.page.wait_for_function(
            "window.ctlabel?.labels && !ctlabel.busy && ctlabel.viewer.viewports().length === 3"
        )
        self.page.wait_for_function("ctlabel.viewer.shown.volume.loadStatus.loaded")

    def press(self, name):
        """Press the first button whose name starts so. Returns the status text once the action is over."""
        self.panel.get_by_role("button", name=re.compile(f"^{re.escape(name)}")).first.click()
        return self.status()

    def status(self):
        self.page.wait_for_function("!ctlabel.busy")
        return self.panel.get_by_role("status", include_hidden=True).text_content()

    def choose(self, menu, entry):
        self.panel.get_by_label(menu, exact=True).select_option(entry)

    def run(self, model):
        self.choose("Model", model)
        return self.press("Run")

    def add(self, name):
        self.panel.get_by_placeholder("Add a segment by name").fill(name)
        return self.press("Add")

    def submit(self, name="Ann"):
        self.panel.get_by_placeholder("Your name").fill(name)
        return self.press("Submit")

    def key(self, key):
        self.page.evaluate("document.activeElement.blur()")
        self.page.keyboard.press(key)
        return self.status()

    def segments(self):
        """What the list says of each segment."""
        return self.panel.locator(".segments .entry > :first-child").all_text_contents()

    def findings(self):
        """What the list says of each finding, once the measurements have caught up."""
        self.page.wait_for_function("!ctlabel.worklist.stale().length")
        return self.panel.locator(".findings button").all_text_contents()

    def mask(self, name):
        """One segment, also where others cover it."""
        edges = self.page.evaluate("(name) => ctlabel.labels.edgesOf(ctlabel.labels.numberOf(name))", name)
        return from_edges(edges, self.grid(), name)

    def grid(self):
        view = self.page.evaluate("ctlabel.labels.view")
        return Grid.from_steps(view["size"], np.reshape(view["direction"], (3, 3)).T * view["spacing"], view["origin"])

    def on_screen(self, point_lps, plane=0):
        """Scrolls every plane to the point, and returns where one of them shows it."""
        return self.page.evaluate(
            """([point, plane]) => {
                ctlabel.viewer.jumpTo(point);
                const viewport = ctlabel.viewer.viewports()[plane];
                const [box, [x, y]] = [viewport.getCanvas().getBoundingClientRect(), viewport.worldToCanvas(point)];
                return [box.left + x, box.top + y];
            }""",
            [list(map(float, point_lps)), plane],
        )

    def drag(self, *points_lps, plane=0, shift=False):
        """Returns the status text once the gesture has been dealt with. One point is a click."""
        first, *others = [self.on_screen(point, plane) for point in points_lps[::-1]][::-1]
        self.page.mouse.move(*first)
        if shift:
            self.page.keyboard.down("Shift")
        self.page.mouse.down()
        for place in others:
            self.page.mouse.move(*place)
        self.page.mouse.up()
        self.page.keyboard.up("Shift")
        return self.status()

    def displayed(self):
        """The label map that Cornerstone draws, brought upright."""
        runs = self.page.evaluate(
            """() => {
                const voxels = ctlabel.viewer.labelmap.voxelManager.getCompleteScalarDataArray(), runs = [];
                for (let n = 0; n < voxels.length; n++) if (!n || voxels[n] !== voxels[n - 1]) runs.push(n, voxels[n]);
                return JSON.stringify(runs);
            }"""
        )
        starts, values = np.array(json.loads(runs)).reshape(-1, 2).T
        grid = self.grid()
        return grid.to_upright(
            np.repeat(values.astype(np.uint8), np.diff([*starts, np.prod(grid.shape)])).reshape(grid.shape)
        )


def as_displayed(masks, shape):
    """The label map that the add-on draws of these masks when every model is served."""
    from ctlabel.engine.registry import PIPELINES
    from ctlabel.imaging.mask import EMPTY, flatten

    return flatten({**{name: EMPTY for model in PIPELINES.values() for name in model.labels}, **masks}, shape)[0]
