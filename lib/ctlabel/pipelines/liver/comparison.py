"""MSDNP beside simpler ways to grade, and over its own settings, all by the same folds of patients."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from skimage.feature import local_binary_pattern

from ctlabel.pipelines.common.pipeline import Example
from ctlabel.pipelines.liver import svm
from ctlabel.pipelines.liver.grading import samples_of
from ctlabel.pipelines.liver.msdnp import CODES, SCALES, block_histograms, directional_codes, gabor_magnitudes

UNIFORM_PATTERNS = 59
SWEEPS = {"scales": (1, 2, 3, 4, 5), "blocks": (1, 2, 3, 5, 7, 9, 11), "components": (5, 10, 20, 50, 100)}


def compared(
    examples: Sequence[Example], grades: np.ndarray, settings: Mapping[str, Any]
) -> Iterator[tuple[str, np.ndarray]]:
    """Each method's name and its held-out scores [patient, grade]. The first is the model's own."""

    def scores(histograms: Sequence[np.ndarray], components: int = settings["components"]) -> np.ndarray:
        return svm.CrossValidation(*samples_of(histograms, settings["samples"]), grades, components).held_out_scores(
            grades
        )

    def numbers(rows: Sequence[Any]) -> np.ndarray:
        table = np.reshape(rows, (len(rows), -1))
        return svm.CrossValidation(table / (table.std(axis=0) + 1e-6), np.arange(len(rows)), grades).held_out_scores(
            grades
        )

    def each(describe: Callable[[np.ndarray, float], np.ndarray]) -> list[np.ndarray]:
        return [np.stack([describe(one, float(e["acquisition_mm"][0])) for one in e["regions"]]) for e in examples]

    codes = each(lambda region, mm: directional_codes(gabor_magnitudes(region, mm)).astype(np.uint8))

    def own(scales: int, blocks: int, components: int) -> np.ndarray:
        return scores(
            [np.stack([block_histograms(one[:scales], CODES, blocks) for one in patient]) for patient in codes],
            components,
        )

    chosen, blocks = {name: settings[name] for name in SWEEPS}, settings["blocks"]
    yield "MSDNP", own(**chosen)
    yield "Majority class", np.tile(np.bincount(grades), (len(grades), 1))
    yield "Mean HU", numbers([example["regions"].mean() for example in examples])
    yield "Pixel size and slice thickness", numbers([example["acquisition_mm"] for example in examples])
    yield "LBP", scores(each(lambda region, mm: _patterns(region[None], blocks)))
    yield (
        "LGBPHS",
        scores(
            each(lambda region, mm: _patterns(np.concatenate(gabor_magnitudes(region, mm, SCALES)), min(blocks, 4)))
        ),
    )
    for name, values in SWEEPS.items():
        yield from ((f"MSDNP, {name} {value}", own(**{**chosen, name: value})) for value in values)


def scores_with_folds_by_region(histograms: Sequence[np.ndarray], grades: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each region's grade and score when a patient's other regions are trained on: what that mistake would claim."""
    features, owners = samples_of(histograms, "regions")
    return grades[owners], svm.CrossValidation(features, np.arange(len(owners)), grades[owners]).held_out_scores(
        grades[owners]
    )


def _patterns(maps: np.ndarray, blocks: int) -> np.ndarray:
    whole = np.round(maps * 1e4).astype(np.int64)
    codes = np.stack([local_binary_pattern(one, 8, 1, "nri_uniform") for one in whole]).astype(int)
    return block_histograms(codes, UNIFORM_PATTERNS, blocks)
