"""A student against its teacher and against TotalSegmentator's network, and the memory of 117 structures."""

import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
import SimpleITK as sitk

from benchmarks.timing import peak_gb, seconds_of
from ctlabel.engine.engine import Engine
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.reading import read_volume
from ctlabel.learning.runs import Runs
from ctlabel.metrics.overlap import dice
from ctlabel.store.site import Site
from public_data.scans import CHEST_PATIENTS, DATA, REPOSITORY, chest_scan, upright_labels
from tests.support.scans import array, write
from tests.support.servers import Server, Slicer

CTLABEL = str(Path(sys.executable).with_name("ctlabel"))
# One patch of TotalSegmentator's 1.5 mm network, with random weights, after a first one that is not timed.
PEER = """
import time, torch
from dynamic_network_architectures.architectures.unet import PlainConvUNet
network = PlainConvUNet(1, 6, [32, 64, 128, 256, 320, 320], torch.nn.Conv3d, 3, [1] + [2] * 5, 2, 25, 2, True,
    torch.nn.InstanceNorm3d, {"affine": True}, nonlin=torch.nn.LeakyReLU).eval()
with torch.inference_mode():
    network(torch.zeros(1, 1, 64, 64, 64))
    started = time.perf_counter()
    network(torch.zeros(1, 1, 128, 128, 128))
print(time.perf_counter() - started)
"""
SLABS = """
import sys, numpy as np, SimpleITK as sitk
scan = sitk.ReadImage(sys.argv[1])
z, y, x = np.indices(scan.GetSize()[::-1], np.int16, sparse=True)
values = 1 + z * 13 // len(z) * 9 + y * 3 // y.size * 3 + x * 3 // x.size
labels = sitk.GetImageFromArray((values * (sitk.GetArrayViewFromImage(scan) > -500)).astype(np.uint8))
labels.CopyInformation(scan)
sitk.WriteImage(labels, sys.argv[2])
"""


def command(*words: object) -> None:
    subprocess.run([CTLABEL, *map(str, words)], check=True)


def student(folder: Path) -> None:
    """The teacher is thresholding, run as an outside command. Clinicians' lungs then correct the student."""
    for patient in CHEST_PATIENTS:
        write(chest_scan(patient), folder / f"{patient}.nii")
    teacher = shlex.join([CTLABEL, "predict", "lung", "{input}", "-o", "{output}", "--option", "method=classical"])
    command("add-model", "teacher", "--command", teacher, "--names", "right_lung,left_lung", "-s", folder)
    train = ("train", "lungs_copy", "--structure", "right_lung", "--structure", "left_lung", "-s", folder)
    command(*train, "--teacher", "teacher", "--workers", 1, "--option", "seconds=120")
    site, patients = Site(folder), sorted((DATA / "scoring-only").glob("LUNG1-*"))
    for patient in patients:
        volume = read_volume(patient / "ct.nii.gz")
        ours, theirs = (
            Engine(site).run("lungs_copy", volume),
            Engine().run("lung", volume, options={"method": "classical"}),
        )
        print(patient.name, [round(dice(ours.upright_labels == v, theirs.upright_labels == v), 3) for v in (1, 2)])

    volume = chest_scan(CHEST_PATIENTS[0])
    own = statistics.median(seconds_of(lambda: Engine(site).run("lungs_copy", volume)) for _ in range(3))
    patch = float(subprocess.check_output([REPOSITORY / ".venv-tools/bin/python", "-c", PEER]))
    voxels = np.maximum(volume.hu.shape * volume.grid.spacing_kji / 1.5, 128)
    patches = np.prod(np.ceil((voxels - 128) / (0.8 * 128)) + 1)
    print(
        f"The student {own:.2f} s; the peer {patches:.0f} patches of {patch:.1f} s, {patches * patch / own:.0f} times"
    )

    for patient in patients:
        (folder / f"{patient.name}.nii.gz").symlink_to(patient / "ct.nii.gz")
        volume = site.studies.volume(patient.name)
        lungs = {n: Mask.of(upright_labels(patient / f"{n}.nii.gz", volume) > 0) for n in ("right_lung", "left_lung")}
        site.import_segments(patient.name, lungs, author="NSCLC-Radiomics", source="its outlines")
    command(*train, "--workers", 1, "--option", "seconds=120")
    print(Runs(site).latest("lungs_copy").messages[-1])


def many_structures(folder: Path) -> None:
    write(chest_scan(CHEST_PATIENTS[0]), folder / "studies" / "scan.nii.gz")
    (folder / "slabs.py").write_text(SLABS)
    tool = shlex.join([sys.executable, str(folder / "slabs.py"), "{input}", "{output}"])
    names = ",".join(f"part {number}" for number in range(117))
    command("add-model", "many", "--command", tool, "--names", names, "-s", folder / "studies")
    with Server(folder / "studies", folder / "log", prelabel=0, retrain_after=0) as server:
        slicer, process = Slicer(server.url, folder, "ann"), psutil.Process(server.process.pid)

        def serve_and_submit() -> None:
            image, served = slicer.run("many", "scan")
            print(len(slicer.submit("scan", array(image), sitk.Image(image), served)["recorded"]), "were recorded")

        idle, seconds = process.memory_info().rss / 1e9, list[float]()
        peak = peak_gb(lambda: seconds.append(seconds_of(serve_and_submit)), process.pid)
    print(f"117 structures: {peak - idle:.2f} GB above the idle server, {seconds[0]:.1f} s")


if __name__ == "__main__":
    for part in (many_structures, student):
        with tempfile.TemporaryDirectory() as scratch:
            part(Path(scratch))
