"""The regular steps of a series: where each time falls on them, what comes next, and which cycles they have."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError

MAX_SERIES_STEPS = 20_000_000
_HOUR = 3600e6
_DAY = 24 * _HOUR
_WEEK, _YEAR = 7 * _DAY, 365.25 * _DAY
_MONTH = _YEAR / 12
# How far from a whole number of steps two neighbouring times may lie: clocks jitter and change for summer.
_TOLERANCE = 0.3
_MOST_STEPS_A_VALUE = 10


def plain_times(times: pd.Index) -> pd.Index:
    """Periods as their starts. Zoned times as the local date if a day or more apart, and else in UTC."""
    if isinstance(times, pd.PeriodIndex):
        times = times.to_timestamp()
    if not isinstance(times, pd.DatetimeIndex):
        return times
    if times.tz is not None:
        times = times.tz_localize(None) if days_apart(times) else times.tz_convert("UTC")
    return times.as_unit("us")


def days_apart(times: pd.DatetimeIndex) -> bool:
    return len(times) > 1 and bool(np.median(np.diff(np.sort(microseconds(times)))) > 20 * _HOUR)


def microseconds(times: pd.Index) -> np.ndarray:
    return times.to_numpy("datetime64[us]").astype(np.int64)


def time_text(time: object) -> str:
    return str(time).removesuffix(" 00:00:00").removesuffix(".0")


@dataclass(frozen=True)
class Calendar:
    # "microsecond", "weekday", "month", "month end", or "number" where the times are not dates.
    unit: str
    step: float

    @classmethod
    def of(cls, times: pd.Index) -> "Calendar":
        """From at least two different times, in order."""
        if not isinstance(times, pd.DatetimeIndex):
            return cls("number", _usual(np.diff(times.to_numpy(float))))
        gaps = np.diff(microseconds(times))
        step = _usual(gaps)
        months = np.diff(_months(times))
        by_month = np.ptp(gaps) > 0 or np.ptp(times.day) == 0
        if by_month and months.all() and abs(step - round(step / _MONTH) * _MONTH) < 1.6 * _DAY < step:
            at_end = times.is_month_end.all() or (times.day.min() > 24 and times.day.max() == 31)
            return cls("month end" if at_end else "month", _usual(months))
        if step == _DAY and len(times) > 10 and times.day_of_week.max() < 5:
            return cls("weekday", 1.0)
        return cls("microsecond", step)

    @property
    def dated(self) -> bool:
        return self.unit != "number"

    @property
    def duration(self) -> float:
        """A step's average length in microseconds."""
        return self.step * {"microsecond": 1, "weekday": _WEEK / 5}.get(self.unit, _MONTH)

    def __str__(self) -> str:
        count, name = self.step, self.unit.removesuffix(" end")
        if not self.dated:
            return f"{count:g}"
        if self.unit == "microsecond":
            sizes = {"week": _WEEK, "day": _DAY, "hour": _HOUR, "minute": 60e6, "second": 1e6}
            name = next((name for name, size in sizes.items() if count % size == 0), "second")
            count /= sizes[name]
        return f"{count:g} {name}{'s' * (count != 1)}"

    def positions(self, times: pd.Index) -> np.ndarray:
        """How many steps after the first each of the ordered times comes."""
        apart = np.diff(self._ticks(times)) / self.step
        steps = np.rint(apart)
        if (off := (steps < 1) | (np.abs(apart - steps) > _TOLERANCE)).any():
            before, after = map(time_text, times[off.argmax() :][:2])
            raise InputError(
                f"The series moves in steps of {self}, but {after} comes {apart[off][0]:.2g} steps after {before}. "
                "Correct that row, or resample the series to regular times."
            )
        if len(steps) > 4 and np.gcd.reduce(steps.astype(np.int64)) > 1:
            raise InputError(f"The model works in steps of {self}, and these times are further apart. Use its steps.")
        if steps.sum() > min(_MOST_STEPS_A_VALUE * max(len(times), 100), MAX_SERIES_STEPS):
            before, after = map(time_text, times[steps.argmax() :][:2])
            raise InputError(
                f"The series has {len(times):,} values for {steps.sum() + 1:,.0f} steps of {self}; the limits are "
                f"{_MOST_STEPS_A_VALUE} steps a value and {MAX_SERIES_STEPS:,} in all. Its longest gap is from "
                f"{before} to {after}. Correct those times, or resample the series to longer steps."
            )
        return np.concatenate([[0], np.cumsum(steps)]).astype(np.int64)

    def after(self, times: pd.Index, count: int) -> pd.Index:
        """The `count` times that follow the last."""
        last, ahead = times[-1], np.arange(1, count + 1) * self.step
        if not self.dated:
            following = np.round(last + ahead, 10)
            return pd.Index(following if (following % 1).any() else following.astype(np.int64))
        if self.unit == "microsecond":
            return last + pd.to_timedelta(np.rint(ahead).astype(np.int64), unit="us")
        if self.unit == "weekday":
            return pd.DatetimeIndex([last + pd.offsets.BDay(int(days)) for days in ahead])
        # Day 31 stands for the end of any month.
        day = 31 if self.unit == "month end" else int(np.bincount(times.day).argmax())
        return pd.DatetimeIndex([last + pd.DateOffset(months=int(months), day=day) for months in ahead])

    def seasons(self) -> list[int]:
        """The steps in an hour, a day, a week and a year, where those are natural cycles."""
        if not self.dated:
            return []
        cycles = [_HOUR] * (self.duration < 300e6) + [_DAY, _WEEK] + [_YEAR] * (self.duration >= _DAY)
        counts = [cycle / self.duration for cycle in cycles if cycle != _DAY or self.unit == "microsecond"]
        return [round(count) for count in counts if count > 1.9 and abs(count / round(count) - 1) < 0.01]

    def cycles(self, steps: int) -> list[float]:
        """The periods, in microseconds, that are longer than a step and that `steps` steps cover twice."""
        periods = (_DAY, _WEEK, _YEAR) if self.dated else ()
        return [period for period in periods if 1.9 * self.duration < period <= steps * self.duration / 2]

    def _ticks(self, times: pd.Index) -> np.ndarray:
        if isinstance(times, pd.DatetimeIndex) != self.dated:
            wanted, given = ("dates", "none") if self.dated else ("no dates", "dates")
            raise InputError(f"The model was trained on a series with {wanted}, and this one has {given}.")
        if not self.dated:
            return times.to_numpy(float)
        if self.unit == "microsecond":
            return microseconds(times)
        if self.unit != "weekday":
            return _months(times)
        if (weekend := times.day_of_week > 4).any():
            raise InputError(
                f"{time_text(times[weekend][0])} is a weekend day, and the training data has none. Remove such rows."
            )
        return np.busday_count("1970-01-01", times.to_numpy("datetime64[us]").astype("datetime64[D]"))


def phases(moments: np.ndarray, periods: list[float]) -> np.ndarray:
    """Sine and cosine of where each moment falls in each period and in its half."""
    turns = moments[:, None] / np.array([period / harmonic for period in periods for harmonic in (1, 2)]) % 1
    return np.hstack([np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)])


def _months(times: pd.DatetimeIndex) -> np.ndarray:
    return np.asarray(times.year * 12 + times.month)


def _usual(gaps: np.ndarray) -> float:
    """The distance between neighbours where nothing is missing; a stray time or two does not change it."""
    short = np.quantile(gaps, 0.2, method="higher")
    return float(np.quantile(gaps[(gaps < 1.5 * short) & (gaps > short / 1.5)], 0.5, method="higher"))
