"""Estimating the negative binomial's theta, by turns with the means."""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from thetakit.linear.families import Family, NegativeBinomial, as_family

# At the upper end, the family is Poisson's for any purpose.
_LOG_RANGE = (np.log(1e-4), np.log(1e6))


def settle_theta(
    family: Family, fit: Callable[[Family], np.ndarray], y: np.ndarray, weights: np.ndarray | None, rounds: int = 25
) -> Family:
    """`family` with the theta of greatest likelihood. `fit` gives the means that a family leads to."""
    theta = _likeliest(y, np.full(len(y), np.average(y, weights=weights)), weights)
    for _ in range(rounds):
        means = fit(as_family(family, theta=theta))
        last, theta = theta, _likeliest(y, means, weights)
        if abs(np.log(theta / last)) < 1e-6:
            break
    return as_family(family, theta=theta)


def _likeliest(y: np.ndarray, means: np.ndarray, weights: np.ndarray | None) -> float:
    means = np.maximum(means, 1e-300)

    def loss(log_theta: float) -> float:
        return -float(np.average(NegativeBinomial(np.exp(log_theta)).log_probability(y, means), weights=weights))

    return float(np.exp(optimize.minimize_scalar(loss, bounds=_LOG_RANGE, options={"xatol": 1e-7}).x))
