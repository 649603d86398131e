"""The effect of inputs that are known ahead: an additive regression with autoregressive errors.

Every member forecasts the target less this effect, which is then added back at the inputs' future values. The fit is
Cochrane and Orcutt's: both sides are filtered by the errors' autoregression, so a trend or a season that an input
merely shares with the target is not taken for its effect. Each input has a slope, and may have a curve around it.
"""

from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd

from thetakit.core.state import Tree
from thetakit.forecasting.grid import Grid
from thetakit.forecasting.per_series import PerSeries, means_and_deviations
from thetakit.linear import splines

_ROUNDS = 4
# The prior deviations of standardised coefficients: of those that all series share, and of a series' own around them.
_SHARED_SIZE, _OWN_SIZE = 1.0, 0.3
_KNOTS, _WAVES = 13, 7
# The prior deviations that a curve's coefficients may have. At 0 the input has a straight line.
_CURVE_SIZES = (0.0, 0.3, 1.0, 3.0)
# A curve must raise the logarithm of the marginal likelihood by this much.
_EVIDENCE_FOR_A_CURVE = 3.0
_OUTLIER_SIZE, _FEWEST_SEASONS = 2.5, 8


@dataclass(frozen=True, eq=False)
class Effects(PerSeries):
    """Piecewise linear functions of the inputs, in the data's own units."""

    # (series, inputs)
    coefficients: np.ndarray
    centres: np.ndarray
    # (series, inputs, knots): where the slope changes, and by how much.
    knots: np.ndarray
    bends: np.ndarray

    @classmethod
    def none(cls, series: int) -> "Effects":
        return cls(*np.zeros((2, series, 0)), *np.zeros((2, series, 0, 0)))

    def on(self, grid: Grid) -> np.ndarray:
        """At each step. The inputs are the grid's last columns."""
        inputs = grid.filled[:, -self.centres.shape[1] :]
        effect = np.zeros(len(grid))
        for column, values in enumerate(inputs.T):
            effect += self.of_input(column, values, grid.owner)
        return effect

    def of_input(self, column: int, values: np.ndarray, series: np.ndarray) -> np.ndarray:
        """At each of `values`, in its own of `series`. An input that has had no value yet is at its centre."""
        centred = np.nan_to_num(values - self.centres[series, column])
        effect = centred * self.coefficients[series, column]
        for knot in np.flatnonzero(self.bends[:, column].any(axis=0)):
            effect += self.bends[series, column, knot] * np.maximum(centred - self.knots[series, column, knot], 0)
        return effect


