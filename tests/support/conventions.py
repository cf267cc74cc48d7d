"""A site that draws the lungs its own way, and corrects the served model until it follows."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ctlabel.imaging.morphology import dilate
from ctlabel.synthetic.chest import Chest, synthetic_chest
from tests.support.scans import array, write
from tests.support.servers import Server, Slicer, wait_for

Convention = Callable[[np.ndarray, Chest], np.ndarray]
PATIENTS = 5


def with_main_bronchi(labels: np.ndarray, chest: Chest) -> np.ndarray:
    columns = np.arange(labels.shape[2])
    carina = np.nonzero(chest.truth["trachea"])[2][:50].mean()
    return np.where(chest.truth["bronchi"], np.where(columns < carina, 1, 2), labels).astype(np.uint8)


def without_the_hila(labels: np.ndarray, chest: Chest) -> np.ndarray:
    """Lung within 20 mm of a main bronchus is left out, although thresholding always takes it in."""
    return np.where(dilate(chest.truth["bronchi"], 20, chest.volume.grid.spacing_kji), 0, labels).astype(np.uint8)


def both(labels: np.ndarray, chest: Chest) -> np.ndarray:
    return with_main_bronchi(without_the_hila(labels, chest), chest)


@dataclass(frozen=True)
class Outcome:
    """`bronchi` is the part of `wrong_before` and of `wrong_after` that lies in the main bronchi."""

    wrong_before: int
    wrong_after: int
    bronchi: tuple[int, ...]
    source: str
    progress_seen: list[int]
    seconds: float
    verdict: str


def submit_corrections(slicer: Slicer, chests: dict[str, Chest], convention: Convention) -> None:
    for study, chest in chests.items():
        auto, names = slicer.run("lung", study)
        slicer.submit(study, convention(array(auto), chest), auto, names)


def follow_convention(
    convention: Convention, folder: Path, spacing_mm: tuple[float, float, float], **conf: object
) -> Outcome:
    chests = {f"patient-{seed}": synthetic_chest(seed, spacing_mm=spacing_mm) for seed in range(20, 21 + PATIENTS)}
    for study, chest in chests.items():
        write(chest.volume, folder / "studies" / f"{study}.nrrd")
    unseen, unseen_chest = chests.popitem()
    with Server(folder / "studies", folder / "log", models="lung", **conf) as server:
        slicer, started, progress = Slicer(server.url, folder), time.monotonic(), []
        before = array(slicer.run("lung", unseen)[0])
        wanted = convention(before, unseen_chest)
        submit_corrections(slicer, chests, convention)

        def has_ended() -> bool:
            time.sleep(1)
            stats = next(iter(slicer.client.info()["train_stats"].values()))
            progress.append(stats["epoch"])
            return "total_time" in stats

        wait_for(has_ended, 1200, "the training that should start by itself")
        after = array(slicer.run("lung", unseen)[0])
        wrong = (int(np.sum(labels != wanted)) for labels in (before, after))
        return Outcome(
            *wrong,
            tuple(int(np.sum((labels != wanted) & unseen_chest.truth["bronchi"])) for labels in (before, after)),
            slicer.reply["source"],
            progress,
            time.monotonic() - started,
            slicer.client.train_status()["details"][-1],
        )
