"""Exponential smoothing and Theta, compiled.

Smoothing is additive, in the error-correction form of Hyndman and others (2008):

    error  = value - (level + phi trend + seasonal)
    level  = level + phi trend + alpha error
    trend  = phi trend + alpha beta error
    seasonal = seasonal + (1 - alpha) gamma error

A multiplicative model is the same on logarithms. The first level and seasonal states come from running backwards
through the series, and the first trend is the slope of its straight line. So once the four parameters are fixed, a
forecast is a linear function of the values.
"""

import numpy as np

from thetakit.core.jit import kernel

ALPHA, BETA, GAMMA, PHI = range(4)
_LOWEST = (0.001, 0.0, 0.0, 0.85)
_HIGHEST = (0.999, 0.2, 0.8, 1.0)
_FINEST_STEP = 0.01


@kernel()
def seasonal_pattern(values: np.ndarray, season: int) -> np.ndarray:
    """Classical decomposition: the mean distance from a centred moving average. It takes two whole seasons."""
    pattern = np.zeros(season)
    if season == 1 or len(values) < 2 * season:
        return pattern
    counts, half, total = np.zeros(season), season // 2, 0.0
    for step in range(2 * half):
        total += values[step]
    for step in range(half, len(values) - half):
        total += values[step + half]
        ends = 0.0 if season % 2 else (values[step - half] + values[step + half]) / 2
        pattern[step % season] += values[step] - (total - ends) / season
        counts[step % season] += 1
        total -= values[step - half]
    mean = 0.0
    for place in range(season):
        pattern[place] /= counts[place]
        mean += pattern[place] / season
    for place in range(season):
        pattern[place] -= mean
    return pattern


@kernel()
def _line(values: np.ndarray, pattern: np.ndarray) -> tuple[float, float]:
    """The mean and the least-squares slope of the values without their seasonal pattern."""
    count, total, moment, place = len(values), 0.0, 0.0, 0
    for step in range(count):
        value = values[step] - values[0] - pattern[place]
        total += value
        moment += (step - (count - 1) / 2) * value
        place = place + 1 if place + 1 < len(pattern) else 0
    return values[0] + total / count, moment * 12 / (count * (count * count - 1.0)) if count > 2 else 0.0


@kernel(fastmath=True)
def _smooth(
    values: np.ndarray, parameters: np.ndarray, mean: float, slope: float, pattern: np.ndarray, seasonal: np.ndarray
) -> tuple[float, float, float]:
    """The sum of squared one-step errors, and the last level and trend. `seasonal` is left with its last states."""
    alpha, phi, season = parameters[ALPHA], parameters[PHI], len(pattern)
    to_trend, to_seasonal = alpha * parameters[BETA], (1 - alpha) * parameters[GAMMA]
    for place in range(season):
        seasonal[place] = pattern[place]
    slope = slope if phi > 0 else 0.0
    level, trend, place = mean + slope * (len(values) + 1) / 2, -slope, (len(values) - 1) % season
    for step in range(len(values) - 1, -1, -1):
        trend *= phi
        error = values[step] - seasonal[place] - level - trend
        level += trend + alpha * error
        trend += to_trend * error
        seasonal[place] += to_seasonal * error
        place = place - 1 if place else season - 1
    level, trend, place, squares = level + trend, slope, 0, 0.0
    for step in range(len(values)):
        trend *= phi
        error = values[step] - seasonal[place] - level - trend
        level += trend + alpha * error
        trend += to_trend * error
        seasonal[place] += to_seasonal * error
        place = place + 1 if place + 1 < season else 0
        squares += error * error
    return squares, level, trend


