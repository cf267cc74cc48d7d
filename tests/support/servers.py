"""The app in this process, the real server on loopback, and the Slicer plugin's own client."""

import importlib.util
import json
import os
import signal
import socket
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import requests
import SimpleITK as sitk

REPOSITORY = Path(__file__).resolve().parents[2]
PASSWORD = "correct horse é"


def in_process(studies, address="127.0.0.1", **conf):
    """A test client for the app's routes and guard, with no background work. The app is its `ctlabel`."""
    from fastapi import FastAPI
    from fastapi.testclient import TestClient

    from ctlabel.server.app import CtLabelApp
    from ctlabel.server.routes.install import install

    api, app = FastAPI(), CtLabelApp(str(REPOSITORY / "apps" / "ct"), str(studies), conf)
    install(api, app)
    client = TestClient(api, base_url="http://127.0.0.1:8000", client=(address, 50000))
    client.ctlabel = app
    return client


def from_address(client, address="127.0.0.1", token=None):
    """Another client of the same app."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    other = type(client)(client.app, base_url=str(client.base_url), client=(address, 50000), headers=headers)
    other.ctlabel = client.ctlabel
    return other


def logged_in(client, name, address="127.0.0.1"):
    reply = client.post("/auth/token", data={"username": name, "password": PASSWORD})
    assert reply.status_code == 200, reply.text
    return from_address(client, address, reply.json()["access_token"])


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds, what):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up waiting for {what}")
        time.sleep(0.1)
    return result


def answers(url):
    try:
        return requests.get(url, timeout=10, allow_redirects=False).ok
    except requests.RequestException:
        return False


class Server:
    """`monailabel start_server --app apps/ct`, or another command that takes --studies and --port."""

    def __init__(self, studies, log, command=None, env=None, **conf):
        self.studies, self.port, self.log = studies, free_port(), Path(log)
        self.url = f"http://127.0.0.1:{self.port}"
        launcher = [
            str(Path(sys.executable).with_name("monailabel")),
            "start_server",
            "--app",
            str(REPOSITORY / "apps" / "ct"),
        ]
        self._command = [
            *(command or [*launcher, "--host", "127.0.0.1"]),
            "--studies",
            str(studies),
            "--port",
            str(self.port),
        ]
        self._command += [word for name, value in conf.items() for word in ("--conf", name, str(value))]
        self._env = {
            **os.environ,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            **(env or {}),
        }

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, env=self._env, cwd=self.log.parent)
        wait_for(lambda: self.process.poll() is not None or answers(self.url), 180, "the server")
        assert self.process.poll() is None, self.log.read_text(encoding="utf-8")[-3000:]
        return self

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.kill()


@cache
def _plugin_client():
    path = Path(sys.prefix, "monailabel/plugins/slicer/MONAILabel/MONAILabelLib/client.py")
    spec = importlib.util.spec_from_file_location("slicer_plugin_client", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Slicer:
    """The calls that the plugin makes, through its own client. Like the plugin, it makes a new one for each."""

    def __init__(self, url, folder, client_id="user-xyz"):
        self.url, self.folder, self.client_id, self.token = url, Path(folder), client_id, None
        self.error = _plugin_client().MONAILabelClientException

    @property
    def client(self):
        client = _plugin_client().MONAILabelClient(self.url, str(self.folder), self.client_id)
        client.update_auth(self.token)
        return client

    def log_in(self, name, password):
        assert self.client.auth_enabled()
        assert not self.client.auth_valid_token()
        self.token = self.client.auth_token(name, password)
        assert self.client.auth_valid_token()
        return self

    def run(self, model, study, session_id=None, **params):
        """The label map, and its names in order of value."""
        params |= {"result_extension": ".nrrd", "result_dtype": "uint8"}
        file, reply = self.client.infer(model, study, params, session_id=session_id)
        image = sitk.ReadImage(file)
        Path(file).unlink()
        self.reply = reply
        return image, sorted(reply["label_names"], key=reply["label_names"].get)

    def submit(self, study, voxels, like, names):
        path = self.folder / f"label-{self.client_id}.nii.gz"
        sitk.WriteImage(on_grid_of(voxels, like), str(path))
        return self.client.save_label(study, str(path), params={"label_info": label_info(names)})


def on_grid_of(voxels, like):
    image = sitk.GetImageFromArray(np.asarray(voxels, np.uint8))
    image.CopyInformation(like)
    return image


def label_info(names):
    return [{"name": name, "idx": value} for value, name in enumerate(names, 1)]


def put_label(client, study, path, names, client_id="ann", **query):
    params = json.dumps({"label_info": label_info(names), "client_id": client_id})
    files = {"label": (path.name, path.read_bytes())}
    return client.put("/datastore/label", params={"image": study, **query}, data={"params": params}, files=files)


def get_result(client, model, study, folder, client_id="ann", **params):
    data = {"params": json.dumps({"client_id": client_id, **params})}
    reply = client.post(f"/infer/{model}", params={"image": study, "output": "image"}, data=data)
    assert reply.status_code == 200, reply.text
    (folder / "result.nrrd").write_bytes(reply.content)
    return sitk.ReadImage(str(folder / "result.nrrd"))
