"""An SVM over patients' textures, and how well it grades patients that it has not seen."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.stats import rankdata
from sklearn import config_context
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.svm import SVC

FOLDS, INNER_FOLDS = 5, 3
PENALTIES = (1.0, 10.0, 100.0)


@dataclass(frozen=True)
class Kernel:
    """A Gaussian kernel as wide as the training samples lie apart, after PCA if `axes` has rows. It sees no grades."""

    axes: np.ndarray
    samples: np.ndarray
    width: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray, components: int) -> Self:
        count = min(components, len(features) - 1, features.shape[1])
        axes = PCA(count, random_state=0).fit(features).components_ if count else np.zeros((0, features.shape[1]))
        samples = features @ axes.T if count else features
        return cls(axes, samples, np.array([2 * euclidean_distances(samples, squared=True).mean() + 1e-12]))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        projected = features @ self.axes.T if len(self.axes) else features
        return np.exp(
            -euclidean_distances(projected.astype(float), self.samples.astype(float), squared=True) / self.width
        )


def deal(grades: np.ndarray, folds: int) -> np.ndarray:
    """A fold for each patient, with each grade spread evenly."""
    shuffled = np.random.default_rng(0).permutation(len(grades))
    dealt = np.empty(len(grades), int)
    dealt[shuffled[np.argsort(grades[shuffled], kind="stable")]] = np.arange(len(grades)) % folds
    return dealt


def mean_auc(grades: np.ndarray, scores: np.ndarray) -> float:
    """Of each grade against the rest. `scores` is [patient, grade]."""
    is_grade = grades[:, None] == np.arange(scores.shape[1])
    counts = is_grade.sum(axis=0)
    ranks = (rankdata(scores, axis=0) * is_grade).sum(axis=0)
    return float(np.mean((ranks - counts * (counts + 1) / 2) / (counts * (len(grades) - counts))))


def tuned_machine(gram: np.ndarray, owners: np.ndarray, grades: np.ndarray) -> np.ndarray:
    """The penalty is chosen on inner folds of these patients. `owners` gives each sample's patient."""
    folds, aucs = deal(grades, INNER_FOLDS)[owners], []
    for penalty in PENALTIES:
        scores = np.empty((len(owners), grades.max() + 1))
        for held in (folds == fold for fold in range(INNER_FOLDS)):
            machine = _machine(gram[np.ix_(~held, ~held)], grades[owners[~held]], penalty)
            scores[held] = decisions(gram[np.ix_(held, ~held)], machine)
        aucs.append(mean_auc(grades, by_owner(scores, owners)))
    return _machine(gram, grades[owners], PENALTIES[int(np.argmax(aucs))])


def _machine(gram: np.ndarray, grades: np.ndarray, penalty: float) -> np.ndarray:
    """[sample + 1, grade]: one SVM for each grade against the rest, with classes balanced. The last row is the bias."""
    count, columns = grades.max() + 1, []
    for grade in range(count == 2, count):
        is_grade, column = grades == grade, np.zeros(len(grades) + 1)
        shares = 0.5 / np.where(is_grade, is_grade.mean(), 1 - is_grade.mean())
        with config_context(assume_finite=True, skip_parameter_validation=True):
            svm = SVC(C=penalty, kernel="precomputed").fit(gram, is_grade, shares)
        column[svm.support_], column[-1] = svm.dual_coef_[0], svm.intercept_[0]
        columns.append(column / (np.std(gram @ column[:-1]) + 1e-9))  # so that folds can be pooled
    return np.column_stack([-columns[0], *columns] if count == 2 else columns)


def decisions(gram: np.ndarray, machine: np.ndarray) -> np.ndarray:
    return gram @ machine[:-1] + machine[-1]


def by_owner(values: np.ndarray, owners: np.ndarray) -> np.ndarray:
    sums = np.zeros((owners.max() + 1, values.shape[1]))
    np.add.at(sums, owners, values)
    return sums / np.bincount(owners)[:, None]


def calibration(scores: np.ndarray, grades: np.ndarray) -> np.ndarray:
    """[score + 1, grade]: Platt scaling of held-out scores, for grades that are equally common."""
    fitted = LogisticRegression(class_weight="balanced").fit(scores, grades)
    table = np.vstack([fitted.coef_.T, fitted.intercept_])
    return np.column_stack([np.zeros(len(table)), table]) if table.shape[1] == 1 else table


class CrossValidation:
    """Every patient is held out once. The kernels are kept, so that shuffled grades are quick to try."""

    def __init__(self, features: np.ndarray, owners: np.ndarray, grades: np.ndarray, components: int = 0) -> None:
        self.owners, self.folds = owners, deal(grades, FOLDS)
        self._grams = [Kernel.of(features[self.folds[owners] != fold], components)(features) for fold in range(FOLDS)]

    def held_out_scores(self, grades: np.ndarray) -> np.ndarray:
        """[patient, grade]"""
        scores = np.empty((len(self.owners), grades.max() + 1))
        for fold, gram in enumerate(self._grams):
            held = self.folds[self.owners] == fold
            patients, owners = np.unique(self.owners[~held], return_inverse=True)
            scores[held] = decisions(gram[held], tuned_machine(gram[~held], owners, grades[patients]))
        return by_owner(scores, self.owners)

    def shuffled(self, grades: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Patients swap grades within their fold, which keeps the folds balanced."""
        swapped = grades.copy()
        for fold in range(FOLDS):
            swapped[self.folds == fold] = rng.permutation(grades[self.folds == fold])
        return swapped
