"""The effect of inputs that are known ahead: a regression with autoregressive errors.

Every member forecasts the target less this effect, which is then added back at the inputs' future values. The fit is
Cochrane and Orcutt's: both sides are filtered by the errors' autoregression, so a trend or a season that an input
merely shares with the target is not taken for its effect.
"""

from dataclasses import dataclass

import numpy as np

from thetakit.core.state import Tree
from thetakit.forecasting.grid import Grid
from thetakit.forecasting.per_series import PerSeries, means_and_deviations

_ROUNDS = 4
# The prior deviations of standardised coefficients: of those that all series share, and of a series' own around them.
_SHARED_SIZE, _OWN_SIZE = 1.0, 0.3


@dataclass(frozen=True, eq=False)
class Effects(PerSeries):
    # (series, inputs), in the data's own units.
    coefficients: np.ndarray
    centres: np.ndarray

    def on(self, grid: Grid) -> np.ndarray:
        """At each step. The inputs are the grid's last columns, and one that has had no value yet has no effect."""
        inputs = grid.filled[:, grid.filled.shape[1] - self.centres.shape[1] :]
        return np.nansum((inputs - self.centres[grid.owner]) * self.coefficients[grid.owner], axis=1)


@dataclass(frozen=True, eq=False)
class KnownInputs:
    """What all series share."""

    lags: np.ndarray
    autoregression: np.ndarray
    coefficients: np.ndarray
    # Which inputs are only ever 0 or 1. Their scale is the same in every series, also where they never change.
    binary: np.ndarray

    @classmethod
    def fit(cls, grid: Grid, count: int, seasons: list[int]) -> "KnownInputs":
        """The inputs are the last `count` columns of the grid."""
        inputs = grid.filled[:, -count:]
        binary = ((inputs == 0) | (inputs == 1) | np.isnan(inputs)).all(axis=0)
        lags = np.unique([1, 2, *seasons, *(season + 1 for season in seasons)])
        lags = lags[lags <= max(np.median(grid.lengths) / 5, 1)]
        values, rows = _standardised(grid, binary)[0], _usable_steps(grid, lags)
        fitted = cls(lags, np.zeros(len(lags)), np.zeros(count), binary)
        # The first autoregression is the target's own.
        own = np.zeros((grid.panel.count, count))
        for _ in range(_ROUNDS):
            errors = values[:, 0] - (values[:, 1:] * own[grid.owner]).sum(axis=1)
            autoregression = np.linalg.lstsq(errors[rows[:, None] - lags], errors[rows])[0]
            products = _products(grid, values, lags, autoregression, own)
            total = products.sum(axis=0)
            shared = np.linalg.solve(total[1:, 1:] + np.eye(count) / _SHARED_SIZE**2, total[1:, 0])
            fitted = cls(lags, autoregression, shared, binary)
            own = fitted._own(products)
        return fitted

    def effects(self, grid: Grid) -> Effects:
        """Each series' own coefficients. They stay near the shared ones as far as its data leaves them open."""
        values, centres, scales = _standardised(grid, self.binary)
        own = np.tile(self.coefficients, (grid.panel.count, 1))
        for _ in range(2):
            own = self._own(_products(grid, values, self.lags, self.autoregression, own))
        return Effects(own * scales[:, :1] / scales[:, 1:], centres[:, 1:])

    def as_tree(self) -> Tree:
        errors = {"lags": self.lags, "autoregression": self.autoregression}
        return errors | {"coefficients": self.coefficients, "binary": self.binary}

    def _own(self, products: np.ndarray) -> np.ndarray:
        precision = np.eye(len(self.coefficients)) / _OWN_SIZE**2
        right = products[:, 1:, 0] + precision @ self.coefficients
        return np.linalg.solve(products[:, 1:, 1:] + precision, right[..., None])[..., 0]


def _standardised(grid: Grid, binary: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The target and the inputs, with each series' means and scales."""
    values = np.column_stack([grid.target, grid.filled[:, -len(binary) :]])
    centres, scales = means_and_deviations(values, grid.owner)
    # An input that has never changed in a series has no scale there, and so no effect.
    scales[:, 1:] = np.where(binary, 1.0, np.where(scales[:, 1:] > 0, scales[:, 1:], np.inf))
    return np.nan_to_num((values - centres[grid.owner]) / np.where(scales > 0, scales, 1)[grid.owner]), centres, scales


def _usable_steps(grid: Grid, lags: np.ndarray) -> np.ndarray:
    return grid.observed[grid.steps_seen(grid.observed) > lags.max()]


def _products(
    grid: Grid, values: np.ndarray, lags: np.ndarray, autoregression: np.ndarray, coefficients: np.ndarray
) -> np.ndarray:
    """(series, columns, columns): the filtered columns' cross-products, over the variance that `coefficients` leave."""
    rows = _usable_steps(grid, lags)
    filtered = values[rows]
    for lag, weight in zip(lags, autoregression, strict=True):
        filtered -= weight * values[rows - lag]
    products = np.zeros((grid.panel.count, values.shape[1], values.shape[1]))
    for series, part in enumerate(np.split(filtered, np.searchsorted(rows, grid.starts[1:]))):
        if len(part) > 2:
            centred = part - part.mean(axis=0)
            variance = np.mean((centred[:, 0] - centred[:, 1:] @ coefficients[series]) ** 2)
            # The 1 keeps a series with a few values, or a constant one, from counting as exact.
            products[series] = centred.T @ centred / (variance + 1 / len(part) ** 1.5)
    return products
