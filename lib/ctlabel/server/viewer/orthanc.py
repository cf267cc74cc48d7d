"""A private Orthanc on loopback, for trying OHIF without a PACS."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import requests

from ctlabel.errors import Refusal
from ctlabel.store.pacs.connection import SETTINGS_NAME

PROGRAM_FOLDERS = ("/usr/sbin", r"C:\Program Files\Orthanc Server")
PLUGIN_FOLDERS = ("/usr/share/orthanc/plugins", "/usr/local/share/orthanc/plugins", "/usr/lib/orthanc")
OWN_NETWORK = ("unshare", "--user", "--map-root-user", "--net")
START_SECONDS = 60


class Orthanc:
    """`folder` holds its storage, and the `pacs.json` that makes the folder usable as --studies."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._password, self._port = folder, secrets.token_urlsafe(), 0
        self._program = shutil.which("Orthanc") or shutil.which("Orthanc", path=os.pathsep.join(PROGRAM_FOLDERS))
        self._plugin = _dicomweb_plugin(Path(self._program)) if self._program else None
        if not self._plugin:
            missing = "Orthanc's DICOMweb plugin" if self._program else "Orthanc"
            advice = "On Debian or Ubuntu: sudo apt install orthanc orthanc-dicomweb"
            if sys.platform != "linux":
                advice = "Download it from its makers, and add its folder to PATH."
            raise Refusal(f"{missing} is not installed. {advice}")

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self._port}"

    @property
    def credentials(self) -> tuple[str, str]:
        return "ctlabel", self._password

    def start(self) -> Self:
        """Started again after `stop`, it has the same address and contents."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with (
            socket.create_server(("127.0.0.1", self._port)) as listener,
            (self.folder / "orthanc.log").open("ab") as log,
        ):
            self._port = listener.getsockname()[1]
            command = [
                sys.executable,
                "-m",
                "ctlabel.server.viewer.orthanc_host",
                str(self._program),
                str(self._write_settings()),
            ]
            # Orthanc before 1.12.9 cannot be told which address to listen on, so it gets a network of its own.
            if _can_have_own_network():
                command, handed = [*OWN_NETWORK, *command, str(listener.fileno())], [listener.fileno()]
            else:
                listener.close()
                handed = []
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, pass_fds=handed)
        deadline = time.monotonic() + START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                self._send("GET", "system")
                return self
            except requests.RequestException:
                time.sleep(0.2)
        self.stop()
        raise Refusal(f"Orthanc did not start; see {self.folder / 'orthanc.log'}.")

    def stop(self) -> None:
        if self._process.returncode is None:
            self._process.communicate()

    def add(self, instances: Iterable[bytes]) -> None:
        for instance in instances:
            self._send("POST", "instances", instance)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *error: object) -> None:
        self.stop()

    def _send(self, method: str, path: str, body: bytes | None = None) -> None:
        with requests.Session() as http:
            http.trust_env = False
            http.request(method, f"{self.url}/{path}", data=body, auth=self.credentials, timeout=30).raise_for_status()

    def _write_settings(self) -> Path:
        storage = str(self.folder.resolve() / "cache" / "orthanc")
        Path(storage).mkdir(parents=True, exist_ok=True)
        orthanc = {
            "StorageDirectory": storage,
            "IndexDirectory": storage,
            "SyncStorageArea": False,
            "HttpPort": self._port,
            "HttpBindAddresses": ["127.0.0.1"],
            "RemoteAccessAllowed": False,
            "DicomServerEnabled": False,
            "AuthenticationEnabled": True,
            "RegisteredUsers": dict([self.credentials]),
            "DefaultEncoding": "Utf8",
            "Plugins": [str(self._plugin)],
            "DicomWeb": {"Enable": True, "Root": "/dicom-web/", "StudiesMetadata": "Full", "SeriesMetadata": "Full"},
        }
        pacs = {"url": f"{self.url}/dicom-web", "username": self.credentials[0], "password": self._password}
        for name, settings in (("orthanc.json", orthanc), (SETTINGS_NAME, pacs)):
            (self.folder / name).touch(0o600)
            (self.folder / name).write_text(json.dumps(settings, indent=2), encoding="utf-8")
        return self.folder / "orthanc.json"


def _dicomweb_plugin(program: Path) -> Path | None:
    """Find the plugin where Linux keeps it, or beside the program, as the downloads for Windows and macOS have it."""
    folders = (program.parent, program.parent / "Plugins", *map(Path, PLUGIN_FOLDERS))
    return next((path for folder in folders for path in folder.glob("*OrthancDicomWeb.*")), None)


def _can_have_own_network() -> bool:
    return (
        bool(shutil.which(OWN_NETWORK[0]))
        and not subprocess.run([*OWN_NETWORK, "true"], capture_output=True).returncode
    )