@dataclass(frozen=True, eq=False)
class KnownInputs:
    """What all series share. The regression's features are the standardised inputs, and then their curves' waves."""

    lags: np.ndarray
    autoregression: np.ndarray
    coefficients: np.ndarray
    # Which inputs are only ever 0 or 1. Their scale is the same in every series, also where they never change.
    binary: np.ndarray
    # (inputs, knots), and (waves, inputs, knots): each wave as the changes of its slope at its input's knots.
    knots: np.ndarray
    waves: np.ndarray
    # Each place in a season of this length has a mean of its own, so that no input is credited with the season.
    season: int
    # An error of this many mean absolute errors has half the weight. None where large values are no outliers.
    outlier_size: float | None

    @classmethod
    def fit(cls, grid: Grid, count: int, seasons: list[int], *, robust: bool) -> "KnownInputs":
        """The inputs are the last `count` columns of the grid. The first of `seasons` is the main one."""
        inputs, length = grid.filled[:, -count:], np.median(grid.lengths)
        binary = ((inputs == 0) | (inputs == 1) | np.isnan(inputs)).all(axis=0)
        lags = np.unique([1, 2, *seasons, *(season + 1 for season in seasons)])
        lags = lags[lags <= max(length / 5, 1)]
        values = _standardised(grid, binary)[0]
        knots, waves = _splines(values[grid.observed, 1:])
        season = seasons[0] if length >= _FEWEST_SEASONS * seasons[0] else 1
        untrained = np.zeros(len(lags)), np.zeros(count + len(waves))
        flexible = cls(lags, *untrained, binary, knots, waves, season, _OUTLIER_SIZE if robust else None)
        flexible, products = flexible._fitted(grid, values)
        sizes = _curve_sizes(products, waves)
        waves = (waves * sizes[:, None, None])[sizes > 0]
        return replace(flexible, waves=waves)._fitted(grid, values)[0] if len(sizes) else flexible

    def effects(self, grid: Grid) -> Effects:
        """Each series' own coefficients. They stay near the shared ones as far as its data leaves them open."""
        values, centres, scales = _standardised(grid, self.binary)
        values = self._features(grid, values)
        own = np.tile(self.coefficients, (grid.panel.count, 1))
        for _ in range(2):
            own = self._own(self._products(grid, values, own))
        slopes, heights = np.split(own, [len(self.binary)], axis=1)
        units = scales[:, :1] / scales[:, 1:]
        knots = self.knots * np.nan_to_num(scales[:, 1:, None], posinf=0)
        return Effects(slopes * units, centres[:, 1:], knots, np.tensordot(heights, self.waves, 1) * units[..., None])

    def as_tree(self) -> Tree:
        return asdict(self)

    def _fitted(self, grid: Grid, values: np.ndarray) -> tuple["KnownInputs", np.ndarray]:
        """The autoregression and the coefficients in turn. Also the cross-products that gave the last of those."""
        values, rows = self._features(grid, values), self._usable_steps(grid)
        # The first autoregression is the target's own.
        own = np.zeros((grid.panel.count, values.shape[1] - 1))
        for _ in range(_ROUNDS):
            errors = values[:, 0] - (values[:, 1:] * own[grid.owner]).sum(axis=1)
            fitted = replace(self, autoregression=np.linalg.lstsq(errors[rows[:, None] - self.lags], errors[rows])[0])
            products = fitted._products(grid, values, own)
            total = products.sum(axis=0)
            shared = np.linalg.solve(total[1:, 1:] + np.eye(own.shape[1]) / _SHARED_SIZE**2, total[1:, 0])
            fitted = replace(fitted, coefficients=shared)
            own = fitted._own(products)
        return fitted, total

    def _features(self, grid: Grid, values: np.ndarray) -> np.ndarray:
        """The standardised target and inputs, followed by the waves, each less its seasonal means."""
        heights = np.zeros((len(values), len(self.waves)))
        for column in np.flatnonzero(self.waves.any(axis=(0, 2))):
            heights += np.maximum(values[:, 1 + column, None] - self.knots[column], 0) @ self.waves[:, column].T
        values = np.hstack([values, heights])
        if self.season == 1:
            return values
        places = grid.owner * self.season + np.arange(len(grid)) % self.season
        return values - pd.DataFrame(values).groupby(places).transform("mean").to_numpy()

    def _usable_steps(self, grid: Grid) -> np.ndarray:
        return grid.observed[grid.steps_seen(grid.observed) > self.lags.max()]

    def _products(self, grid: Grid, values: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """(series, columns, columns): the filtered columns' cross-products, over the variance that the fit leaves."""
        rows = self._usable_steps(grid)
        filtered = values[rows]
        for lag, weight in zip(self.lags, self.autoregression, strict=True):
            filtered -= weight * values[rows - lag]
        products = np.zeros((grid.panel.count, values.shape[1], values.shape[1]))
        for series, part in enumerate(np.split(filtered, np.searchsorted(rows, grid.starts[1:]))):
            if len(part) > 2:
                errors = part[:, 0] - part[:, 1:] @ coefficients[series]
                weights = self._weights(errors - errors.mean())
                shares = weights / weights.sum()
                centred, variance = part - shares @ part, shares @ (errors - shares @ errors) ** 2
                # The 1 keeps a series with a few values, or a constant one, from counting as exact.
                products[series] = (centred.T * weights) @ centred / (variance + 1 / len(part) ** 1.5)
        return products

    def _weights(self, errors: np.ndarray) -> np.ndarray:
        """Cauchy's, so that a few spikes, as prices have, do not bend the curves."""
        if self.outlier_size is None or not errors.any():
            return np.ones(len(errors))
        return 1 / (1 + (errors / (self.outlier_size * np.abs(errors).mean())) ** 2)

    def _own(self, products: np.ndarray) -> np.ndarray:
        precision = np.eye(len(self.coefficients)) / _OWN_SIZE**2
        right = products[:, 1:, 0] + precision @ self.coefficients
        return np.linalg.solve(products[:, 1:, 1:] + precision, right[..., None])[..., 0]


def _splines(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The additive model's smooth waves, straight between the quantiles of each input and beyond its range."""
    knots = np.zeros((inputs.shape[1], _KNOTS - 2))
    waves: list[np.ndarray] = []
    for column, values in enumerate(inputs.T):
        corners, counts = np.unique(
            np.quantile(values, np.linspace(0, 1, _KNOTS), method="nearest"), return_counts=True
        )
        if (inner := len(corners) - 2) < 2:
            continue
        heights = splines.cosines(splines.positions(corners, counts), min(_WAVES, inner), 2)
        slopes = np.diff(heights, axis=0) / np.diff(corners)[:, None]
        own = np.zeros((heights.shape[1], *knots.shape))
        own[:, column, :inner] = np.diff(slopes, axis=0).T
        knots[column, :inner] = corners[1:-1]
        waves.extend(own)
    return knots, np.reshape(waves, (len(waves), *knots.shape))


def _curve_sizes(products: np.ndarray, waves: np.ndarray) -> np.ndarray:
    """For each wave, the prior size of its input's curve, chosen input by input for the highest marginal likelihood."""
    count, input_of_wave = waves.shape[1], waves.any(axis=2).argmax(axis=1)

    def evidence(sizes: np.ndarray) -> float:
        scales = _SHARED_SIZE * np.concatenate([np.ones(count), sizes[input_of_wave]])
        precision = products[1:, 1:] * np.outer(scales, scales) + np.eye(len(scales))
        moments = products[1:, 0] * scales
        explained = moments @ np.linalg.solve(precision, moments)
        return (explained - np.linalg.slogdet(precision)[1]) / 2 - _EVIDENCE_FOR_A_CURVE * np.count_nonzero(sizes)

    sizes = np.ones(count)
    for column in np.unique(input_of_wave):
        sizes = max((np.where(np.arange(count) == column, size, sizes) for size in _CURVE_SIZES), key=evidence)
    return sizes[input_of_wave]


def _standardised(grid: Grid, binary: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The target and the inputs, with each series' means and scales."""
    values = np.column_stack([grid.target, grid.filled[:, -len(binary) :]])
    centres, scales = means_and_deviations(values, grid.owner)
    # An input that has never changed in a series has no scale there, and so no effect.
    scales[:, 1:] = np.where(binary, 1.0, np.where(scales[:, 1:] > 0, scales[:, 1:], np.inf))
    return np.nan_to_num((values - centres[grid.owner]) / np.where(scales > 0, scales, 1)[grid.owner]), centres, scales
