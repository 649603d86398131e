"""The members' weights, from their errors on validation data."""

from collections.abc import Mapping

import numpy as np
from scipy import optimize

_LEAST_WEIGHT = 0.04
_MOST_ERRORS = 100_000
# The best weights for a few horizons' worth of errors are mostly luck. With this many, they count for half.
_HORIZONS_FOR_HALF = 10
# A member whose errors are a tenth larger than another's starts with about two thirds of its weight.
_SHARPNESS = 4


def combination_weights(errors: Mapping[str, np.ndarray], power: int, horizons: float, series: int) -> dict[str, float]:
    """Weights that are not negative and add up to 1. Each of `errors` is (origins, horizon), with NaN.

    They lie between those with the least mean of |error|^power and weights that follow each member's own errors.
    The errors are worth `horizons` independent forecasts, and are of so many `series`.
    """
    table = np.column_stack([member.ravel() for member in errors.values()])
    table = table[~np.isnan(table[:, 0])]
    if len(table) > _MOST_ERRORS:
        table = np.random.default_rng(0).choice(table, _MOST_ERRORS, replace=False)
    sizes = np.mean(np.abs(table) ** power, axis=0) ** (1 / power)
    if sizes.min() == 0:
        return {list(errors)[sizes.argmin()]: 1.0}
    table, cautious = table / sizes.min(), (sizes.min() / sizes) ** _SHARPNESS
    cautious /= cautious.sum()

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        combined = table @ weights
        # Rounded near zero, so that the absolute error has a gradient everywhere.
        squares = combined**2 + 1e-3
        slopes = power * combined * squares ** (power / 2 - 1)
        return float(np.mean(squares ** (power / 2))), slopes @ table / len(table)

    best = optimize.minimize(
        loss_and_gradient,
        cautious,
        jac=True,
        method="SLSQP",
        bounds=optimize.Bounds(0, 1),
        constraints=optimize.LinearConstraint(np.ones(len(errors)), 1, 1),
    ).x
    # Many series in one short period share its luck, so however many there are, they count for no more than half.
    trust = max(horizons / (horizons + series * _HORIZONS_FOR_HALF), horizons / (horizons + _HORIZONS_FOR_HALF) / 2)
    weights = trust * best + (1 - trust) * cautious
    weights[weights < _LEAST_WEIGHT] = 0
    return {name: float(weight / weights.sum()) for name, weight in zip(errors, weights, strict=True) if weight}


def weighted_mean(forecasts: Mapping[str, np.ndarray], weights: Mapping[str, float]) -> np.ndarray:
    """Taken from the first member, so that members which agree give exactly their common value."""
    first = forecasts[next(iter(weights))]
    return first + sum(weight * (forecasts[name] - first) for name, weight in weights.items())


def steadily_positive(gains: np.ndarray) -> bool:
    """Whether gains in order stand out from their changes between stretches. The best epoch always flatters."""
    stretches = np.array([part.mean() for part in np.array_split(gains, min(len(gains), 8))])
    return len(gains) > 1 and bool(stretches.mean() > 1.5 * stretches.std(ddof=1) / np.sqrt(len(stretches)))
