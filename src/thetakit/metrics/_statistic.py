"""A metric measured on one sample, together with how far it would move on another."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from thetakit.core.errors import listing, warn
from thetakit.core.seeds import generator
from thetakit.metrics._labels import Label
from thetakit.metrics._sampling import Sampling, effective_groups, freedom_of, poisson_draws

_NO_VARIANCE = 1e-15
_WIDEST_LOG_FACTOR = 10.0


class Statistic(ABC):
    name: str
    # A number, or one a class.
    value: Any
    # Why the value, or a part of it, is undefined.
    reason: str = ""
    # The samples that a share from 0 to 1 rests on, for when the data show no spread at all.
    trials: float = math.nan

    def reported(self) -> Any:
        """The value, after a warning if any of it is undefined."""
        if self.reason:
            warn("undefined-metric", f"{self.name}: {self.reason}.", metric=self.name)
        return self.value

    @abstractmethod
    def resampled(self, sampling: Sampling) -> np.ndarray:
        """The value in each bootstrap replicate."""

    def deviations(self, sampling: Sampling) -> np.ndarray:
        """Terms whose squares sum to the variance. They line up between models scored on the same rows."""
        return spread(self.resampled(sampling))

    def bounds(self, sampling: Sampling) -> tuple[Any, Any]:
        """The interval's ends: numbers, or one a class."""
        return self._bounds_of_groups(sampling) if sampling.grouped else self._bounds_of_rows(sampling)

    @abstractmethod
    def _group_mass(self, sampling: Sampling) -> np.ndarray:
        """How much of the weight that the value rests on lies in each group."""

    def _bounds_of_rows(self, sampling: Sampling) -> tuple[Any, Any]:
        """Wilson's interval, for the number of trials that would give a share this statistic's variance."""
        squares = np.square(self.deviations(sampling))
        variance, binomial = squares.sum(), self.value * (1 - self.value)
        if min(binomial, variance) < _NO_VARIANCE:
            return wilson(self.value, self.trials, sampling.z)
        return wilson(self.value, binomial / variance, self._quantile(sampling.z, squares / variance))

    def _bounds_of_groups(self, sampling: Sampling) -> tuple[Any, Any]:
        """The same with the variance between groups and Student's t. Never narrower than for independent rows."""
        mass = self._group_mass(sampling)
        variance, binomial = np.square(self.deviations(sampling)).sum(axis=0), self.value * (1 - self.value)
        # A perfect score shows no spread, and the next group may fail as a whole: then each group is one trial.
        trials = np.where(
            binomial < _NO_VARIANCE, effective_groups(mass), binomial / np.maximum(variance, _NO_VARIANCE)
        )
        low, high = wilson(self.value, trials, sampling.student(freedom_of(mass)))
        row_low, row_high = self._bounds_of_rows(replace(sampling, groups=None))
        return np.minimum(low, row_low), np.maximum(high, row_high)

    def _quantile(self, z: float, shares: np.ndarray) -> float:
        """Student's quantile to first order: a variance that rests on few samples is itself uncertain."""
        return z + (z**3 + z) / 4 * np.square(shares).sum()


