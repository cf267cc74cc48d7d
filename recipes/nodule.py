"""Rebuilds the shipped nodule weights: python -m recipes.nodule

The outliner and the screen learn from the radiologists' crops of the training and tuning patients. The screen's
negatives are the candidates in the seven whole scans. The mass network learns from made-up tumours in those scans and
the abdominal ones, and starts from the organ network.
"""

from collections.abc import Sequence

import torch

from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.nodule import outliner, screening
from ctlabel.pipelines.nodule.mass_fitting import fit_masses
from ctlabel.pipelines.nodule.networks import Screen, unet
from ctlabel.pipelines.nodule.outliner_fitting import fit_outliner
from public_data.scans import CHEST_PATIENTS, REPOSITORY
from recipes.folders import WORK
from recipes.nodule_data import crop_examples, mass_scan, outliner_lungs, scan_example
from recipes.organ_masks import GUIDES
from recipes.organs import without_held_out

SETTINGS = {"architecture": "plain", "width": 8, "detector": "candidates"}
OUTLINER_STEPS = 4000
SCREEN_STEPS = 5000
MASS_STEPS = 6500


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


def trained_masses() -> torch.nn.Module:
    torch.manual_seed(0)
    examples = [mass_scan(name) for name in (*GUIDES, *CHEST_PATIENTS, *CHEST_PATIENTS)]
    budget = Budget(steps=MASS_STEPS, checkpoints=WORK / "nodule-checkpoints")
    return fit_masses(examples, budget, features=without_held_out())


def main() -> None:
    screen = trained_screen(CHEST_PATIENTS, "all")
    weights = Weights.of(SETTINGS, outliner=trained_outliner(), screen=screen, masses=trained_masses())
    weights.save(REPOSITORY / "lib" / "ctlabel" / "pipelines" / "nodule" / "weights.safetensors")


if __name__ == "__main__":
    main()
