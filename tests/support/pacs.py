"""A real Orthanc, and an independent reader of DICOM SEG."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import requests
import SimpleITK as sitk

from ctlabel.imaging.dicom_ct import dicom_slices
from ctlabel.server.viewer.local_pacs import as_bytes
from ctlabel.server.viewer.orthanc import Orthanc
from tests.support.needs import require


def orthanc_in(folder):
    require(shutil.which("Orthanc") or Path("/usr/sbin/Orthanc").exists(), "Orthanc")
    return Orthanc(folder / "pacs")


@pytest.fixture
def orthanc(tmp_path):
    with orthanc_in(tmp_path) as running:
        yield running


def load(orthanc, volume, patient, **how):
    """Returns the first slice, for its UIDs."""
    slices = dicom_slices(volume, patient, **how)
    orthanc.add(map(as_bytes, slices))
    return slices[0]


def segs_in(orthanc, folder):
    """The PACS's SEG files, the oldest revision first."""
    query = {"Level": "Series", "Query": {"Modality": "SEG"}, "Expand": True}
    found = requests.post(f"{orthanc.url}/tools/find", json=query, auth=orthanc.credentials).json()
    paths = []
    for series in sorted(found, key=lambda one: int(one["MainDicomTags"]["SeriesDescription"].split()[-1])):
        paths.append(folder / f"{series['ID']}.dcm")
        paths[-1].write_bytes(
            requests.get(f"{orthanc.url}/instances/{series['Instances'][0]}/file", auth=orthanc.credentials).content
        )
    return paths


def read_with_dcmqi(path, upright):
    """Each segment's voxels on the upright grid, and its attributes, by label."""
    folder = path.with_suffix(".dcmqi")
    folder.mkdir()
    command = [
        Path(sys.executable).with_name("segimage2itkimage"),
        "--inputDICOM",
        path,
        "--outputDirectory",
        folder,
        "-t",
        "nrrd",
    ]
    subprocess.run(command, check=True, capture_output=True)
    voxels, attributes, geometry = {}, {}, (upright.origin_lps_mm, upright.spacing_mm, upright.direction)
    for number, group in enumerate(
        json.loads((folder / "meta.json").read_text(encoding="utf-8"))["segmentAttributes"], 1
    ):
        image = sitk.Resample(
            sitk.ReadImage(folder / f"{number}.nrrd"),
            upright.size_ijk,
            sitk.Transform(),
            sitk.sitkNearestNeighbor,
            *geometry,
        )
        for segment in group:
            voxels[segment["SegmentLabel"]] = sitk.GetArrayFromImage(image) == segment["labelID"]
            attributes[segment["SegmentLabel"]] = segment
    return voxels, attributes
