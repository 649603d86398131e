"""Link functions, and a family that is fitted with another link than its usual one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from thetakit.core.state import Tree
from thetakit.linear._distributions import Bernoulli, Family, Gaussian, Triple

Function = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Link:
    # From the mean to the score, back again, and the mean's derivative by the score.
    forward: Function
    inverse: Function
    slope: Function


LINKS = {
    "identity": Link(np.positive, np.positive, np.ones_like),
    "log": Link(np.log, np.exp, np.exp),
    "sqrt": Link(np.sqrt, np.square, lambda scores: 2 * scores),
    "inverse": Link(np.reciprocal, np.reciprocal, lambda scores: -1 / np.square(scores)),
    "logit": Link(special.logit, special.expit, lambda scores: special.expit(scores) * special.expit(-scores)),
    "probit": Link(special.ndtri, special.ndtr, lambda scores: np.exp(-np.square(scores) / 2) / np.sqrt(2 * np.pi)),
    "cloglog": Link(
        lambda mean: np.log(-np.log1p(-mean)),
        lambda scores: -np.expm1(-np.exp(scores)),
        lambda scores: np.exp(scores - np.exp(scores)),
    ),
}

# Means are held this far inside their range, where the variance would vanish.
_EDGE = 1e-15


class Linked(Family):
    """`family` with the link of that name. Its curvature is the expected one, so Newton's method is Fisher scoring."""

    def __init__(self, family: Family, link_name: str) -> None:
        self._family, self._link, self.link_name = family, LINKS[link_name], link_name
        self.name, self.support, self.has_dispersion = family.name, family.support, family.has_dispersion
        self.ratio = "ratio of means" if link_name == "log" else None

    def __repr__(self) -> str:
        return f"{self._family!r} with the {self.link_name} link"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Linked) and self.state() == other.state()

    def __hash__(self) -> int:
        return hash((self._family, self.link_name))

    @property
    def base(self) -> Family:
        return self._family

    @property
    def has_unknown_theta(self) -> bool:
        return self._family.has_unknown_theta

    def state(self) -> Tree:
        return self._family.state() | {"link": self.link_name}

    def A(self, eta: Any) -> np.ndarray:
        return self._family.A(eta)

    def log_h(self, y: np.ndarray, dispersion: Any) -> np.ndarray:
        return self._family.log_h(y, dispersion)

    def mean(self, eta: Any) -> np.ndarray:
        return self._family.mean(eta)

    def unit_variance(self, mean: np.ndarray) -> np.ndarray:
        return self._family.unit_variance(mean)

    def supports(self, y: np.ndarray) -> np.ndarray:
        return self._family.supports(y)

    def link(self, mean: Any) -> np.ndarray:
        return self._link.forward(np.asarray(mean, float))

    def inverse_link(self, scores: Any) -> np.ndarray:
        return self._link.inverse(np.asarray(scores, float))

    def derivatives(self, y: np.ndarray, scores: np.ndarray) -> Triple:
        mean, slope = self._inner_mean(scores), self._link.slope(scores)
        # A mean outside the family's range gives NaN, on which the line search shortens its step.
        losses = self._family.derivatives(y, self._family.link(mean))[0]
        sensitivity = slope / self.unit_variance(mean)
        return losses, (mean - y) * sensitivity, slope * sensitivity

    def deviance(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self._family.deviance(y, self._family.link(self._inner_mean(scores)))

    def _harm(self, y: np.ndarray, change: np.ndarray) -> np.ndarray:
        return self._family._harm(y, change) if self.link_name in ("probit", "cloglog") else np.abs(change)

    def _inner_mean(self, scores: np.ndarray) -> np.ndarray:
        mean = self.inverse_link(scores)
        return np.clip(mean, _EDGE, 1 - _EDGE) if self.link_name in ("probit", "cloglog") else mean


def links_of(family: Family) -> tuple[str, ...]:
    if isinstance(family, Bernoulli):
        return "logit", "probit", "cloglog", "log"
    return ("identity", "log", "inverse") if isinstance(family, Gaussian) else ("log", "identity", "sqrt", "inverse")
