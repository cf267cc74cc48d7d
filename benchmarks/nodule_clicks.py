"""Click Dice of the shipped outliner on patients left out of training: on the crops, and in the whole scans."""

import numpy as np

from ctlabel.imaging.mask import Mask
from ctlabel.metrics.confidence import mean_over_patients
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.nodule.findings import solidity
from ctlabel.pipelines.nodule.learner import NoduleLearner
from public_data.nodules import crops, scan_nodules
from public_data.scans import CHEST_PATIENTS, chest_scan
from tests.support.clicking import click_dice, crop_dice

CLICKS_IN_WHOLE_SCANS = 5


def main() -> None:
    weights, test = Weights.load(NoduleLearner.shipped), crops("test")
    scores, patients = crop_dice(test, weights), np.array([crop.patient for crop in test])
    groups = {
        "All crops": [True] * len(test),
        "Under 10 mm": [crop.diameter_mm < 10 for crop in test],
        "Ground-glass": [crop.ground_glass for crop in test],
    }
    for name, members in groups.items():
        estimate = mean_over_patients(scores[members].tolist(), patients[members].tolist())
        print(
            f"{name}: {sum(members)} nodules, mean {scores[members].mean():.3f};"
            f" over {estimate.patients} patients {estimate:.3f}"
        )
    whole = []
    for patient in CHEST_PATIENTS:
        volume = chest_scan(patient)
        nodules, agreed = scan_nodules(patient, volume)
        for value in agreed:
            whole.append(
                np.mean([click_dice(volume, nodules == value, weights, seed) for seed in range(CLICKS_IN_WHOLE_SCANS)])
            )
    print(f"In whole scans: {len(whole)} nodules, mean {np.mean(whole):.3f}", np.round(whole, 2))
    classes = np.array([solidity(Mask.of(mask), volume) for volume, mask in (crop.load() for crop in test)])
    for name, members in (
        ("ground-glass", np.array(groups["Ground-glass"])),
        ("denser", ~np.array(groups["Ground-glass"])),
    ):
        print(
            f"Rated {name} by the radiologists:",
            dict(zip(*np.unique(classes[members], return_counts=True), strict=True)),
        )


if __name__ == "__main__":
    main()
