"""Rebuilds the shipped nodule weights: python -m recipes.nodule

The outliner and the screen learn from the radiologists' crops of the training and tuning patients. The screen's
negatives are the candidates in the seven whole scans.
"""

from collections.abc import Sequence

import torch

from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.nodule import outliner, screening
from ctlabel.pipelines.nodule.networks import Screen, unet
from ctlabel.pipelines.nodule.outliner_fitting import fit_outliner
from recipes.nodule_data import crop_examples, outliner_lungs, scan_example
from recipes.public_data import CHEST_PATIENTS, REPOSITORY, WORK

SETTINGS = {"architecture": "plain", "width": 8, "detector": "candidates"}
OUTLINER_STEPS = 4000
SCREEN_STEPS = 5000


def trained_outliner() -> torch.nn.Module:
    torch.manual_seed(0)
    network = unet(SETTINGS["architecture"], outliner.CHANNELS, SETTINGS["width"])
    budget = Budget(steps=OUTLINER_STEPS, checkpoints=WORK / "nodule-checkpoints")
    fit_outliner(network, crop_examples("training") + crop_examples("tuning"), outliner_lungs(), budget, 3e-3)
    return network


def trained_screen(patients: Sequence[str], name: str, steps: int = SCREEN_STEPS) -> Screen:
    torch.manual_seed(0)
    network = Screen(screening.CHANNELS)
    nodules, lungs = (
        crop_examples("training") + crop_examples("tuning"),
        [scan_example(patient) for patient in patients],
    )
    screening.fit_screen(
        network, nodules, lungs, Budget(steps=steps, checkpoints=WORK / "nodule-checkpoints" / name), 3e-3
    )
    return network


def main() -> None:
    weights = Weights.of(SETTINGS, outliner=trained_outliner(), screen=trained_screen(CHEST_PATIENTS, "all"))
    weights.save(REPOSITORY / "lib" / "ctlabel" / "pipelines" / "nodule" / "weights.safetensors")


if __name__ == "__main__":
    main()
