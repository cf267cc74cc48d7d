"""Scores of a classifier."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.metrics import confusion_matrix, roc_auc_score


@dataclass(frozen=True)
class GradeScores:
    """Of the higher grade if there are two, and else the mean over grades. `confusion` has a row for each true one."""

    accuracy: float
    precision: float
    recall: float
    specificity: float
    f1: float
    auc: float
    confusion: list[list[int]]

    @classmethod
    def of(cls, grades: np.ndarray, scores: np.ndarray) -> Self:
        """`scores` is [patient, grade]."""
        count = scores.shape[1]
        confusion, counted = (
            confusion_matrix(grades, scores.argmax(axis=1), labels=range(count)),
            slice(int(count == 2), None),
        )
        hits, true, called = np.diag(confusion), confusion.sum(axis=1), confusion.sum(axis=0)
        by_grade = (
            hits / np.maximum(called, 1),
            hits / true,
            1 - (called - hits) / (len(grades) - true),
            2 * hits / (called + true),
            [roc_auc_score(grades == grade, scores[:, grade]) for grade in range(count)],
        )
        precision, recall, specificity, f1, auc = (float(np.mean(values[counted])) for values in by_grade)
        return cls(float(hits.sum() / len(grades)), precision, recall, specificity, f1, auc, confusion.tolist())
