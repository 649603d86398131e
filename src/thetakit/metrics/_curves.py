"""Metrics of scores: the ROC and precision-recall curves, and the numbers that sum them up."""

import numpy as np
from numpy.typing import ArrayLike

from thetakit.core.errors import InputError, warn
from thetakit.metrics import _checks
from thetakit.metrics._areas import against_the_rest, area
from thetakit.metrics._ranking import Ranking
from thetakit.metrics._statistic import ratio

Curve = tuple[np.ndarray, np.ndarray, np.ndarray]


def roc_auc(
    y: ArrayLike,
    scores: ArrayLike,
    *,
    average: str | None = "macro",
    positive: object = None,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float | np.ndarray:
    """The chance that a positive outscores a negative, a tie counting half.

    `scores` holds a number a sample, higher for the class `positive`. Or it is N×C, with a column for each of `labels`
    (by default the sorted classes); then each class is ranked against the rest, and `average` is "macro", "weighted",
    "micro", or None for a value a class. For several labels a sample, `y` is an N×C matrix of 0 and 1.
    """
    return area("roc_auc", y, scores, average, positive, labels, sample_weight).reported()


def average_precision(
    y: ArrayLike,
    scores: ArrayLike,
    *,
    average: str | None = "macro",
    positive: object = None,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float | np.ndarray:
    """The area under the precision-recall curve, in steps and not interpolated. The options are those of `roc_auc`."""
    return area("average_precision", y, scores, average, positive, labels, sample_weight).reported()


def break_even_point(
    y: ArrayLike,
    scores: ArrayLike,
    *,
    average: str | None = "macro",
    positive: object = None,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float | np.ndarray:
    """Precision, and so recall, among as many top scores as there are positives. A tie is shared in proportion.

    The options are those of `roc_auc`.
    """
    return area("break_even_point", y, scores, average, positive, labels, sample_weight).reported()


def roc_curve(
    y: ArrayLike,
    scores: ArrayLike,
    *,
    positive: object = None,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> Curve:
    """(false positive rates, true positive rates, thresholds), as the threshold falls from infinity.

    A sample is called positive when its score is at least the threshold.
    """
    thresholds, true, false = _sweep("roc_curve", y, scores, positive, labels, sample_weight)
    if not false[-1]:
        warn("undefined-metric", "roc_curve: undefined because no sample is negative.", metric="roc_curve")
    return ratio(np.r_[0, false], false[-1]), ratio(np.r_[0, true], true[-1]), np.r_[np.inf, thresholds]


def pr_curve(
    y: ArrayLike,
    scores: ArrayLike,
    *,
    positive: object = None,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> Curve:
    """(precisions, recalls, thresholds), as the threshold rises.

    As in scikit-learn, a last point with precision 1 and recall 0 closes the curve and has no threshold.
    """
    thresholds, true, false = _sweep("pr_curve", y, scores, positive, labels, sample_weight)
    return np.r_[(true / (true + false))[::-1], 1], ratio(np.r_[true[::-1], 0], true[-1]), thresholds[::-1]


def _sweep(
    name: str,
    y: ArrayLike,
    scores: ArrayLike,
    positive: object,
    labels: ArrayLike | None,
    sample_weight: ArrayLike | None,
) -> Curve:
    truth, scores, _ = against_the_rest(y, scores, positive, labels)
    if truth.ndim == 2:
        raise InputError(f"{name} follows one class, but scores has {truth.shape[1]} columns. Name it with positive=.")
    thresholds, true, false = Ranking.of(truth, scores, _checks.weights(sample_weight, len(truth)), False).sweep()
    if not true[-1]:
        warn("undefined-metric", f"{name}: undefined because no sample is positive.", metric=name)
    return thresholds, true, false
