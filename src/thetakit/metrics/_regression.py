"""Errors of predicted numbers. `y` and `prediction` are vectors, or matrices whose entries all count alike."""

import numpy as np
from numpy.typing import ArrayLike

from thetakit.core.errors import InputError
from thetakit.metrics import _checks
from thetakit.metrics._statistic import Mean


def rmse(y: ArrayLike, prediction: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """The root of the mean squared error."""
    return mean_error("rmse", y, prediction, sample_weight).reported()


def mae(y: ArrayLike, prediction: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """The mean absolute error."""
    return mean_error("mae", y, prediction, sample_weight).reported()


def r2(y: ArrayLike, prediction: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """1 − (squared error) / (squared distance of `y` from its mean)."""
    return mean_error("r2", y, prediction, sample_weight).reported()


def poisson_deviance(y: ArrayLike, prediction: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """The mean of 2(y ln(y/μ) − y + μ), for counts `y` and predicted means μ."""
    return mean_error("poisson_deviance", y, prediction, sample_weight).reported()


def mean_error(name: str, y: ArrayLike, prediction: ArrayLike, sample_weight: ArrayLike | None = None) -> Mean:
    truth, predicted = _checks.paired(y, prediction, "prediction")
    _checks.same_shape(truth, predicted, "prediction")
    truth = _checks.numbers(truth, "y").astype(np.float64).reshape(len(truth), -1)
    predicted = _checks.numbers(predicted, "prediction").reshape(truth.shape)
    weights = _checks.weights(sample_weight, len(truth))
    if name == "mae":
        return Mean(name, np.abs(truth - predicted).mean(axis=1), weights)
    if name == "poisson_deviance":
        return _deviance(truth, predicted, weights)
    squares = np.square(truth - predicted).mean(axis=1)
    if name == "rmse":
        return Mean(name, squares, weights, np.sqrt)
    # Measured from one of its own values, a constant y has no variation at all, whatever the rounding.
    shifted = truth - truth[0 if weights is None else weights.argmax()]
    variation = np.square(shifted - np.average(shifted, axis=0, weights=weights)).mean(axis=1)
    explained = Mean(name, squares, weights, lambda share: 1 - share, over=variation)
    if np.isnan(explained.value):
        explained.reason = "undefined because every true value is the same"
    return explained


def _deviance(truth: np.ndarray, means: np.ndarray, weights: np.ndarray | None) -> Mean:
    if truth.min() < 0:
        raise InputError(f"poisson_deviance is for counts, but y holds {truth.min():g}.")
    possible = (means > 0) | ((means == 0) & (truth == 0))
    logs = np.log(np.where(truth > 0, truth, 1) / np.where(means > 0, means, 1))
    terms = np.where(possible, np.maximum(2 * (truth * logs - truth + means), 0), np.nan)
    deviance = Mean("poisson_deviance", terms.mean(axis=1), weights)
    if not possible.all():
        deviance.reason = f"undefined because {np.count_nonzero(~possible):,} predicted mean(s) are not above zero"
    return deviance
