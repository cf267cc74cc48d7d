"""OHIF in headless Chromium, used as an annotator uses it."""

import json
import os
import shutil
from contextlib import contextmanager

import numpy as np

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
    def __init__(self, browser, url, size=(1280, 900)):
        self.url, self.requested, self.dialogs, self.errors = url, [], [], []
        self.page = browser.new_page(viewport={"width": size[0], "height": size[1]})
        self.page.set_default_timeout(90_000)
        self.page.on("request", lambda request: self.requested.append(request.url))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("dialog", lambda dialog: (self.dialogs.append(dialog.type), dialog.dismiss()))
        self.panel = self.page.locator(".ctlabel")

    def open(self, study_uid):
        self.page.goto(f"{self.url}/ohif/monai-label?StudyInstanceUIDs={study_uid}")
        self.ready()

    def ready(self):
        self.page.wait_for_function(
            "window.ctlabel?.labels && !ctlabel.busy && ctlabel.viewer.viewports().length === 3"
        )
        self.page.wait_for_function("ctlabel.viewer.shown.volume.loadStatus.loaded")

    def press(self, name):
        """Returns the status text once the action is over."""
        self.panel.get_by_role("button", name=name).first.click()
        return self.status()

    def status(self):
        self.page.wait_for_function("!ctlabel.busy")
        return self.panel.get_by_role("status", include_hidden=True).text_content()

    def choose(self, menu, entry):
        self.panel.get_by_label(menu, exact=True).select_option(entry)

    def run(self, model):
        self.choose("Model", model)
        return self.press("Run")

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

    def drag(self, start_lps, end_lps, plane=0):
        end, start = self.on_screen(end_lps, plane), self.on_screen(start_lps, plane)
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end)
        self.page.mouse.up()

    def displayed(self):
        """The label map that Cornerstone draws, brought upright."""
        from ctlabel.imaging.grid import Grid

        view, runs = self.page.evaluate(
            """() => {
                const voxels = ctlabel.viewer.labelmap.voxelManager.getCompleteScalarDataArray(), runs = [];
                for (let n = 0; n < voxels.length; n++) if (!n || voxels[n] !== voxels[n - 1]) runs.push(n, voxels[n]);
                return [ctlabel.labels.view, JSON.stringify(runs)];
            }"""
        )
        starts, values = np.array(json.loads(runs)).reshape(-1, 2).T
        grid = Grid.from_steps(view["size"], np.reshape(view["direction"], (3, 3)).T * view["spacing"], view["origin"])
        return grid.to_upright(
            np.repeat(values.astype(np.uint8), np.diff([*starts, np.prod(grid.shape)])).reshape(grid.shape)
        )


def as_displayed(masks, shape):
    """The label map that the add-on draws of these masks when every model is served."""
    from ctlabel.engine.registry import PIPELINES
    from ctlabel.imaging.mask import EMPTY, flatten

    return flatten({**{name: EMPTY for model in PIPELINES.values() for name in model.labels}, **masks}, shape)[0]
