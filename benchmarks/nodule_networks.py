"""The published network against a plain 3D U-Net of equal size, trained for the same steps on the same crops."""

import time

import torch

from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.nodule.networks import ARCHITECTURES, unet
from ctlabel.pipelines.nodule.outliner import CHANNELS
from ctlabel.pipelines.nodule.outliner_fitting import fit_outliner
from public_data.nodules import crops
from recipes.nodule_data import crop_examples, outliner_lungs
from tests.support.clicking import crop_dice

WIDTH = 8
STEPS = 600


def main() -> None:
    nodules, lungs = crop_examples("training"), outliner_lungs()
    print("| Network | Parameters | CPU seconds | Dice, tuning patients | Dice, test patients |")
    for architecture in ARCHITECTURES:
        torch.manual_seed(0)
        network, started = unet(architecture, CHANNELS, WIDTH), time.process_time()
        fit_outliner(network, nodules, lungs, Budget(steps=STEPS), 3e-3)
        seconds = time.process_time() - started
        weights = Weights.of({"architecture": architecture, "width": WIDTH}, outliner=network)
        tuning, test = (crop_dice(crops(role), weights).mean() for role in ("tuning", "test"))
        size = sum(parameter.numel() for parameter in network.parameters())
        print(f"| {architecture} | {size:,} | {seconds:.0f} | {tuning:.3f} | {test:.3f} |", flush=True)


if __name__ == "__main__":
    main()
