"""The fully connected CRF, on the voxels around the vessels only."""

import importlib.util
import io
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ctlabel.errors import Unavailable
from ctlabel.imaging.grid import bounding_box
from ctlabel.imaging.morphology import dilate
from ctlabel.pipelines.coronary import crf_worker

MIN_CHANCE = 0.1
REACH_SIGMAS = 2.5
MAX_POINTS = 400_000
TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class CrfSettings:
    """The widths and weights of the position-and-intensity kernel, and of the position kernel."""

    appearance_mm: float = 1.0
    appearance_hu: float = 60.0
    appearance_weight: float = 1.0
    smoothness_mm: float = 0.5
    smoothness_weight: float = 0.3

    @property
    def reach_mm(self) -> float:
        return REACH_SIGMAS * max(self.appearance_mm, self.smoothness_mm)

    def features(self, points_mm: np.ndarray, hu: np.ndarray) -> dict[str, np.ndarray]:
        appearance = np.vstack([points_mm.T / self.appearance_mm, hu / self.appearance_hu])
        return {"appearance": appearance, "smoothness": points_mm.T / self.smoothness_mm}


def is_installed() -> bool:
    return importlib.util.find_spec("pydensecrf") is not None


def refine(hu: np.ndarray, chances: np.ndarray, spacing_mm: np.ndarray, settings: CrfSettings) -> np.ndarray:
    """A voxel beyond the kernels' reach of any vessel is background, and has no say."""
    if not is_installed():
        raise Unavailable("The CRF needs pydensecrf2, which needs a C++ compiler: pip install pydensecrf2.")
    result, box = chances.copy(), bounding_box(chances > MIN_CHANCE, settings.reach_mm / spacing_mm)
    if box is None:
        return result
    voxels = np.argwhere(dilate(chances[box] > MIN_CHANCE, settings.reach_mm, spacing_mm)) + [s.start for s in box]
    for piece, own in _pieces(voxels, np.ones(len(voxels), bool), settings.reach_mm / spacing_mm):
        at = tuple(piece.T)
        weights = np.array([settings.appearance_weight, settings.smoothness_weight])
        found = _in_worker(
            {"chances": chances[at], "weights": weights, **settings.features(piece * spacing_mm, hu[at])}
        )
        result[tuple(piece[own].T)] = found[own]
    return result


def _pieces(voxels: np.ndarray, own: np.ndarray, halo: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Halved until memory is bounded. Each half also gets the other's voxels that its kernels reach."""
    extent = np.ptp(voxels, axis=0) / halo
    if len(voxels) <= MAX_POINTS or extent.max() < 6:
        yield voxels, own
        return
    axis = int(extent.argmax())
    along = voxels[:, axis] - (voxels[:, axis].min() + voxels[:, axis].max()) // 2 - 0.5
    for side in (-1, 1):
        near = side * along > -halo[axis]
        if (kept := (own & (side * along > 0))[near]).any():
            yield from _pieces(voxels[near], kept, halo)


def _in_worker(arrays: dict[str, np.ndarray]) -> np.ndarray:
    job = io.BytesIO()
    np.savez(job, **arrays)
    try:
        command = [sys.executable, "-P", crf_worker.__file__]
        done = subprocess.run(command, input=job.getvalue(), capture_output=True, timeout=TIMEOUT_SECONDS, check=True)
    except (subprocess.SubprocessError, OSError) as error:
        raise Unavailable("The CRF's process failed.") from error
    return np.frombuffer(done.stdout, np.float32)
