"""What counts as a series, and the series laid out on regular steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from thetakit.core.errors import InputError, listing
from thetakit.core.state import Tree
from thetakit.data.calendar import Calendar, microseconds, plain_times, time_text


def as_series(X: Any, y: Any = None) -> pd.DataFrame:
    """Floats in order of time: the target, then the covariates. Rows without a target are left out.

    Without `y` the target is the first column of `X`. The times are an index of dates or periods, else a column of
    dates, else a named index of numbers. Failing those, each row is one step, and the index has no name.
    """
    frame = _joined(X, y)
    dates = [name for name, column in frame.items() if is_datetime64_any_dtype(column)]
    if not isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex) and dates:
        frame = frame.set_index(dates[0])
    if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex):
        frame = frame.set_axis(plain_times(frame.index).rename("time"))
    elif not is_numeric_dtype(frame.index):
        raise InputError("The index of the series is neither dates nor numbers. Convert it with pandas.to_datetime.")
    elif frame.index.name is None:
        frame = frame.reset_index(drop=True)
    if frame.index.hasnans:
        raise InputError(f"Row {frame.index.isna().argmax()} of the series has no time. Give it one or remove it.")
    if frame.index.has_duplicates:
        time = frame.index[frame.index.duplicated()][0]
        first, second = np.flatnonzero(frame.index == time)[:2]
        raise InputError(f"Rows {first} and {second} both have the time {time_text(time)}. Keep one row for each time.")
    frame = frame.infer_objects()
    if others := [name for name, column in frame.items() if not is_numeric_dtype(column)]:
        raise InputError(f"The column(s) {listing(others)} are not numbers. Convert or remove them.")
    frame = frame.astype(float).sort_index()
    if (infinite := np.isinf(frame.to_numpy()).any(axis=1)).any():
        raise InputError(f"The series is infinite at {time_text(frame.index[infinite][0])}. Correct that row.")
    if frame.empty or frame.iloc[:, 0].isna().all():
        raise InputError("The series has no values.")
    return frame[frame.iloc[:, 0].notna().to_numpy()]


def _joined(X: Any, y: Any) -> pd.DataFrame:
    if X is None and y is None:
        raise InputError("There is no series. Give it as X, or as y with its covariates as X.")
    if X is None or y is None:
        return _as_frame(y if X is None else X)
    frame, target = _as_frame(X).copy(deep=False), _as_frame(y)
    if target.shape != (len(frame), 1):
        raise InputError(
            f"y must have one value for each of the {len(frame):,} rows of X, not the shape {target.shape}."
        )
    if isinstance(y, pd.Series | pd.DataFrame):
        if not isinstance(X, pd.Series | pd.DataFrame):
            frame.index = target.index
        elif not frame.index.equals(target.index):
            raise InputError("X and y have different indexes. Give them the same rows in the same order.")
    frame.insert(0, "target", target.iloc[:, 0].to_numpy(), allow_duplicates=True)
    return frame


def _as_frame(values: Any) -> pd.DataFrame:
    if np.ndim(values) not in (1, 2):
        raise InputError(f"A series is (steps,) or (steps, columns), not {np.shape(values)}.")
    return pd.DataFrame(values)


def series_tree(series: pd.DataFrame) -> Tree:
    """The series as arrays, for a run folder."""
    zoned = getattr(series.index, "tz", None) is not None
    times = series.index.tz_localize(None) if zoned else series.index
    names = [str(name) for name in series.columns]
    return {"times": times.to_numpy(), "utc": zoned, "columns": names, "values": series.to_numpy()}


def series_of_tree(tree: Tree) -> pd.DataFrame:
    times = pd.Index(tree["times"], name="time")
    return pd.DataFrame(tree["values"], times.tz_localize("UTC") if tree["utc"] else times, tree["columns"])


@dataclass(frozen=True, eq=False)
class Grid:
    """One row a step, whether or not it was observed."""

    # The observed times, and the step of each.
    times: pd.Index
    observed: np.ndarray
    # The target, NaN where it is missing.
    truth: np.ndarray
    # (steps, columns). A gap repeats the value before it: interpolation would let a forecast see past its origin.
    filled: np.ndarray

    @classmethod
    def of(cls, series: pd.DataFrame, calendar: Calendar) -> "Grid":
        observed = calendar.positions(series.index)
        values = np.full((observed[-1] + 1, series.shape[1]), np.nan)
        values[observed] = series.to_numpy()
        return cls(series.index, observed, values[:, 0].copy(), pd.DataFrame(values).ffill().to_numpy())

    def __len__(self) -> int:
        return len(self.truth)

    def moments(self) -> np.ndarray:
        """Each step's time in microseconds."""
        return np.interp(np.arange(len(self)), self.observed, microseconds(self.times))

    def origins(self, first: int, last: int, most: int) -> np.ndarray:
        """The observed steps from `first` to `last`, thinned to at most `most`."""
        steps = self.observed[(self.observed >= first) & (self.observed <= last)]
        if len(steps) <= most:
            return steps
        # Drawn, because an even stride could fall in step with a season.
        return np.sort(np.random.default_rng(0).choice(steps, most, replace=False))

    def past(self, origins: np.ndarray, window: int) -> np.ndarray:
        """(origins, window): the target up to and including each origin."""
        return sliding_window_view(self.filled[:, 0], window)[origins - window + 1]

    def future(self, origins: np.ndarray, horizon: int) -> np.ndarray:
        """(origins, horizon): the target after each origin, NaN where it is missing or past the end."""
        return sliding_window_view(np.append(self.truth, np.full(horizon, np.nan)), horizon)[origins + 1]
