"""A DICOMweb server on loopback that can misbehave in ways that Orthanc does not."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from ctlabel.server.viewer.local_pacs import as_bytes

DICOM_JSON = "application/dicom+json; charset=utf-8"


def element(vr, *values):
    return {"vr": vr, "Value": list(values)}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        pacs, address = self.server, urlsplit(self.path)
        if address.path.endswith("/series"):
            listed = [] if parse_qs(address.query).get("offset", ["0"]) != ["0"] else pacs.series.values()
            self.reply(200, DICOM_JSON, json.dumps([describe(slices) for slices in listed]))
        elif address.path.endswith("/instances"):
            self.reply(*pacs.search_reply)
        else:
            uid = address.path.rpartition("/")[2]
            status, count = pacs.delivers.get(uid, (200, None))
            parts = [b"--B\r\nContent-Type: application/dicom\r\n\r\n" + as_bytes(one) for one in pacs.series[uid]]
            body = b"\r\n".join([*parts[:count], b"--B--"])
            self.reply(status, 'multipart/related; type="application/dicom"; boundary=B', body)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.reply(*self.server.store_reply)

    def reply(self, status, content_type, body):
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def describe(slices):
    return {
        "0020000D": element("UI", slices[0].StudyInstanceUID),
        "0020000E": element("UI", slices[0].SeriesInstanceUID),
        "00201209": element("IS", len(slices)),
        "00100020": element("LO", slices[0].PatientID),
    }


@contextmanager
def mock_pacs(*series):
    """`delivers` gives a series' status and how many of its instances are sent."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as pacs:
        pacs.series, pacs.delivers = {slices[0].SeriesInstanceUID: slices for slices in series}, {}
        pacs.url, pacs.search_reply = f"http://127.0.0.1:{pacs.server_port}/dicom-web", (200, DICOM_JSON, "[]")
        threading.Thread(target=pacs.serve_forever, daemon=True).start()
        yield pacs
        pacs.shutdown()
