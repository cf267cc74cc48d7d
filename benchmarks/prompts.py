"""Dice against the number of prompts, with the simulated annotator on clinicians' outlines, beside two other ways.

The graph cut is MONAI Label's own scribbles model. It gets the middle of the true outline as a foreground scribble in
each boxed slice, and a frame around the box as background. Interpolation gets the true outline in each boxed slice.
"""

import logging
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import SimpleITK as sitk
from matplotlib.figure import Figure

import ctlabel
from ctlabel.engine.registry import PROMPTER
from ctlabel.imaging.grid import grown
from ctlabel.imaging.mask import EMPTY, Mask, box_around
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.volume import Volume
from ctlabel.pipelines.common.prompts import Prompts
from ctlabel.pipelines.prompt.shapes import signed_distance
from public_data.scans import DATA, REPOSITORY, upright_labels
from tests.support.annotator import dice_of, rounds

PROMPTS = 10
TITLES = {"tumour": "Lung tumour, from nothing", "heart": "Heart, correcting", "esophagus": "Oesophagus, correcting"}
SEEDS = (10, 11, 12)  # of the boxes' jitter; the settings were chosen with others


@dataclass(frozen=True)
class Task:
    structure: str
    volume: Volume
    truth: Mask
    previous: Mask


def tasks() -> Iterator[Task]:
    for scan in sorted((DATA / "scoring-only").glob("*/ct.nii.gz")):
        volume, outlined = read_volume(scan), [name for name in TITLES if scan.with_name(f"{name}.nii.gz").exists()]
        auto = ctlabel.predict("mediastinum", scan).masks() if "esophagus" in outlined else {}
        for name in outlined:
            pieces = Mask.of(upright_labels(scan.with_name(f"{name}.nii.gz"), volume) > 0).pieces()
            yield Task(name, volume, max(pieces, key=lambda piece: piece.count), auto.get(name, EMPTY))


def prompted(method: str, task: Task, prompts: Prompts) -> Mask:
    return PROMPTER.draw(task.volume, prompts, {"method": method}).mask


def interpolated(task: Task, prompts: Prompts) -> Mask:
    box = box_around([task.truth, task.previous])
    truth, result, first = task.truth.within(box), task.previous.within(box), box[0].start
    keys = sorted(one[0].start - first for one in prompts.boxes)
    result[keys] = truth[keys]
    for low, high in pairwise(keys):
        shares = np.linspace(0, 1, high - low + 1)[:, None, None]
        result[low : high + 1] = (1 - shares) * signed_distance(truth[low]) + shares * signed_distance(truth[high]) > 0
    for point in prompts.outside:
        k = point.box[0].start - first
        result[np.s_[: k + 1] if point.box[0].start < task.truth.box[0].start else np.s_[k:]] = False
    return Mask.of(result, box)


def graph_cut(task: Task, prompts: Prompts) -> Mask:
    """Its region is the true outline's box with a margin of 10 mm, which is more than an annotator's boxes tell."""
    # MONAI Label imports torchvision here only to save debugging pictures, and install.py leaves it out.
    sys.modules.setdefault("torchvision.utils", Mock())
    from monailabel.scribbles.infer import HistogramBasedGraphCut

    volume = task.volume
    box = grown(task.truth.box, 10 / volume.grid.spacing_kji, volume.hu.shape)
    scribbles, grid = np.zeros(volume.hu.shape, np.uint8), volume.grid.cropped(box)
    for one in prompts.boxes:
        scribbles[grown(one, (0, 6, 6), scribbles.shape)], scribbles[grown(one, (0, 3, 3), scribbles.shape)] = 2, 0
        outline = task.truth.cropped((one[0], *task.truth.box[1:]))
        depth = signed_distance(outline.voxels[0])
        scribbles[outline.box][0][depth >= 0.4 * depth.max()] = 3
    for point in prompts.outside:
        scribbles[grown(point.box, (0, 3, 3), scribbles.shape)] = 2
    if not (scribbles[box] == 3).any():
        return task.previous
    with tempfile.TemporaryDirectory() as folder:
        paths = {kind: f"{folder}/{kind}.nii" for kind in ("image", "label")}
        sitk.WriteImage(grid.image(volume.hu[box]), paths["image"])
        sitk.WriteImage(grid.image(scribbles[box]), paths["label"])
        names = ("target", "background_scribbles", "foreground_scribbles")
        request = {**paths, "label_info": [{"name": name, "id": n} for n, name in enumerate(names, 1)], "device": "cpu"}
        file, _ = HistogramBasedGraphCut(labels=["target"])({**request, "selected_label_name": "target", "roi": []})
        result = sitk.GetArrayFromImage(sitk.ReadImage(file))
        Path(file).unlink()
    return Mask.of(result > 0, box)


WAYS: dict[str, tuple[Callable[[Task, Prompts], Mask], tuple[int, ...]]] = {
    "prompt": (partial(prompted, "sam"), SEEDS),
    "prompt, without SAM": (partial(prompted, "classical"), SEEDS),
    "true outlines, interpolated": (interpolated, SEEDS[:1]),
    "MONAI Label's graph cut": (graph_cut, SEEDS[:1]),
}


def curve(way: Callable[[Task, Prompts], Mask], task: Task, seed: int) -> list[float]:
    answers = rounds(task.truth, task.previous, task.volume.hu.shape, partial(way, task), seed)
    return [dice_of(task.previous, task.truth), *(one.dice for one in islice(answers, PROMPTS))]


def main(names: list[str]) -> None:
    logging.disable(logging.WARNING)
    every, figure = list(tasks()), Figure((11, 3.4), layout="constrained")
    for axes, (structure, title) in zip(figure.subplots(1, 3, sharey=True), TITLES.items(), strict=True):
        own = [task for task in every if task.structure == structure]
        for name in names or WAYS:
            way, seeds = WAYS[name]
            curves = np.array([np.mean([curve(way, task, seed) for seed in seeds], axis=0) for task in own])
            means = curves.mean(axis=0)
            print(
                f"{title}, {name}: {means[[0, 1, 3, 5, 10]].round(3)}; lowest after 5: {curves[:, 5].min():.3f}",
                flush=True,
            )
            axes.plot(means, marker=".", label=name)
        axes.set(title=f"{title} ({len(own)} patients)", xlabel="Prompts", ylim=(0, 1))
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("Mean Dice")
    figure.axes[1].legend(loc="lower right")
    if not names:
        figure.savefig(REPOSITORY / "docs" / "images" / "prompts.png", dpi=90)


if __name__ == "__main__":
    main(sys.argv[1:])