@kernel()
def fit_smoothing(
    values: np.ndarray, starts: np.ndarray, stops: np.ndarray, season: int, trended: bool
) -> tuple[np.ndarray, np.ndarray]:
    """For each stretch of `values`, the parameters with the least sum of squared errors, and that sum.

    A compass search: each parameter takes a step either way, and the steps halve when none helps.
    """
    found, sums, seasonal = np.zeros((len(starts), 4)), np.zeros(len(starts)), np.zeros(season)
    for row in range(len(starts)):
        series, parameters = values[starts[row] : stops[row]], found[row]
        pattern = seasonal_pattern(series, season)
        mean, slope = _line(series, pattern)
        parameters[ALPHA] = 0.3
        if trended:
            parameters[BETA], parameters[PHI] = 0.05, 0.97
        if season > 1:
            parameters[GAMMA] = 0.1
        least, size = _smooth(series, parameters, mean, slope, pattern, seasonal)[0], 0.25
        while size > _FINEST_STEP:
            improved = False
            for which in range(4):
                if (which == GAMMA and season == 1) or ((which == BETA or which == PHI) and not trended):  # noqa: SIM109
                    continue
                before, step = parameters[which], size * (_HIGHEST[which] - _LOWEST[which])
                for tried in (min(before + step, _HIGHEST[which]), max(before - step, _LOWEST[which])):
                    if tried == before:
                        continue
                    parameters[which] = tried
                    squares = _smooth(series, parameters, mean, slope, pattern, seasonal)[0]
                    if squares < least * (1 - 1e-6):
                        least, improved = squares, True
                        break
                    parameters[which] = before
            if not improved:
                size /= 2
        sums[row] = least
    return found, sums


@kernel()
def smoothing_forecasts(
    values: np.ndarray, starts: np.ndarray, stops: np.ndarray, parameters: np.ndarray, season: int, horizon: int
) -> np.ndarray:
    """(stretches, horizon): what follows each stretch of `values`, under its own row of `parameters`."""
    forecasts, seasonal = np.empty((len(starts), horizon)), np.zeros(season)
    for row in range(len(starts)):
        series = values[starts[row] : stops[row]]
        pattern = seasonal_pattern(series, season)
        mean, slope = _line(series, pattern)
        _, level, trend = _smooth(series, parameters[row], mean, slope, pattern, seasonal)
        for ahead in range(horizon):
            trend *= parameters[row, PHI]
            level += trend
            forecasts[row, ahead] = level + seasonal[(len(series) + ahead) % season]
    return forecasts


@kernel()
def without_seasons(series: np.ndarray, season: int, multiplicative: bool) -> tuple[np.ndarray, np.ndarray]:
    """The series with its seasonal pattern taken out, and the pattern: factors if `multiplicative`."""
    adjusted = series.copy()
    if multiplicative:
        for step in range(len(series)):
            adjusted[step] = np.log(series[step])
    pattern = seasonal_pattern(adjusted, season)
    if multiplicative:
        for place in range(season):
            pattern[place] = np.exp(pattern[place])
    for step in range(len(series)):
        part = pattern[step % season]
        adjusted[step] = series[step] / part if multiplicative else series[step] - part
    return adjusted, pattern


@kernel()
def theta_forecasts(
    values: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    alphas: np.ndarray,
    seasons: np.ndarray,
    multiplicative: np.ndarray,
    horizon: int,
) -> np.ndarray:
    """Simple smoothing plus half the slope of the straight line, which is Theta (Hyndman and Billah, 2003)."""
    forecasts, parameters, flat = np.empty((len(starts), horizon)), np.zeros(4), np.zeros(1)
    for row in range(len(starts)):
        series, pattern = without_seasons(values[starts[row] : stops[row]], seasons[row], multiplicative[row])
        alpha = parameters[ALPHA] = alphas[row]
        mean, slope = _line(series, flat)
        level = _smooth(series, parameters, mean, slope, flat, np.zeros(1))[1]
        lag = (1 - (1 - alpha) ** len(series)) / alpha
        for ahead in range(horizon):
            value, part = level + slope / 2 * (ahead + lag), pattern[(len(series) + ahead) % seasons[row]]
            forecasts[row, ahead] = value * part if multiplicative[row] else value + part
    return forecasts
