"""Exponential families, each with the link that a GLM uses for it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from thetakit.core.errors import InputError, unknown_name
from thetakit.core.state import Tree

Triple = tuple[np.ndarray, np.ndarray, np.ndarray]


class Family(ABC):
    """`p(y|η) = h(y, φ) exp((η T(y) − A(η)) / φ)`, with natural parameter η and dispersion φ.

    A model's *score* is `link(mean)`. It equals η except for Gamma and Tweedie, which use the log link.
    """

    name: ClassVar[str]
    support: ClassVar[str]
    has_dispersion: ClassVar[bool] = True
    # What exp(coefficient) is called.
    ratio: ClassVar[str | None] = "rate ratio"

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

    name, support, ratio = "gaussian", "a number", None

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


_BY_NAME: dict[str, Family] = {family.name: family for family in (Gaussian(), Bernoulli(), Poisson(), Gamma())}
_BY_NAME |= {"normal": Gaussian(), "binomial": Bernoulli()}


def as_family(family: Family | str, power: float | None = None) -> Family:
    """The family of that name; `power` is Tweedie's."""
    if str(family).lower() == "tweedie":
        return Tweedie() if power is None else Tweedie(power)
    if power is not None:
        raise InputError("power applies to family='tweedie' only. Leave it out.")
    if isinstance(family, Family):
        return family
    if str(family).lower() not in _BY_NAME:
        raise unknown_name("family", family, [*_BY_NAME, "tweedie", "auto"])
    return _BY_NAME[family.lower()]


def choose_family(y: np.ndarray, has_exposure: bool = False) -> tuple[Family, str]:
    """The family that suits the targets, and the reason."""
    whole, deviation = bool((y == np.round(y)).all()), y.std()
    if has_exposure and whole and y.max() < 1000 * max(1, np.median(y)):
        return Poisson(), "holds counts over an exposure"
    if not has_exposure and np.isin(y, (0, 1)).all():
        return Bernoulli(), "holds only 0 and 1"
    skew = np.mean((y - y.mean()) ** 3) / (deviation or 1) ** 3
    # Counts start low and vary at least about as much as Poisson's law says; grades vary less.
    # Counts that vary far more have a long right tail; marks out of 100 do not.
    spread_fits = deviation**2 >= y.mean() / 2 and (deviation**2 < 2 * y.mean() or skew > 0.2)
    if whole and 0 <= y.min() <= 20 and y.max() < 10_000 and spread_fits:
        return Poisson(), "holds counts"
    if has_exposure or (y.min() >= 0 and skew > 2):
        if y.min() > 0:
            return Gamma(), "holds positive amounts"
        return Tweedie(), "holds positive amounts and zeros"
    return Gaussian(), "holds measurements"
