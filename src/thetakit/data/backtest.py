"""Forecasts from a rolling origin, beside what happened."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Backtest:
    """Arrays are (origins, horizon), in order of series and time."""

    # The observation that each forecast starts from, and those that it is for: -1 where there is none.
    origins: np.ndarray
    rows: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray
    low: np.ndarray
    high: np.ndarray
    baselines: dict[str, np.ndarray]
    # (series,): the seasonal naive forecast's mean absolute error before the scored rows, or NaN.
    naive_errors: np.ndarray
