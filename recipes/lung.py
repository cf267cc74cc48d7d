"""Rebuilds the shipped lung weights: python -m recipes.lung

The masks are model-labelled: thresholding's own, on near-normal scans. Disease is then inserted, and the network
learns to recover the healthy outline from what thresholding makes of the diseased scan.
"""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial

import numpy as np
from scipy import ndimage

from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.volume import Volume
from ctlabel.networks.stored_examples import stored_examples
from ctlabel.networks.training import Budget
from ctlabel.pipelines.common.pipeline import Example
from ctlabel.pipelines.lung.classical import threshold, threshold_on_grid
from ctlabel.pipelines.lung.examples import diseased_example, labelled_example
from ctlabel.pipelines.lung.fitting import fit_unet
from ctlabel.pipelines.lung.slices import Design
from ctlabel.synthetic.chest import synthetic_chest
from public_data.scans import CHEST_PATIENTS, DATA, chest_scan
from recipes.folders import PIPELINE_FOLDER, WORK

HELD_OUT = ("LIDC-IDRI-0005", "LIDC-IDRI-0008")
TRAINING = tuple(patient for patient in CHEST_PATIENTS if patient not in HELD_OUT)
DISEASED_COPIES = 40
STEPS = 6000


def copies_of(volume: Volume, diseased: int, pixels: int, seed: int) -> Iterator[Example]:
    """The scan, the scan as if cut in 5 mm slices, and diseased copies of both."""
    rng = np.random.default_rng(seed)
    thin = threshold(volume)
    blurred = ndimage.gaussian_filter1d(thin.hu, 1.8 / thin.grid.spacing_mm[2], axis=0)
    thick = replace(threshold_on_grid(blurred, thin.grid, volume.name), hu=blurred)
    known = np.ones(thin.hu.shape, bool)
    for scan in (thin, thick):
        yield labelled_example(scan, scan.lungs, known, pixels)
    for number in range(diseased):
        scan = thick if number % 4 == 3 else thin
        yield diseased_example(scan, scan.lungs, known, pixels, rng)


def chest_examples(patient: str, pixels: int, diseased: int = DISEASED_COPIES) -> list[Example]:
    folder = WORK / f"lung-{pixels}" / f"{patient}-{diseased}"
    return stored_examples(folder, lambda: copies_of(chest_scan(patient), diseased, pixels, int(patient[-4:])))


def other_examples(pixels: int) -> list[Example]:
    """Lung bases over the liver, which show what is not a mass, and synthetic chests."""
    sources = {path.name: partial(read_volume, path) for path in sorted((DATA / "liver").glob("*.nii.gz"))}
    sources |= {f"synthetic-{seed}": lambda seed=seed: synthetic_chest(seed).volume for seed in range(900, 904)}
    examples = []
    for seed, (name, load) in enumerate(sources.items()):
        diseased = 1 if name.startswith("synthetic") else 0
        make = lambda: copies_of(load(), diseased, pixels, seed)  # noqa: B023, E731
        examples += stored_examples(WORK / f"lung-{pixels}" / name, make)
    return examples


def main() -> None:
    design = Design()
    examples = other_examples(design.pixels)
    for patient in TRAINING:
        examples += chest_examples(patient, design.pixels)
    budget = Budget(steps=STEPS, checkpoints=WORK / "lung-checkpoints")
    weights = fit_unet(examples, None, {**asdict(design), "gan": "no"}, budget)
    weights.save(PIPELINE_FOLDER / "lung" / "weights.safetensors")


if __name__ == "__main__":
    main()