class Mean(Statistic):
    """`finish` of the weighted mean of per-sample terms that are not negative, or of the ratio of two such means."""

    def __init__(
        self,
        name: str,
        terms: np.ndarray,
        weights: np.ndarray | None,
        finish: Callable[[Any], Any] = lambda mean: mean,
        over: np.ndarray | float = 1.0,
    ) -> None:
        weights = np.ones(len(terms)) if weights is None else weights
        self.name, self.terms, self.finish = name, terms, finish
        self.top, self.bottom = weights * terms, weights * over
        self.mean = float(ratio(self.top.sum(), self.bottom.sum()))
        self.value = float(finish(self.mean))
        self.trials = effective_size(weights)

    def deviations(self, sampling: Sampling) -> np.ndarray:
        step = self.mean * 1e-6
        slope = (self.finish(self.mean + step) - self.value) / step if step else 0.0
        residuals = self._residuals()
        return slope * (sampling.by_group(residuals, self.bottom) if sampling.grouped else residuals)

    def resampled(self, sampling: Sampling) -> np.ndarray:
        return self.finish(np.maximum(self.mean + self._replicates(sampling)[0], 0))

    def _group_mass(self, sampling: Sampling) -> np.ndarray:
        return np.bincount(sampling.units(len(self.bottom)), self.bottom)

    def _bounds_of_rows(self, sampling: Sampling) -> tuple[float, float]:
        if self.trials < 1.5:
            return math.nan, math.nan
        return self._finished(self._studentised(sampling, float(np.linalg.norm(self._residuals()))))

    def _bounds_of_groups(self, sampling: Sampling) -> tuple[float, float]:
        """The studentised bootstrap of groups, widened to the jackknife's t interval, which holds up with few."""
        # Satterthwaite's degrees of freedom: a group's variance grows with its size to a power between 1 and 2.
        freedom = freedom_of(self._group_mass(sampling) ** 1.5)
        if not freedom:
            return math.nan, math.nan
        error = float(np.linalg.norm(sampling.by_group(self._residuals(), self.bottom)))
        low, high = self._studentised(sampling, error)
        half = float(sampling.student(freedom)) * error
        # No term is negative, so the t interval is taken on the scale of logarithms, where it is less skewed.
        factor = math.exp(min(half / self.mean, _WIDEST_LOG_FACTOR)) if self.mean else 1.0
        return self._finished((min(low, self.mean / factor), max(high, self.mean * factor)))

    def _studentised(self, sampling: Sampling, error: float) -> tuple[float, float]:
        """The mean's interval by the studentised bootstrap, which allows for the skew of squared errors and losses."""
        if error <= 1e-12 * self.mean:
            return self.mean, self.mean
        shifts, errors = self._replicates(sampling)
        # Replicates that miss a lone outlier give any t at all. z + z² is about the bound for one rare event.
        limit = sampling.z + sampling.z**2
        t = np.clip(shifts / np.maximum(errors, 1e-9 * error), -limit, limit)
        high, low = self.mean - error * np.nanquantile(t, sampling.tails)
        if low <= 0 < self.mean:
            # Errors were made, so their mean is not 0. The same distance is taken on the scale of logarithms, or
            # that to the lowest replicate, which may lack a lone outlier.
            low = min(self.mean * math.exp(low / self.mean - 1), self.mean + np.nanmin(shifts))
        return low, high

    def _finished(self, means: tuple[float, float]) -> tuple[float, float]:
        low, high = sorted(self.finish(np.maximum(means, 0)))
        return min(low, self.value), max(high, self.value)

    def _residuals(self) -> np.ndarray:
        return (self.top - self.mean * self.bottom) / self.bottom.sum()

    def _replicates(self, sampling: Sampling) -> tuple[np.ndarray, np.ndarray]:
        """How far each replicate's mean moves, and its standard error."""
        bundle = sampling.bundles(len(self.top))
        e, b = np.bincount(bundle, self._residuals()), np.bincount(bundle, self.bottom / self.bottom.sum())
        draws = poisson_draws(generator(sampling.seed, "bootstrap"), sampling.count(), len(e))
        sum_e, sum_b, sum_ee, sum_eb, sum_bb = np.stack([e, b, e * e, e * b, b * b]) @ draws.T
        shifts = ratio(sum_e, sum_b)
        return shifts, ratio(np.sqrt(np.maximum(sum_ee - 2 * shifts * sum_eb + shifts**2 * sum_bb, 0)), sum_b)


class Share(Mean):
    """The weighted share of samples that are right."""

    _bounds_of_rows = Statistic._bounds_of_rows
    _bounds_of_groups = Statistic._bounds_of_groups

    def _quantile(self, z: float, shares: np.ndarray) -> float:
        return z  # A binomial share's variance follows from the share.


def ratio(top: Any, bottom: Any) -> Any:
    """top / bottom, and NaN where there is nothing to divide by."""
    return top / np.where(bottom > 0, bottom, np.nan)


def wilson(share: Any, trials: Any, z: float | np.ndarray) -> tuple[Any, Any]:
    pull = ratio(z * z, trials)
    centre, half = share + pull / 2, np.sqrt(pull * np.maximum(share * (1 - share), 0) + pull * pull / 4)
    return np.clip((centre - half) / (1 + pull), 0, share), np.clip((centre + half) / (1 + pull), share, 1)


def effective_size(weights: np.ndarray) -> float:
    """Kish's number of equally weighted samples that would be as informative."""
    return float(ratio(weights.sum() ** 2, np.square(weights).sum()))


def averaged(values: np.ndarray, support: np.ndarray, average: str | None) -> Any:
    """Per-class values, on the last axis, reduced to one. Undefined classes are left out."""
    if average is None:
        return values
    weights = np.where(np.isnan(values), 0, support if average == "weighted" else 1)
    return ratio((np.nan_to_num(values) * weights).sum(axis=-1), weights.sum(axis=-1))[()]


def undefined_for(classes: list[Label], values: np.ndarray, why: str, average: str | None) -> str:
    """The reason that some of the per-class values are undefined, if any are."""
    names = [label for label, value in zip(classes, values, strict=True) if np.isnan(value)]
    if not names:
        return ""
    left_out = "; the average is over the other classes" if average and len(names) < len(classes) else ""
    return f"undefined for {listing(names)} because {why}{left_out}"


def spread(replicates: np.ndarray) -> np.ndarray:
    """Bootstrap replicates as deviations. An undefined replicate counts for nothing."""
    defined = replicates[~np.isnan(replicates)]
    return np.nan_to_num((replicates - ratio(defined.sum(), len(defined))) / math.sqrt(max(len(defined) - 1, 1)))
