"""The length of a season, the clock that it keeps, and the naive forecasts."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import fft

from thetakit.data.calendar import Calendar
from thetakit.data.series import Panel
from thetakit.data.times import DAY, HOUR, UTC_ZONES
from thetakit.forecasting.grid import Grid

_LONGEST_FOUND_SEASON = 400
_MINUTE, _CLEARLY_LESS = HOUR / 60, 0.98
_MANY_SERIES, _MOST_SERIES_ASKED = 20, 200


def seasonal_naive(grid: Grid, origins: np.ndarray, horizon: int, season: int) -> np.ndarray:
    """The latest known value at the same point of the season. A season of 1 gives the naive forecast."""
    back = season - 1 - np.arange(horizon) % season
    return grid.target[origins[:, None] - np.where(back < grid.steps_seen(origins)[:, None], back, 0)]


def with_clock(calendar: Calendar, panel: Panel) -> Calendar:
    """Shops, offices and traffic keep to the local clock, and the sun does not.

    So the calendar goes by the local clock, unless the series clearly kept to UTC when the clocks changed.
    """
    if calendar.zone in UTC_ZONES or calendar.open_times or HOUR % calendar.step or calendar.step < _MINUTE:
        return calendar
    changes = pd.Series(panel.target).groupby(panel.owner).diff()
    changes /= changes.groupby(panel.owner).transform("std")

    def unexplained(by: Calendar) -> float:
        time_of_day = by.clock(panel.times) % DAY // calendar.step
        return (changes - changes.groupby([panel.owner, time_of_day]).transform("mean")).pow(2).sum()

    local = replace(calendar, local=True)
    return calendar if unexplained(calendar) < _CLEARLY_LESS * unexplained(local) else local


def find_season(grid: Grid) -> int:
    """Of the calendar's cycles, the one that repeats most closely; without any, the data's own. 1 if there is none."""
    usual_length = np.quantile(grid.lengths, 0.75)
    seasons = [season for season in grid.calendar.seasons() if season <= usual_length // 2]
    if not seasons:
        return _repeating_lag(grid)
    errors = np.array([grid.naive_errors(season) for season in seasons])[:, grid.lengths > max(seasons)]
    errors = np.nan_to_num(errors)
    return seasons[int((errors / np.maximum(errors.max(axis=0), 1e-300)).sum(axis=1).argmin())]


def _repeating_lag(grid: Grid) -> int:
    """The highest clear peak in the mean autocorrelation of the longer series, each without its straight trend."""
    longer = np.flatnonzero(grid.lengths >= max(np.median(grid.lengths), 6))
    longer = longer[:: len(longer) // _MOST_SERIES_ASKED + 1]
    series = [grid.target[grid.starts[one] : grid.ends[one] + 1] for one in longer]
    series = [values for values in series if np.ptp(values)]
    if not series:
        return 1
    lags = min(min(map(len, series)) // 3, _LONGEST_FOUND_SEASON) + 2
    if len(series) >= _MANY_SERIES:
        # Chance peaks cancel out among many series, so a weak season shows once their trends are differenced away.
        correlation = np.mean([_autocorrelation(np.diff(values))[:lags] for values in series], axis=0)
        rise = correlation[2:-1] - np.maximum(correlation[1:-2], correlation[3:])
        peaks = 2 + np.flatnonzero((rise > 0.05) & (correlation[2:-1] > max(0.8 * correlation[2:].max(), 0.05)))
        return int(peaks[0]) if len(peaks) else 1
    correlation = np.mean([_autocorrelation(values)[:lags] for values in series], axis=0)
    rise = correlation - np.minimum.accumulate(correlation)
    peaks = np.flatnonzero((rise > 0.3) & (correlation > 0.2))
    return int(peaks[correlation[peaks].argmax()]) if len(peaks) else 1


def _autocorrelation(values: np.ndarray) -> np.ndarray:
    steps = np.arange(len(values))
    residuals = values - np.polynomial.Polynomial.fit(steps, values, 1)(steps)
    covariance = fft.irfft(np.abs(fft.rfft(residuals, 2 * len(values))) ** 2)
    return covariance / (covariance[0] or 1)
