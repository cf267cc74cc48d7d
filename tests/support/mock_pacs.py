"""A DICOMweb server on loopback that can misbehave in ways that Orthanc does not."""

import fnmatch
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from pydicom.datadict import tag_for_keyword

from ctlabel.server.viewer.local_pacs import as_bytes

DICOM_JSON = "application/dicom+json; charset=utf-8"


def element(vr, *values):
    return {"vr": vr, "Value": list(values)}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        pacs, address = self.server, urlsplit(self.path)
        pacs.asked.append((self.path, self.headers.get("Authorization")))
        if address.path.endswith(("/series", "/studies")):
            query = {key: values[0] for key, values in parse_qs(address.query).items()}
            if study := address.path.partition("/studies/")[2].partition("/")[0]:
                query["StudyInstanceUID"] = study
            found = matching([*map(describe, pacs.series.values()), *pacs.others], query)
            if address.path.endswith("/studies"):
                found = list({one["0020000D"]["Value"][0]: one for one in found}.values())
            start = int(query.get("offset", 0))
            self.reply(200, DICOM_JSON, json.dumps(found[start : start + int(query.get("limit", 10**9))]))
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


def matching(entries, query):
    for key, wanted in query.items():
        if (number := tag_for_keyword(key)) and (key, wanted) != ("Modality", "CT"):  # it holds nothing else
            tag, (first, is_range, _) = f"{number:08X}", wanted.partition("-")
            values = [entry.get(tag, {}).get("Value", [""])[0] for entry in entries]
            patterns = re.compile("|".join(map(fnmatch.translate, wanted.split(","))))
            fits = (lambda value: value >= first) if is_range and key == "StudyDate" else patterns.match  # noqa: B023
            entries = [entry for entry, value in zip(entries, values, strict=True) if fits(value)]
    return entries


def listed(number, description="CHEST", day="20200101"):
    """A series that is only listed."""
    values = {"0020000D": f"1.2.3.{number}", "0020000E": f"1.2.4.{number}", "00100020": f"P{number}", "00080060": "CT"}
    values |= {"00201209": "2", "0008103E": description, "00080020": day}
    return {tag: element("LO", value) for tag, value in values.items()}


def describe(slices):
    return {
        "0020000D": element("UI", slices[0].StudyInstanceUID),
        "0020000E": element("UI", slices[0].SeriesInstanceUID),
        "00080060": element("CS", "CT"),
        "00201209": element("IS", len(slices)),
        "00100020": element("LO", slices[0].PatientID),
    }


@contextmanager
def mock_pacs(*series):
    """`delivers` gives a series' status and how many of its instances are sent."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as pacs:
        pacs.series, pacs.delivers = {slices[0].SeriesInstanceUID: slices for slices in series}, {}
        pacs.url, pacs.search_reply = f"http://127.0.0.1:{pacs.server_port}/dicom-web", (200, DICOM_JSON, "[]")
        pacs.others, pacs.asked = [], []
        threading.Thread(target=pacs.serve_forever, daemon=True).start()
        yield pacs
        pacs.shutdown()
