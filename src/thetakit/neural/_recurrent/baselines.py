"""The simple forecasts that a network has to beat."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from thetakit.data.calendar import Calendar
from thetakit.data.series import Grid

_LONGEST_FOUND_SEASON = 400
# Ridge penalties, as multiples of the inputs' variance.
_PENALTIES = (1e-7, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)
_IMPUTATION_ROUNDS = 8


def seasonal_naive(grid: Grid, origins: np.ndarray, horizon: int, season: int) -> np.ndarray:
    """The latest known value at the same point of the season. A season of 1 gives the naive forecast."""
    sources = origins[:, None] + 1 + np.arange(horizon) % season - season
    return grid.filled[np.where(sources < 0, origins[:, None], sources), 0]


def find_season(grid: Grid, calendar: Calendar) -> int:
    """Of the calendar's cycles, the one that repeats most closely; without any, the data's own. 1 if there is none."""
    values = grid.filled[:, 0]
    seasons = [season for season in calendar.seasons() if season <= len(grid) // 2] or _repeating_lags(values)
    return min(seasons, key=lambda lag: np.abs(grid.truth[lag:] - values[:-lag])[_known(grid, lag)].mean(), default=1)


def _known(grid: Grid, lag: int) -> np.ndarray:
    return ~np.isnan(grid.truth[lag:])


def _repeating_lags(values: np.ndarray) -> list[int]:
    """The first clear peak in the autocorrelation of the series without its straight trend."""
    steps = np.arange(len(values))
    residuals = values - np.polynomial.Polynomial.fit(steps, values, 1)(steps)
    covariance = fft.irfft(np.abs(fft.rfft(residuals, 2 * len(values))) ** 2)
    covariance = covariance[: min(len(values) // 3, _LONGEST_FOUND_SEASON) + 2]
    rise = covariance - np.minimum.accumulate(covariance)
    lags = np.flatnonzero((rise > 0.3 * covariance[0]) & (covariance > 0.2 * covariance[0]))
    return [int(lags[covariance[lags].argmax()])] if len(lags) and np.ptp(values) else []


@dataclass(frozen=True, eq=False)
class Autoregression:
    """Each step ahead as its own linear function of the window."""

    # (window, horizon) and (horizon,).
    weights: np.ndarray
    intercept: np.ndarray
    # Whether the series is drawn back to a fixed level. If not, raising the window raises the forecast as much.
    reverts: bool

    def predict(self, past: np.ndarray) -> np.ndarray:
        return past @ self.weights + self.intercept


def fit_autoregression(past: np.ndarray, future: np.ndarray, checks: tuple[np.ndarray, np.ndarray]) -> Autoregression:
    """The ridge fit with the least absolute error on `checks`, which are later windows and their futures."""
    candidates = [model for reverts in (False, True) for model in ridge_path(past, future, reverts, _PENALTIES)]
    return min(candidates, key=lambda model: np.nanmean(np.abs(model.predict(checks[0]) - checks[1])))


def ridge_path(
    past: np.ndarray, future: np.ndarray, reverts: bool, penalties: tuple[float, ...]
) -> list[Autoregression]:
    """Regress the change from the last value on the window, so that a strong penalty leaves the naive forecast."""
    window = past.shape[1]
    inputs, changes = past if reverts else past - past[:, -1:], future - past[:, -1:]
    centre = inputs.mean(axis=0)
    inputs = inputs - centre
    variances, axes = np.linalg.eigh(inputs.T @ inputs / len(inputs))
    scores, missing = inputs @ axes, np.isnan(changes)
    changes[missing] = 0
    models = []
    for penalty in penalties:
        # A missing value takes its own forecast, round by round, until it no longer pulls on the fit.
        for _ in range(_IMPUTATION_ROUNDS if missing.any() else 1):
            drift = changes.mean(axis=0)
            along_axes = scores.T @ changes / len(inputs) / (variances + penalty * (variances.mean() or 1))[:, None]
            gapped = np.flatnonzero(missing.any(axis=1))
            changes[missing] = (scores[gapped] @ along_axes + drift)[missing[gapped]]
        weights = axes @ along_axes
        intercept = drift - centre @ weights
        weights[window - 1] += 1 if reverts else 1 - weights.sum(axis=0)
        models.append(Autoregression(weights, intercept, reverts))
    return models
