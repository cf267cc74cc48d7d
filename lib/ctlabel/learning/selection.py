"""Choosing the study most worth labelling: one that the model doubts and that is unlike those already taken."""

import numpy as np
from scipy.spatial import cKDTree


def most_informative(uncertainties: np.ndarray, descriptions: np.ndarray, taken: np.ndarray) -> int:
    """An index into the candidates. `descriptions` is [candidate, feature] and `taken` [study, feature].

    Ranks are added, so that neither measure's scale matters and no single odd scan dominates.
    """
    from scipy.stats import rankdata

    merit = rankdata(uncertainties)
    if len(taken):
        spread = np.concatenate([descriptions, taken]).std(axis=0) + 1e-9
        merit = merit + rankdata(cKDTree(taken / spread).query(descriptions / spread)[0])
    return int(merit.argmax())
