"""The lung method's inputs, depths and GAN, each trained briefly on the same patients."""

import time
from dataclasses import asdict, replace

from benchmarks.lung_scoring import HEADER, scores, table_row
from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.lung.fitting import GAN_BUDGET_SHARE, fit_unet
from ctlabel.pipelines.lung.pipeline import LungLearner
from ctlabel.pipelines.lung.slices import Design
from recipes.lung import TRAINING, chest_examples

STEPS = 300
PAPER = Design(features="fused", depth=3, width=8, hints="no")
RUNS = {
    **{f"{name}, depth 3": (replace(PAPER, features=name), "no") for name in ("hu", "colour", "texture", "fused")},
    **{f"fused, depth {depth}": (replace(PAPER, depth=depth), "no") for depth in (1, 2, 4)},
    "fused, depth 3, GAN": (PAPER, "yes"),
    "fused, depth 4, hints": (replace(PAPER, depth=4, hints="yes"), "no"),
    "hu, depth 3, hints": (replace(PAPER, features="hu", hints="yes"), "no"),
    "hu, depth 4, hints": (replace(PAPER, features="hu", depth=4, hints="yes"), "no"),
}


def main() -> None:
    examples = [example for patient in TRAINING for example in chest_examples(patient, PAPER.pixels)]
    print(HEADER, "CPU seconds |")
    print(table_row("thresholding", scores(None, 1)), flush=True)
    for name, (design, gan) in RUNS.items():
        # The GAN's steps come on top, so that every U-Net gets the same number.
        started, steps = time.process_time(), STEPS / (1 - GAN_BUDGET_SHARE * (gan == "yes"))
        weights = fit_unet(examples, None, {**asdict(design), "gan": gan}, Budget(steps=steps))
        seconds = time.process_time() - started
        print(table_row(name, scores(weights, 1)), f"{seconds:.0f} |", flush=True)
    print(table_row("shipped", scores(Weights.load(LungLearner.shipped), 1)))


if __name__ == "__main__":
    main()
