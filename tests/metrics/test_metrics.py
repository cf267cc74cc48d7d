import csv

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from monai.metrics import compute_hausdorff_distance

from ctlabel.metrics import froc, overlap
from ctlabel.metrics.confidence import mean_over_patients
from ctlabel.store.spreadsheet import write_csv
from ctlabel.synthetic.shapes import smooth_noise


def test_overlap_on_known_counts():
    result, reference = np.array([1, 1, 1, 0, 0, 0], bool), np.array([0, 1, 1, 1, 1, 0], bool)
    scores = [measure(result, reference) for measure in (overlap.dice, overlap.sensitivity, overlap.specificity)]
    assert scores == [4 / 7, 0.5, 0.5]


@settings(max_examples=8)
@given(st.integers(0, 10**6))
def test_hd95_equals_monais(seed):
    rng = np.random.default_rng(seed)
    masks, spacing = [smooth_noise((14, 20, 24), 5, rng) > 0.3 for _ in range(2)], rng.uniform(0.5, 3, 3)
    expected = compute_hausdorff_distance(
        *(torch.from_numpy(m)[None, None] for m in masks), percentile=95, spacing=spacing.tolist()
    )
    assert overlap.hd95_mm(*masks, spacing) == pytest.approx(expected.item(), abs=1e-3)


def test_intervals_count_patients_not_scans():
    once = mean_over_patients([0.5, 0.7, 0.9], "abc")
    assert mean_over_patients([0.5] * 20 + [0.7, 0.9], "a" * 20 + "bc") == once
    assert (once.mean, once.patients) == (pytest.approx(0.7), 3)
    assert once.low < 0.6 < 0.8 < once.high


def test_froc_follows_luna16s_rules():
    lesions, ignored = np.array([[0, 0, 0, 10], [50, 0, 0, 4]]), np.array([[0, 50, 0, 10]])
    marks = np.array(
        [[4, 0, 0, 0.6], [0, 1, 0, 0.8], [53, 0, 0, 0.9], [0, 52, 0, 0.95], [99, 0, 0, 0.7], [51, 0, 0, 0.3]]
    )
    scan = froc.match("p", marks, lesions, ignored)
    assert (scan.lesions.tolist(), scan.false_positives.tolist()) == ([0.8, 0.3], [0.9, 0.7])
    clean = froc.match("q", np.empty((0, 4)), np.empty((0, 4)), np.empty((0, 4)))
    assert froc.sensitivities([scan, clean], (0.25, 0.5, 1, 8)).tolist() == [0, 0.5, 1, 1]


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    write_csv(tmp_path / "t.csv", ["study", "score"], [("=1+1", -0.5), ("肺, 2", float("nan"))])
    with (tmp_path / "t.csv").open(encoding="utf-8-sig") as file:
        assert list(csv.reader(file))[1:] == [["'=1+1", "-0.5"], ["肺, 2", ""]]
