"""Exponential smoothing and Theta: the members that are fitted to each series on its own."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from thetakit.core.threads import parallel_map
from thetakit.forecasting import _kernels
from thetakit.forecasting.grid import Grid
from thetakit.forecasting.per_series import PerSeries

LONGEST_SEASON = 200
# A forecast on logarithms stays below this many times the largest value that it read.
MOST_GROWTH = 20.0
_MOST_FITTED_STEPS = 1000
# Akaike's weights divide the criterion by 2. They trust one-step errors too much for forecasts further ahead.
_TEMPERATURE = 12.0
_LEAST_SHARE = 0.03


class Form(NamedTuple):
    logarithmic: bool
    seasonal: bool
    trended: bool


FORMS = [Form(*choices) for choices in product((False, True), repeat=3)]


@dataclass(frozen=True, eq=False)
class Smoothing(PerSeries):
    """The eight forms, with and without logarithms, seasons and a damped trend, averaged by how well each fits."""

    # (series, forms, 4): alpha, beta, gamma and phi.
    parameters: np.ndarray
    # (series, forms): the corrected AIC, infinite where the form does not apply, and the one-step errors' deviation.
    criteria: np.ndarray
    deviations: np.ndarray
    # Theta's smoothing parameter, and whether it takes out the seasons.
    theta_alpha: np.ndarray
    theta_seasonal: np.ndarray

    @classmethod
    def fit(cls, grid: Grid, season: int) -> "Smoothing":
        starts, stops = grid.stretches(grid.ends, _MOST_FITTED_STEPS)
        lowest, highest = (grid.extreme(pick, grid.ends, _MOST_FITTED_STEPS) for pick in (np.minimum, np.maximum))
        counts, positive, logarithms = stops - starts, (lowest > 0) & (lowest < highest), _logarithms(grid)
        log_sums = np.add.reduceat(np.append(logarithms, 0), np.column_stack([starts, stops]).ravel())[::2]
        shape = len(counts), len(FORMS)
        parameters, criteria, deviations = np.zeros((*shape, 4)), np.full(shape, np.inf), np.zeros(shape)

        def fit_form(number: int) -> None:
            form = FORMS[number]
            period = season if form.seasonal else 1
            unknowns = 3 + 3 * form.trended + period * form.seasonal
            rows = np.flatnonzero(_applies(form, positive, counts, season) & ((counts > unknowns + 1) | (number == 0)))
            values, count = logarithms if form.logarithmic else grid.target, counts[rows]
            found, squares = _kernels.fit_smoothing(values, starts[rows], stops[rows], period, form.trended)
            parameters[rows, number] = found
            deviations[rows, number] = np.sqrt(squares / np.maximum(count - unknowns + 1, 1))
            penalty = 2 * unknowns * (1 + (unknowns + 1) / np.maximum(count - unknowns - 1, 1))
            # The second term is the Jacobian, which makes fits to logarithms comparable with the others.
            fit = count * np.log(np.maximum(squares / count, 1e-300)) + 2 * log_sums[rows] * form.logarithmic
            criteria[rows, number] = fit + penalty

        parallel_map(fit_form, range(len(FORMS)))
        seasonal = np.array([form.seasonal for form in FORMS])
        # The criterion charges fully for each seasonal state, though Theta's averages over all years cost less.
        theta_seasonal = criteria[:, seasonal].min(axis=1) < criteria[:, ~seasonal].min(axis=1) + season
        best = criteria[:, [not form.trended for form in FORMS]].argmin(axis=1)
        alphas = parameters[:, [not form.trended for form in FORMS], _kernels.ALPHA][np.arange(len(best)), best]
        return cls(parameters, criteria, deviations, np.maximum(alphas, 0.1), theta_seasonal)

    def shares(self, series: np.ndarray, positive: np.ndarray, counts: np.ndarray, season: int) -> np.ndarray:
        """(series, forms): each form's part in a forecast from `counts` values, all `positive` or not."""
        usable = np.column_stack([_applies(form, positive, counts, season) for form in FORMS])
        criteria = np.where(usable, self.criteria[series], np.inf)
        shares = np.exp((criteria.min(axis=1, keepdims=True) - criteria) / _TEMPERATURE)
        shares[shares < _LEAST_SHARE] = 0
        return shares / shares.sum(axis=1, keepdims=True)

    def forecast(
        self, grid: Grid, origins: np.ndarray, history: int, season: int, horizon: int, *, mean: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The forecasts from the last `history` steps up to each origin, and the deviations of their errors."""
        series, (starts, stops) = grid.owner[origins], grid.stretches(origins, history)
        shares = self.shares(series, grid.extreme(np.minimum, origins, history) > 0, stops - starts, season)
        ceiling = MOST_GROWTH * grid.extreme(np.maximum, origins, history)
        forecasts, spreads = np.zeros((2, len(origins), horizon))
        logarithms = _logarithms(grid)
        for number, form in enumerate(FORMS):
            rows = np.flatnonzero(shares[:, number])
            values, period = logarithms if form.logarithmic else grid.target, season if form.seasonal else 1
            parameters = self.parameters[series[rows], number]
            ahead = _kernels.smoothing_forecasts(values, starts[rows], stops[rows], parameters, period, horizon)
            spread = self.deviations[series[rows], number, None] * error_growth(parameters, period, horizon)
            if form.logarithmic:
                ahead += lognormal_shift(spread) * mean
                ahead = np.exp(np.minimum(ahead, np.log(ceiling[rows, None])))
                spread *= ahead
            forecasts[rows] += shares[rows, number, None] * ahead
            spreads[rows] += shares[rows, number, None] * spread
        return forecasts, spreads

    def theta(self, grid: Grid, origins: np.ndarray, history: int, season: int, horizon: int) -> np.ndarray:
        series, (starts, stops) = grid.owner[origins], grid.stretches(origins, history)
        seasons = np.where(self.theta_seasonal[series], season, 1)
        multiplicative = (grid.extreme(np.minimum, origins, history) > 0) & (seasons > 1)
        alphas = self.theta_alpha[series]
        return _kernels.theta_forecasts(grid.target, starts, stops, alphas, seasons, multiplicative, horizon)


def lognormal_shift(deviations: np.ndarray) -> np.ndarray:
    """The logarithm of the mean over the median. It is limited, because very wide errors are not lognormal."""
    return np.minimum(deviations, 1) ** 2 / 2


def error_growth(parameters: np.ndarray, season: int, horizon: int) -> np.ndarray:
    """(rows, horizon): the deviation of the error at each step ahead, where that of the first is 1."""
    alpha, beta, gamma, phi = parameters.T[:, :, None]
    lags = np.arange(1, horizon)
    carried = alpha * (1 + beta * np.cumsum(phi**lags, axis=1)) + (1 - alpha) * gamma * (lags % season == 0)
    return np.sqrt(np.cumsum(np.column_stack([np.ones(len(parameters)), carried**2]), axis=1))


def smoothing_matrix(parameters: np.ndarray, steps: int, season: int, horizon: int) -> np.ndarray:
    """(steps, horizon): one form's forecast as a linear function of its last `steps` values."""
    starts = np.arange(steps) * steps
    repeated = np.tile(parameters, (steps, 1))
    return _kernels.smoothing_forecasts(np.eye(steps).ravel(), starts, starts + steps, repeated, season, horizon)


def theta_matrices(alphas: np.ndarray, steps: int, season: int, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """Likewise the seasonal pattern (steps, season), and Theta's forecasts without seasons (alphas, steps, horizon)."""
    units, starts = np.eye(steps), np.arange(steps) * steps
    stretches, plain = (units.ravel(), starts, starts + steps), (np.ones(steps, np.int64), np.zeros(steps, bool))
    forecasts = [_kernels.theta_forecasts(*stretches, np.full(steps, alpha), *plain, horizon) for alpha in alphas]
    return np.array([_kernels.seasonal_pattern(unit, season) for unit in units]), np.array(forecasts)


def _applies(form: Form, positive: np.ndarray, counts: np.ndarray, season: int) -> np.ndarray:
    has_seasons = (counts >= 2 * season) & (1 < season <= LONGEST_SEASON)
    return (positive | (not form.logarithmic)) & (has_seasons | (not form.seasonal))


def _logarithms(grid: Grid) -> np.ndarray:
    return np.log(np.where(grid.target > 0, grid.target, 1))
