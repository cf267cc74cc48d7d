"""An annotator's Slicer, as far as the server can tell, over the in-process client and on the small scans."""

import json

import numpy as np
import SimpleITK as sitk

from ctlabel.engine.registry import PIPELINES
from ctlabel.engine.result import Result
from ctlabel.imaging.mask import EMPTY, Mask, flatten, union
from tests.support.scans import SHAPE, array, block, small_scan, write
from tests.support.servers import in_process, put_label

RIGHT, LEFT = block((1, 11), (2, 14), (1, 8)), block((1, 11), (2, 14), (12, 19))
LIVER, FOUND = block((0, 4), (0, 12), (8, 12)), block((4, 6), (5, 7), (3, 5))
DRAWN = {"lung": {"right_lung": RIGHT, "left_lung": LEFT}, "lung_nodule": {"lung_nodule": FOUND}}
DRAWN["liver"] = {"liver": LIVER, "liver_roi": EMPTY}


def with_fixed_models(studies, **conf):
    """The app, with models that draw fixed blocks. A click adds the voxel that was clicked."""
    client = in_process(studies, **conf)

    def run(model, volume, *, points=(), previous=None, **_):
        clicked = [block((k, k + 1), (j, j + 1), (i, i + 1)) for i, j, k in points]
        masks = DRAWN.get(model) or {"lung_nodule": union([previous or EMPTY, *clicked])}
        labels, _ = flatten(masks, volume.hu.shape)
        return Result(model, "shipped-test", "shipped", PIPELINES[model].labels, [], [], "", volume, labels)

    client.ctlabel.engine.run = run
    return client


class Viewer:
    """`segments` are in Slicer's order. A result replaces its own segments, and a stroke takes from the others."""

    def __init__(self, client, folder, name="user-xyz"):
        self.client, self.folder, self.name = client, folder, name
        self.study, self.segments, self.session, self.local = None, {}, "", None

    def open(self, study="a", strategy="resume"):
        reply = self.client.post(f"/activelearning/{strategy}", json={"client_id": self.name, "study": study})
        assert reply.status_code == 200, reply.text
        return self._start(reply.json().get("id"))

    def load(self, path, *, old_plugin=False):
        """A scan from the annotator's own disk. Neither plugin tells the server before it runs a model or submits."""
        self._start(path.name.split(".")[0])
        self.local, self.old_plugin = path, old_plugin
        return self

    def run(self, model, **params):
        reply = self.ask(model, **params)
        assert reply.status_code == 200, reply.text
        (self.folder / "result.nrrd").write_bytes(reply.content)
        image = sitk.ReadImage(str(self.folder / "result.nrrd"))
        voxels, names = array(image), json.loads(image.GetMetaData("ctlabel_names"))
        self.segments |= {name: Mask.of(voxels == value) for value, name in enumerate(names, 1)}
        return self

    def ask(self, model, **params):
        if self.local and self.old_plugin and not self.session:
            files = {"files": (self.local.name, self.local.read_bytes())}
            self.session = self.client.put("/session/", data={"client_id": self.name}, files=files).json()["session_id"]
        elif self.local and not self.old_plugin:
            self._upload()
        query = {"image": self.study, "output": "image", "session_id": self.session}
        return self.client.post(f"/infer/{model}", params=query, data=self._params(**params))

    def click(self, i, j, k):
        return self.run("lung_nodule_click", foreground=[[i, j, k]], label="lung_nodule")

    def paint(self, name, mask):
        self.segments = {other: own - mask for other, own in self.segments.items()}
        self.segments[name] = self.segments.get(name, EMPTY) | mask
        return self

    def erase(self, name, mask=None):
        self.segments[name] = EMPTY if mask is None else self.segments[name] - mask
        return self

    def flattened(self):
        labels = np.zeros(SHAPE, np.uint16)
        for value, mask in enumerate(self.segments.values(), 1):
            labels[mask.box][mask.voxels] = value
        return labels

    def send(self):
        if self.local:
            self._upload()
        path = write(small_scan().grid.image(self.flattened()), self.folder / "label.nrrd")
        return put_label(self.client, self.study, path, list(self.segments), self.name)

    def submit(self):
        reply = self.send()
        assert reply.status_code == 200, reply.text
        return reply.json()

    def _start(self, study):
        self.study, self.session, self.local = study, "", None
        self.segments = dict.fromkeys(self.client.ctlabel.listed_labels(), EMPTY)
        return self

    def _upload(self):
        files = {"file": (self.local.name, self.local.read_bytes())}
        reply = self.client.put("/datastore/", params={"image": self.study}, data=self._params(), files=files)
        assert reply.status_code == 200, reply.text
        self.local, self.session = None, ""

    def _params(self, **params):
        return {"params": json.dumps({"client_id": self.name, **params})}


def current(site, study="a"):
    site.studies.volume(study)
    return {name: base.mask for name, base in site.saved(study).items()}
