"""Metrics for predicted counts and amounts: deviances, and how well the predictions rank the risks."""

import math

import numpy as np
from numpy.typing import ArrayLike

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError
from thetakit.core.seeds import generator
from thetakit.metrics import _checks
from thetakit.metrics._sampling import Sampling, freedom_of
from thetakit.metrics._statistic import Mean, Statistic

# Rates that agree to this many bits are tied: a constant rate, times an exposure and divided by it, is not quite so.
_RATE_TYPE = np.float32


def gamma_deviance(y: ArrayLike, prediction: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """The mean of 2(ln(μ/y) + y/μ − 1), for positive amounts `y` and predicted means μ."""
    return mean_gamma_deviance(y, prediction, sample_weight).reported()


def tweedie_deviance(
    y: ArrayLike, prediction: ArrayLike, *, power: float = 1.5, sample_weight: ArrayLike | None = None
) -> float:
    """The mean deviance of amounts that may be zero, whose variance grows as the mean to `power`."""
    return mean_tweedie_deviance(y, prediction, power, sample_weight).reported()


def gini(
    y: ArrayLike, prediction: ArrayLike, *, exposure: ArrayLike | None = None, sample_weight: ArrayLike | None = None
) -> float:
    """Twice the area between the diagonal and the Lorenz curve of `y` over the exposure, in order of predicted rate.

    It is 0 where the order says nothing. It is not divided by the Gini of a perfect order.
    """
    return gini_index(y, prediction, exposure, sample_weight).reported()


def mean_gamma_deviance(y: ArrayLike, prediction: ArrayLike, sample_weight: ArrayLike | None = None) -> Mean:
    truth, means, weights = _read(y, prediction, sample_weight)
    if truth.min() <= 0:
        raise InputError(f"gamma_deviance is for amounts above zero, but y holds {truth.min():g}.")
    ratios = truth / np.where(means > 0, means, np.nan)
    return _mean_deviance("gamma_deviance", ratios - 1 - np.log(ratios), weights)


def mean_tweedie_deviance(
    y: ArrayLike, prediction: ArrayLike, power: float = 1.5, sample_weight: ArrayLike | None = None
) -> Mean:
    check_number("power", power, above=1, below=2)
    truth, means, weights = _read(y, prediction, sample_weight)
    if truth.min() < 0:
        raise InputError(f"tweedie_deviance is for amounts of zero or more, but y holds {truth.min():g}.")
    means, rising, falling = np.where(means > 0, means, np.nan), 2 - power, power - 1
    halves = means**rising / rising + truth * means**-falling / falling - truth**rising / (rising * falling)
    return _mean_deviance("tweedie_deviance", halves, weights)


def gini_index(
    y: ArrayLike, prediction: ArrayLike, exposure: ArrayLike | None = None, sample_weight: ArrayLike | None = None
) -> "Gini":
    truth, means, weights = _read(y, prediction, sample_weight)
    sizes = np.ones(len(truth)) if exposure is None else _checks.numbers(np.asarray(exposure), "exposure")
    if sizes.shape != truth.shape or sizes.min() <= 0:
        raise InputError("exposure must be a number above zero for each sample.")
    if truth.min() < 0:
        raise InputError(f"gini is for counts and amounts, but y holds {truth.min():g}.")
    rates, weights = means / sizes, np.ones(len(truth)) if weights is None else weights
    ranks = np.unique((rates / (np.abs(rates).max() or 1)).astype(_RATE_TYPE), return_inverse=True)[1]
    return Gini(ranks, truth * weights, sizes * weights)


class Gini(Statistic):
    """Σᵢⱼ aᵢ eⱼ sign(rankᵢ − rankⱼ), where a and e are the samples' shares of the amount and of the exposure."""

    name = "gini"

    def __init__(self, ranks: np.ndarray, amounts: np.ndarray, exposures: np.ndarray) -> None:
        self.ranks, self.amounts, self.exposures = ranks, amounts, exposures
        self.value = self._value(amounts, exposures)
        if math.isnan(self.value):
            self.reason = "undefined because every true value is zero"

    def resampled(self, sampling: Sampling) -> np.ndarray:
        rng, units = generator(sampling.seed, "bootstrap"), sampling.units(len(self.ranks))
        draws = (rng.poisson(size=units.max() + 1)[units] for _ in range(sampling.count()))
        return np.array([self._value(self.amounts * draw, self.exposures * draw) for draw in draws])

    def deviations(self, sampling: Sampling) -> np.ndarray:
        if math.isnan(self.value):
            return np.zeros(len(self.ranks))
        amounts, exposures = self.amounts / self.amounts.sum(), self.exposures / self.exposures.sum()
        influence = amounts * (self._lead(exposures) - self.value) - exposures * (self._lead(amounts) + self.value)
        return sampling.by_group(influence, self.exposures) if sampling.grouped else influence

    def _group_mass(self, sampling: Sampling) -> np.ndarray:
        return np.bincount(sampling.units(len(self.ranks)), self.amounts)

    def _bounds_of_rows(self, sampling: Sampling) -> tuple[float, float]:
        """Student's t, since a few large amounts may carry most of the total."""
        freedom = freedom_of(self._group_mass(sampling))
        if not freedom:
            return math.nan, math.nan
        reach = float(sampling.student(freedom) * np.linalg.norm(self.deviations(sampling)))
        return max(self.value - reach, -1), min(self.value + reach, 1)

    _bounds_of_groups = _bounds_of_rows

    def _value(self, amounts: np.ndarray, exposures: np.ndarray) -> float:
        if not amounts.any():
            return math.nan
        return float(amounts @ self._lead(exposures) / (amounts.sum() * exposures.sum()))

    def _lead(self, values: np.ndarray) -> np.ndarray:
        """For each sample, the sum of `values` over lower ranks less that over higher ones."""
        by_rank = np.bincount(self.ranks, values)
        up_to = np.cumsum(by_rank)
        return ((up_to - by_rank) - (up_to[-1] - up_to))[self.ranks]


def _read(
    y: ArrayLike, prediction: ArrayLike, sample_weight: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    truth, means = _checks.paired(y, prediction, "prediction")
    _checks.same_shape(truth, means, "prediction")
    if truth.ndim != 1:
        raise InputError("y must be one number a sample.")
    truth, means = _checks.numbers(truth, "y").astype(float), _checks.numbers(means, "prediction").astype(float)
    return truth, means, _checks.weights(sample_weight, len(truth))


def _mean_deviance(name: str, halves: np.ndarray, weights: np.ndarray | None) -> Mean:
    deviance = Mean(name, np.maximum(2 * halves, 0), weights)
    if impossible := np.count_nonzero(np.isnan(halves)):
        deviance.reason = f"undefined because {impossible:,} predicted mean(s) are not above zero"
    return deviance
