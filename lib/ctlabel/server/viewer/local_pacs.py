"""Filling the private Orthanc from a folder."""

import io
import json
from collections.abc import Iterator

import requests
from pydicom import Dataset

from ctlabel.errors import Refusal
from ctlabel.files import write_text
from ctlabel.imaging.dicom_ct import dicom_slices
from ctlabel.server.viewer.orthanc import Orthanc
from ctlabel.store.site import Site


def load_folder(orthanc: Orthanc, site: Site) -> Iterator[str]:
    """DICOM series go in as they are, and image files are converted. Yields a line for each study that is new."""
    record = orthanc.folder / "cache" / "loaded.json"
    loaded = json.loads(record.read_text(encoding="utf-8")) if record.exists() else {}
    site.studies.refresh()
    patients = site.patients()
    for study in site.studies.all():
        if loaded.get(study.id) == study.stamp:
            continue
        try:
            volume = site.studies.volume(study.id, keep=False)
            if volume.series:
                orthanc.add(path.read_bytes() for path in dict.fromkeys(one.path for one in volume.series.slices))
            else:
                patient = patients[study.id].id if patients[study.id].known else study.id
                orthanc.add(map(as_bytes, dicom_slices(volume, patient[:64], description=study.id[:64])))
        except (Refusal, requests.HTTPError) as problem:
            yield f"Left out {study.id}: {problem}"
            continue
        loaded[study.id] = study.stamp
        write_text(record, json.dumps(loaded))
        yield f"Loaded {study.id}"


def as_bytes(instance: Dataset) -> bytes:
    content = io.BytesIO()
    instance.save_as(content, write_like_original=False)
    return content.getvalue()
