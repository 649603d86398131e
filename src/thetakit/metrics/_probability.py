"""Metrics of a probability, or a score, for every class."""

import numpy as np
from numpy.typing import ArrayLike

from thetakit.core.errors import InputError
from thetakit.metrics import _checks
from thetakit.metrics._labels import column_codes, is_positive
from thetakit.metrics._statistic import Mean, Share

_FLOOR = np.finfo(np.float64).eps


def log_loss(
    y: ArrayLike,
    probabilities: ArrayLike,
    *,
    positive: object = None,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The mean of −ln(the probability given to the truth), which is held to at least 2⁻⁵².

    `probabilities` holds that of the class `positive` for each sample, or is N×C with a column for each of `labels`
    (by default the sorted classes). For several labels a sample, `y` is N×C too and the mean is over all entries.
    """
    return mean_log_loss(y, probabilities, positive, labels, sample_weight).reported()


def top_k_accuracy(
    y: ArrayLike,
    scores: ArrayLike,
    k: int = 5,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The share of samples whose class is among their `k` highest of N×C scores. The later column wins a tie."""
    return share_in_top(y, scores, k, labels, sample_weight).reported()


def mean_log_loss(
    y: ArrayLike,
    probabilities: ArrayLike,
    positive: object = None,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> Mean:
    truth, given = _checks.paired(y, probabilities, "probabilities")
    by_class = truth.ndim < given.ndim
    if (positive is not None and given.ndim == 2) or (labels is not None and not by_class):
        raise InputError("Give positive= with one probability a sample, and labels= with a column for each class.")
    given = _checks.probabilities(given, "probabilities", sum_to_one=by_class)
    if by_class:
        _, codes = column_codes(truth, given.shape[1], labels, "probabilities")
        of_truth = given[np.arange(len(codes)), codes].astype(np.float64)
    else:
        _checks.same_shape(truth, given, "probabilities")
        truth = is_positive(truth, positive) if truth.ndim == 1 else _checks.indicators(truth, "y")
        of_truth = np.where(truth, given, 1 - given.astype(np.float64))
    losses = -np.log(np.clip(of_truth, _FLOOR, 1 - _FLOOR)).reshape(len(truth), -1).mean(axis=1)
    loss = Mean("log_loss", losses, _checks.weights(sample_weight, len(truth)))
    if impossible := np.count_nonzero(of_truth == 0):
        loss.reason = f"the truth was given probability 0 in {impossible:,} case(s); each counts as 36, not infinity"
    return loss


def share_in_top(
    y: ArrayLike, scores: ArrayLike, k: int = 5, labels: ArrayLike | None = None, sample_weight: ArrayLike | None = None
) -> Share:
    truth, scores = _checks.paired(y, scores, "scores")
    if scores.ndim != 2:
        raise InputError("top_k_accuracy needs scores with a column for each class.")
    if not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"k must be a whole number from 1 up, not {k!r}.")
    scores = _checks.numbers(scores, "scores", infinite=True)
    classes, codes = column_codes(truth, scores.shape[1], labels, "scores")
    own = scores[np.arange(len(codes)), codes, None]
    ahead = (scores > own) | ((scores == own) & (np.arange(len(classes)) > codes[:, None]))
    return Share("top_k_accuracy", ahead.sum(axis=1) < k, _checks.weights(sample_weight, len(truth)))
