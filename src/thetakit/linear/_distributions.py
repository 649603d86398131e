"""Exponential families, each with the link that a GLM uses for it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError
from thetakit.core.state import Tree

Triple = tuple[np.ndarray, np.ndarray, np.ndarray]


class Family(ABC):
    """`p(y|η) = h(y, φ) exp((η T(y) − A(η)) / φ)`, with natural parameter η and dispersion φ.

    A model's *score* is `link(mean)`. It equals η, but Gamma, Tweedie and the negative binomial use the log link.
    """

    name: str
    support: str
    has_dispersion: bool = True
    link_name: str = "log"
    # What exp(coefficient) is called.
    ratio: str | None = "rate ratio"

    @property
    def base(self) -> "Family":
        """The same family with its usual link."""
        return self

    @property
    def has_unknown_theta(self) -> bool:
        return False

    def state(self) -> Tree:
        """The arguments of `as_family` that give this family."""
        return {"family": self.name}

    def T(self, y: ArrayLike) -> np.ndarray:
        """The sufficient statistic."""
        return np.asarray(y, float)

    @abstractmethod
    def A(self, eta: Any) -> np.ndarray:
        """The log-partition function."""

    def h(self, y: ArrayLike, dispersion: Any = 1.0) -> np.ndarray:
        """The base measure."""
        return np.exp(self.log_h(self.T(y), dispersion))

    @abstractmethod
    def log_h(self, y: np.ndarray, dispersion: Any) -> np.ndarray: ...

    @abstractmethod
    def mean(self, eta: Any) -> np.ndarray:
        """A′(η)."""

    def variance(self, eta: Any, dispersion: float = 1.0) -> np.ndarray:
        """φ A″(η)."""
        return dispersion * self.unit_variance(self.mean(eta))

    def density(self, y: ArrayLike, eta: Any, dispersion: float = 1.0) -> np.ndarray:
        """p(y|η)."""
        return np.exp(self.log_h(self.T(y), dispersion) + (eta * self.T(y) - self.A(eta)) / dispersion)

    def link(self, mean: Any) -> np.ndarray:
        return np.log(mean)

    def inverse_link(self, scores: Any) -> np.ndarray:
        return np.exp(scores)

    @abstractmethod
    def unit_variance(self, mean: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def supports(self, y: np.ndarray) -> np.ndarray:
        """Which targets are possible."""

    @abstractmethod
    def derivatives(self, y: np.ndarray, scores: np.ndarray) -> Triple:
        """Each row's loss, up to a constant, and its first two derivatives by the score."""

    @abstractmethod
    def deviance(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Each row's deviance."""

    def _harm(self, y: np.ndarray, change: np.ndarray) -> np.ndarray:
        """How far `change` moves each score in a direction where its loss grows without end."""
        return np.where(y == 0, change, np.abs(change))


@dataclass(frozen=True)
class Gaussian(Family):
    """Any number, with the identity link."""

    name, support, ratio, link_name = "gaussian", "a number", None, "identity"

    def A(self, eta: Any) -> np.ndarray:
        return np.square(eta) / 2

    def log_h(self, y: np.ndarray, dispersion: Any) -> np.ndarray:
        return -(y**2 / dispersion + np.log(2 * np.pi * dispersion)) / 2

    def mean(self, eta: Any) -> np.ndarray:
        return np.asarray(eta, float)

    def link(self, mean: Any) -> np.ndarray:
        return np.asarray(mean, float)

    def inverse_link(self, scores: Any) -> np.ndarray:
        return np.asarray(scores, float)

    def unit_variance(self, mean: np.ndarray) -> np.ndarray:
        return np.ones_like(mean)

    def supports(self, y: np.ndarray) -> np.ndarray:
        return np.isfinite(y)

    def derivatives(self, y: np.ndarray, scores: np.ndarray) -> Triple:
        error = scores - y
        return error**2 / 2, error, np.ones_like(error)

    def deviance(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return (scores - y) ** 2

    def _harm(self, y: np.ndarray, change: np.ndarray) -> np.ndarray:
        return np.abs(change)


@dataclass(frozen=True)
class Bernoulli(Family):
    """0 or 1, or a share of trials with their number as the weight; the logit link."""

    name, support, has_dispersion, ratio = "bernoulli", "between 0 and 1", False, "odds ratio"
    link_name = "logit"

    def A(self, eta: Any) -> np.ndarray:
        return np.logaddexp(0, eta)

    def log_h(self, y: np.ndarray, dispersion: Any) -> np.ndarray:
        return np.zeros_like(y)

    def mean(self, eta: Any) -> np.ndarray:
        return special.expit(eta)

    def link(self, mean: Any) -> np.ndarray:
        return special.logit(mean)

    def inverse_link(self, scores: Any) -> np.ndarray:
        return special.expit(scores)

    def unit_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def supports(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y <= 1)

    def derivatives(self, y: np.ndarray, scores: np.ndarray) -> Triple:
        # Working from the less likely outcome keeps every digit at large scores.
        odds = np.exp(-np.abs(scores))
        total = 1 + odds
        lesser = odds / total
        miss = (~np.signbit(scores)) - y
        return np.log(total) + miss * scores, miss - np.copysign(lesser, scores), lesser / total

    def deviance(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        losses = np.log1p(np.exp(-np.abs(scores))) + ((scores > 0) - y) * scores
        return 2 * (losses - special.entr(y) - special.entr(1 - y) if (y * (1 - y)).any() else losses)

    def _harm(self, y: np.ndarray, change: np.ndarray) -> np.ndarray:
        return np.where(y == 1, -change, super()._harm(y, change))


@dataclass(frozen=True)
class Poisson(Family):
    """Counts, with the log link."""

    name, support, has_dispersion = "poisson", "zero or more", False

    def A(self, eta: Any) -> np.ndarray:
        return np.exp(eta)

    def log_h(self, y: np.ndarray, dispersion: Any) -> np.ndarray:
        return -special.gammaln(y + 1)

    def mean(self, eta: Any) -> np.ndarray:
        return np.exp(eta)

    def unit_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def supports(self, y: np.ndarray) -> np.ndarray:
        return y >= 0

    def derivatives(self, y: np.ndarray, scores: np.ndarray) -> Triple:
        mean = np.exp(scores)
        return mean - y * scores, mean - y, mean

    def deviance(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return 2 * (y * (np.log(y + (y == 0)) - scores - 1) + np.exp(scores))


@dataclass(frozen=True)
class Gamma(Family):
    """Positive amounts whose spread grows with their mean; the log link."""

    name, support = "gamma", "more than zero"

    def A(self, eta: Any) -> np.ndarray:
        return -np.log(np.negative(eta))

    def log_h(self, y: np.ndarray, dispersion: Any) -> np.ndarray:
        shape = 1 / dispersion
        return shape * np.log(shape * y) - np.log(y) - special.gammaln(shape)

    def mean(self, eta: Any) -> np.ndarray:
        return np.divide(-1, eta)

    def unit_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean**2

    def supports(self, y: np.ndarray) -> np.ndarray:
        return y > 0

    def derivatives(self, y: np.ndarray, scores: np.ndarray) -> Triple:
        ratio = y * np.exp(-scores)
        return ratio + scores, 1 - ratio, ratio

    def deviance(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return 2 * (y * np.exp(-scores) - np.log(y) + scores - 1)


@dataclass(frozen=True)
class Tweedie(Family):
    """Amounts that are often exactly zero, with variance φ·mean^power for 1 < power < 2; the log link."""

    name, support = "tweedie", "zero or more"
    power: float = 1.5

    def __post_init__(self) -> None:
        if not (isinstance(self.power, Real) and 1 < self.power < 2):
            raise InputError(f"The Tweedie power must be between 1 (Poisson) and 2 (Gamma), not {self.power}.")

    def state(self) -> Tree:
        return super().state() | {"power": self.power}

    def A(self, eta: Any) -> np.ndarray:
        return self.mean(eta) ** (2 - self.power) / (2 - self.power)

    def log_h(self, y: np.ndarray, dispersion: Any) -> np.ndarray:
        # The sum over the number of Gamma terms is Wright's function.
        shape, positive = (2 - self.power) / (self.power - 1), np.where(y > 0, y, 1)
        argument = (positive / (self.power - 1)) ** shape / ((2 - self.power) * dispersion ** (1 + shape))
        return np.where(y > 0, special.log_wright_bessel(shape, 0, argument) - np.log(positive), 0)

    def mean(self, eta: Any) -> np.ndarray:
        return np.multiply(1 - self.power, eta) ** (1 / (1 - self.power))

    def unit_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean**self.power

    def supports(self, y: np.ndarray) -> np.ndarray:
        return y >= 0

    def derivatives(self, y: np.ndarray, scores: np.ndarray) -> Triple:
        rising, falling = 2 - self.power, self.power - 1
        up, down = np.exp(rising * scores), y * np.exp(-falling * scores)
        return up / rising + down / falling, up - down, rising * up + falling * down

    def deviance(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return 2 * (self.derivatives(y, scores)[0] - y ** (2 - self.power) / ((2 - self.power) * (self.power - 1)))


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """Counts with variance mean + mean²/theta; the log link. Without a `theta`, a fit estimates it."""

    name, support, has_dispersion = "negative-binomial", "zero or more", False
    theta: float | None = None

    def __post_init__(self) -> None:
        check_number("theta", self.theta, above=0, optional=True)

    @property
    def has_unknown_theta(self) -> bool:
        return self.theta is None

    @property
    def _size(self) -> float:
        return self.theta or 1.0

    def state(self) -> Tree:
        return super().state() | {"theta": self.theta}

    def A(self, eta: Any) -> np.ndarray:
        return -self._size * np.log1p(-np.exp(eta))

    def log_h(self, y: np.ndarray, dispersion: Any) -> np.ndarray:
        return -special.betaln(self._size, y + 1) - np.log(self._size + y)

    def mean(self, eta: Any) -> np.ndarray:
        return self._size / np.expm1(np.negative(eta))

    def unit_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean + mean**2 / self._size

    def supports(self, y: np.ndarray) -> np.ndarray:
        return y >= 0

    def log_probability(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        size = self._size
        return self.log_h(y, 1) + special.xlogy(y, mean / (mean + size)) - size * np.log1p(mean / size)

    def derivatives(self, y: np.ndarray, scores: np.ndarray) -> Triple:
        size, log_ratio = self._size, scores - np.log(self._size)
        share = special.expit(log_ratio)
        losses = (y + size) * np.logaddexp(0, log_ratio) - y * scores
        return losses, (y + size) * share - y, (y + size) * share * special.expit(-log_ratio)

    def deviance(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        least = (y + self._size) * np.log1p(y / self._size) - special.xlogy(y, y)
        return 2 * (self.derivatives(y, scores)[0] - least)


class Softmax:
    """The multinomial loss, with the methods of a family that fitting needs.

    Targets are class numbers, and scores are classes × rows.
    """

    name, has_dispersion, ratio = "softmax", False, "odds ratio"

    def __init__(self, classes: int) -> None:
        self.classes = classes

    def derivatives(self, y: np.ndarray, scores: np.ndarray) -> Triple:
        """Each row's loss, its gradient by the scores, and the probabilities, from which the Hessian follows."""
        truth = y, np.arange(len(y))
        shifted = scores - scores.max(axis=0)
        probabilities = np.exp(shifted)
        total = probabilities.sum(axis=0)
        probabilities /= total
        slopes = probabilities.copy()
        slopes[truth] -= 1
        return np.log(total) - shifted[truth], slopes, probabilities

    def deviance(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return 2 * self.derivatives(y, scores)[0]

    def _harm(self, y: np.ndarray, change: np.ndarray) -> np.ndarray:
        """How much another class gains on the true one."""
        return change.max(axis=0) - change[y, np.arange(len(y))]
