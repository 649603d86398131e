"""Metrics of ordered classes, for which a near miss is better than a far one."""

import math

import numpy as np
from numpy.typing import ArrayLike

from thetakit.core.errors import InputError, listing
from thetakit.core.seeds import generator
from thetakit.metrics._counts import Outcomes
from thetakit.metrics._sampling import Sampling, effective_groups, freedom_of, poisson_draws
from thetakit.metrics._statistic import Share, Statistic, effective_size, ratio, wilson


def kappa(
    y: ArrayLike, prediction: ArrayLike, *, labels: ArrayLike | None = None, sample_weight: ArrayLike | None = None
) -> float:
    """Cohen's kappa with quadratic weights: 1 if every grade is right, and 0 for guesses.

    `labels` lists the grades from lowest to highest. Without it they must be numbers, and those that occur are taken
    in order of value.
    """
    return weighted_kappa(y, prediction, labels, sample_weight).reported()


def within_one(
    y: ArrayLike, prediction: ArrayLike, *, labels: ArrayLike | None = None, sample_weight: ArrayLike | None = None
) -> float:
    """The share of samples that get their own grade or the next one up or down. The options are those of `kappa`."""
    return share_within_one(y, prediction, labels, sample_weight).reported()


def weighted_kappa(
    y: ArrayLike, prediction: ArrayLike, labels: ArrayLike | None = None, sample_weight: ArrayLike | None = None
) -> "Kappa":
    return Kappa(_grades(y, prediction, labels, sample_weight))


def share_within_one(
    y: ArrayLike, prediction: ArrayLike, labels: ArrayLike | None = None, sample_weight: ArrayLike | None = None
) -> Share:
    grades = _grades(y, prediction, labels, sample_weight)
    return Share("within_one", np.abs(grades.truth - grades.predicted) <= 1, grades.weights)


class Kappa(Statistic):
    """1 - E(a - b)² / (Ea² + Eb² - 2 Ea Eb), for the true grade a and the predicted one b: a function of five sums."""

    name = "kappa"

    def __init__(self, grades: Outcomes) -> None:
        a, b = grades.truth.astype(float), grades.predicted.astype(float)
        self.weights = np.ones(len(a)) if grades.weights is None else grades.weights
        self.terms = self.weights * np.stack([np.ones(len(a)), a, b, a * a + b * b, (a - b) ** 2])
        self.value = float(self._of(self.terms.sum(axis=1)))
        self.trials = effective_size(self.weights)
        if math.isnan(self.value):
            self.reason = "undefined because only one grade is true or predicted"

    def resampled(self, sampling: Sampling) -> np.ndarray:
        sums = self._sums(sampling.bundles(len(self.weights)))
        return self._of(sums @ poisson_draws(generator(sampling.seed, "bootstrap"), sampling.count(), sums.shape[1]).T)

    def deviations(self, sampling: Sampling) -> np.ndarray:
        """By the jackknife."""
        sums = self._sums(sampling.units(len(self.weights)))
        without_each, count = self._of(sums.sum(axis=1, keepdims=True) - sums), sums.shape[1]
        return np.nan_to_num(self.value - without_each) * math.sqrt((count - 1) / count)

    def bounds(self, sampling: Sampling) -> tuple[float, float]:
        """Student's interval on the scale of Fisher's z, as for a correlation."""
        mass = self._group_mass(sampling)
        quantile = float(sampling.student(freedom_of(mass)))
        if math.isnan(quantile):
            return math.nan, math.nan
        # A sample without a bad miss shows no spread. So large a share of guesses could still have gone unseen.
        unseen = 1 - float(wilson(1.0, effective_groups(mass), sampling.z)[0])
        low = high = self.value
        if abs(self.value) < 1:
            half = quantile * float(np.linalg.norm(self.deviations(sampling))) / (1 - self.value**2)
            low, high = (math.tanh(math.atanh(self.value) + step) for step in (-half, half))
        return min(low, self.value * (1 - unseen)), high

    def _group_mass(self, sampling: Sampling) -> np.ndarray:
        return np.bincount(sampling.units(len(self.weights)), self.weights)

    def _sums(self, units: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(units, term) for term in self.terms])

    @staticmethod
    def _of(sums: np.ndarray) -> np.ndarray:
        a, b, squares, error = ratio(sums[1:], sums[0])
        by_chance = squares - 2 * a * b
        return 1 - ratio(error, np.where(by_chance > 1e-12 * squares, by_chance, 0))


def _grades(y: ArrayLike, prediction: ArrayLike, labels: ArrayLike | None, sample_weight: ArrayLike | None) -> Outcomes:
    """The outcomes, with each class's code as its place in the order."""
    grades = Outcomes.of(y, prediction, labels, sample_weight)
    if grades.truth.ndim == 2:
        raise InputError("Ordered classes need one label a sample, and this is a matrix.")
    if labels is not None:
        if unknown := grades.classes[np.size(labels) :]:
            raise InputError(f"labels lacks {listing(unknown)}. List every grade, from lowest to highest.")
        return grades
    try:
        return Outcomes.of(y, prediction, sorted(grades.classes, key=float), sample_weight)
    except ValueError:
        raise InputError(
            f"The order of {listing(grades.classes)} is not known. List them in labels=, from lowest to highest."
        ) from None
