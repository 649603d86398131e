"""Metrics of predicted labels.

`y` and `prediction` hold a label of any type a sample, or are N×C matrices of 0 and 1 for several labels a sample.
"""

import numpy as np
from numpy.typing import ArrayLike

from thetakit.metrics._counts import Outcomes, count_ratio, share_right


def confusion_matrix(
    y: ArrayLike, prediction: ArrayLike, *, labels: ArrayLike | None = None, sample_weight: ArrayLike | None = None
) -> np.ndarray:
    """Counts with true classes as rows and predicted ones as columns: `labels` first, then any others, sorted.

    For several labels a sample, C×2×2: [[TN, FP], [FN, TP]] for each label.
    """
    outcomes = Outcomes.of(y, prediction, labels, sample_weight)
    if outcomes.truth.ndim == 1:
        return outcomes.confusion()
    matrices = outcomes.counts()[::-1].T.reshape(-1, 2, 2)
    return matrices.astype(np.int64) if sample_weight is None else matrices


def accuracy(y: ArrayLike, prediction: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """The share of samples that are right. With several labels a sample, all must be right."""
    return share_right(y, prediction, sample_weight).reported()


def precision(
    y: ArrayLike,
    prediction: ArrayLike,
    *,
    average: str | None = "auto",
    positive: object = None,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float | np.ndarray:
    """TP / (TP + FP).

    `average` is "binary" (the class `positive` against the rest), "macro", "weighted", "micro", or None for an array
    with a value a class, ordered as in `confusion_matrix`. "auto" is "binary" for two classes or a given `positive`,
    and otherwise "macro". Among 0/1, -1/1, false/true and no/yes, `positive` goes without saying. In an average,
    a class that occurs and is never predicted counts as 0.
    """
    return count_ratio("precision", y, prediction, average, positive, labels, sample_weight).reported()


def recall(
    y: ArrayLike,
    prediction: ArrayLike,
    *,
    average: str | None = "auto",
    positive: object = None,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float | np.ndarray:
    """TP / (TP + FN), the true positive rate. The options are those of `precision`."""
    return count_ratio("recall", y, prediction, average, positive, labels, sample_weight).reported()


def false_positive_rate(
    y: ArrayLike,
    prediction: ArrayLike,
    *,
    average: str | None = "auto",
    positive: object = None,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float | np.ndarray:
    """FP / (FP + TN). The options are those of `precision`."""
    return count_ratio("false_positive_rate", y, prediction, average, positive, labels, sample_weight).reported()


def f1(
    y: ArrayLike,
    prediction: ArrayLike,
    *,
    average: str | None = "auto",
    positive: object = None,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float | np.ndarray:
    """2TP / (2TP + FN + FP), the harmonic mean of precision and recall. The options are those of `precision`."""
    return count_ratio("f1", y, prediction, average, positive, labels, sample_weight).reported()


def f_beta(
    y: ArrayLike,
    prediction: ArrayLike,
    beta: float = 1.0,
    *,
    average: str | None = "auto",
    positive: object = None,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float | np.ndarray:
    """(1+β²)TP / ((1+β²)TP + β²FN + FP). A `beta` above 1 favours recall. The options are those of `precision`."""
    return count_ratio("f_beta", y, prediction, average, positive, labels, sample_weight, beta).reported()
