"""The regular steps of a series: where each time falls on them, what comes next, and which cycles they have.

Several series lie end to end. `owner` then gives each time's series as a number, and does not decrease.
"""

import datetime
import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError
from thetakit.core.state import Tree

MAX_SERIES_STEPS = 20_000_000
_HOUR = 3600e6
_DAY = 24 * _HOUR
_WEEK, _YEAR = 7 * _DAY, 365.25 * _DAY
_MONTH = _YEAR / 12
# How far from a whole number of steps two neighbouring times may lie: clocks jitter and change for summer.
_TOLERANCE = 0.3
_MOST_STEPS_A_VALUE = 10
# A time of the day or week is closed if it is absent in this many periods, and chance is less likely than this.
_FEWEST_PERIODS, _CHANCE = 3, 0.01


def plain_times(times: pd.Index) -> pd.Index:
    """Periods as their starts. Zoned times as the local date if they are a day or more apart."""
    if isinstance(times, pd.PeriodIndex):
        times = times.to_timestamp()
    if not isinstance(times, pd.DatetimeIndex):
        return times
    if times.tz is not None and days_apart(times):
        times = times.tz_localize(None)
    return times.as_unit("us")


def days_apart(times: pd.DatetimeIndex) -> bool:
    distinct = np.unique(microseconds(times))
    return len(distinct) > 1 and bool(np.median(np.diff(distinct)) > 20 * _HOUR)


def microseconds(times: pd.Index) -> np.ndarray:
    return times.to_numpy("datetime64[us]").astype(np.int64)


def stored_times(times: pd.Index) -> np.ndarray:
    """As an array, which has no time zone: zoned times are in UTC. `in_zone` is the way back."""
    return times.to_numpy() if zone_of(times) is None else times.to_numpy("datetime64[us]")


def in_zone(times: np.ndarray, zone: str | None) -> pd.Index:
    return pd.Index(times) if zone is None else pd.DatetimeIndex(times).tz_localize("UTC").tz_convert(zone)


def time_text(time: object) -> str:
    return str(time).removesuffix(" 00:00:00").removesuffix(".0")


def zone_of(times: pd.Index) -> str | None:
    """The time zone as text that `tz_convert` takes: its name, or else the last time's offset."""
    if not isinstance(times, pd.DatetimeIndex) or times.tz is None:
        return None
    if not isinstance(times.tz, datetime.timezone) and re.fullmatch(r"[\w/+-]+", str(times.tz)):
        return str(times.tz)
    offset = times.max().strftime("%z")
    return f"{offset[:3]}:{offset[3:5]}"


@dataclass(frozen=True)
class Calendar:
    # "microsecond", "weekday", "month", "month end", or "number" where the times are not dates.
    unit: str
    step: float
    # Where some times never occur, such as nights or Sundays: the length of a day or a week, and the microseconds into
    # it at which there is a step, on the clock of `zone`.
    period: float = 0.0
    open_times: tuple[int, ...] = ()
    zone: str | None = None

    @classmethod
    def of(cls, times: pd.Index, owner: np.ndarray | None = None, *, sparse: bool = False) -> "Calendar":
        """From times that are in order within each series. If `sparse`, most steps may be absent."""
        within = _within(times, owner)
        if not within.any():
            raise InputError("No series has two values, so the length of a step is unknown. Give longer series.")
        if not isinstance(times, pd.DatetimeIndex):
            return cls("number", _usual(np.diff(times.to_numpy(float))[within], sparse))
        distances = np.diff(microseconds(times))[within]
        step = _usual(distances, sparse)
        if step > 26 * _DAY and abs(step - round(step / _MONTH) * _MONTH) < 3 * _DAY:
            months, days = np.diff(_months(times))[within], times.day
            if months.all() and (np.ptp(distances) > 0 or np.ptp(days) == 0):
                at_end = times.is_month_end.all() or (days.min() > 24 and days.max() == 31)
                return cls("month end" if at_end else "month", _usual(months, sparse))
        regular = cls("microsecond", step)
        closed = regular._without_closed_times(times, within) if step < _WEEK and np.ptp(distances) else None
        no_weekends = step == _DAY and times.nunique() > 10 and times.day_of_week.max() < 5
        if no_weekends and (closed is None or len(closed.open_times) == 5):
            return cls("weekday", 1.0)
        return closed or regular

    def _without_closed_times(self, times: pd.DatetimeIndex, within: np.ndarray) -> "Calendar | None":
        clock = np.unique(microseconds(times.tz_localize(None)))
        for period in (_WEEK, _DAY):
            open_times, counts = np.unique(clock % int(period), return_counts=True)
            periods = (clock[-1] - clock[0]) // period + 1
            spacing = np.diff(open_times, append=open_times[0] + period)
            if counts.min() < _FEWEST_PERIODS or np.ptp(spacing) == 0:
                continue
            absent = max(1 - counts.mean() / periods, 1 / len(clock))
            if absent ** counts.min() * period / spacing.min() < _CHANCE or absent < 0.02:
                closed = replace(self, period=period, open_times=tuple(open_times.tolist()), zone=zone_of(times))
                # Daily values at an hour that differs between series, or between summer and winter, are not open hours.
                if np.quantile(np.diff(closed.ticks(times))[within], 0.2) == 1:
                    return closed
        return None

    def as_tree(self) -> Tree:
        closed = {"period": self.period, "open_times": list(self.open_times), "zone": self.zone}
        return {"unit": self.unit, "step": self.step, **closed}

    @classmethod
    def of_tree(cls, tree: Tree) -> "Calendar":
        return cls(tree["unit"], tree["step"], tree["period"], tuple(tree["open_times"]), tree["zone"])

    @property
    def dated(self) -> bool:
        return self.unit != "number"

    @property
    def duration(self) -> float:
        """A step's average length in microseconds."""
        if self.open_times:
            return self.period / len(self.open_times)
        return self.step * {"microsecond": 1, "weekday": _WEEK / 5}.get(self.unit, _MONTH)

    def __str__(self) -> str:
        count, name = self.step, self.unit.removesuffix(" end")
        if not self.dated:
            return f"{count:g}"
        if self.unit == "microsecond":
            sizes = {"week": _WEEK, "day": _DAY, "hour": _HOUR, "minute": 60e6, "second": 1e6}
            name = next((name for name, size in sizes.items() if count % size == 0), "second")
            count /= sizes[name]
        text = f"1 {name}" if count == 1 else f"{count:g} {name}s"
        if self.open_times:
            text += f" ({len(self.open_times):,} a {'week' if self.period == _WEEK else 'day'}; the others never occur)"
        return text

    def positions(self, times: pd.Index, owner: np.ndarray | None = None, *, sparse: bool = False) -> np.ndarray:
        """How many steps after its series' first each time comes. Unless `sparse`, most steps must have a time."""
        within, apart = _within(times, owner), np.diff(self.ticks(times))
        steps = np.where(within, np.rint(apart), 0)
        if (off := within & ((steps < 1) | (np.abs(apart - steps) > _TOLERANCE))).any():
            before, after = map(time_text, times[off.argmax() :][:2])
            raise InputError(
                f"The series moves in steps of {self}, but {after} comes {apart[off][0]:.2g} steps after {before}. "
                "Correct that row, or resample the series to regular times."
            )
        if not sparse and within.sum() > 4 and np.gcd.reduce(steps.astype(np.int64)) > 1:
            raise InputError(f"The model works in steps of {self}, and these times are further apart. Use its steps.")
        most = MAX_SERIES_STEPS if sparse else min(_MOST_STEPS_A_VALUE * max(len(times), 100), MAX_SERIES_STEPS)
        if steps.sum() > most:
            before, after = map(time_text, times[steps.argmax() :][:2])
            raise InputError(
                f"The series has {len(times):,} values for {steps.sum() + 1:,.0f} steps of {self}; the limits are "
                f"{_MOST_STEPS_A_VALUE} steps a value and {MAX_SERIES_STEPS:,} in all. Its longest gap is from "
                f"{before} to {after}. Correct those times, or resample the series to longer steps. If an absent "
                "row means zero, give --gaps zero."
            )
        total = np.concatenate([[0], np.cumsum(steps)]).astype(np.int64)
        return total - np.maximum.accumulate(np.where(np.concatenate([[False], within]), 0, total))

    def after(self, times: pd.Index, count: int, owner: np.ndarray | None = None) -> pd.Index:
        """The `count` times that follow the last of each series."""
        lasts = np.flatnonzero(np.append(~_within(times, owner), True))
        return self.later(times, np.repeat(lasts, count), np.tile(np.arange(1, count + 1), len(lasts)), owner)

    def later(self, times: pd.Index, rows: np.ndarray, steps: np.ndarray, owner: np.ndarray | None = None) -> pd.Index:
        """The time that comes each of `steps` after each of `times[rows]`."""
        start = times[rows]
        if not self.dated:
            following = np.round(start.to_numpy(float) + steps * self.step, 10)
            return pd.Index(following if (following % 1).any() else following.astype(np.int64))
        if self.open_times:
            periods, place = np.divmod(self.ticks(start).astype(np.int64) + steps, len(self.open_times))
            clock = pd.DatetimeIndex((periods * int(self.period) + np.array(self.open_times)[place]).view("M8[us]"))
            if start.tz is None:
                return clock
            summer = np.ones(len(clock), bool)
            return clock.tz_localize(self.zone or start.tz, summer, "shift_forward").tz_convert(start.tz)
        if self.unit == "microsecond":
            return start + pd.to_timedelta(np.rint(steps * self.step).astype(np.int64), unit="us")
        days = start.to_numpy("datetime64[us]").astype("datetime64[D]")
        if self.unit == "weekday":
            return start + (np.busday_offset(days, steps) - days)
        month = days.astype("datetime64[M]") + np.rint(steps * self.step).astype(np.int64)
        # Day 31 stands for the end of any month.
        day = 31 if self.unit == "month end" else _usual_days(times, owner)[rows]
        return start + (np.minimum(month.astype("M8[D]") + (day - 1), (month + 1).astype("M8[D]") - 1) - days)

    def seasons(self) -> list[int]:
        """The steps in an hour, a day, a week and a year, where those are natural cycles."""
        if not self.dated:
            return []
        counts = [_WEEK / self.duration]
        if self.open_times and self.step < _DAY:
            counts.insert(0, len(self.open_times) / len({time // _DAY for time in self.open_times}))
        elif self.unit == "microsecond" and not self.open_times:
            counts.insert(0, _DAY / self.duration)
        if self.unit == "microsecond" and self.step < 300e6:
            counts.insert(0, _HOUR / self.step)
        if self.duration >= _DAY:
            counts.append(_YEAR / self.duration)
        return [round(count) for count in counts if count > 1.9 and abs(count / round(count) - 1) < 0.01]

    def cycles(self, steps: int) -> list[float]:
        """The periods, in microseconds, that are longer than a step and that `steps` steps cover twice."""
        periods = (_DAY, _WEEK, _YEAR) if self.dated else ()
        return [period for period in periods if 1.9 * self.duration < period <= steps * self.duration / 2]

    def is_open(self, times: pd.Index) -> np.ndarray:
        """False for the times that fall where the calendar has no steps."""
        if isinstance(times, pd.DatetimeIndex) != self.dated:
            wanted, given = ("dates", "none") if self.dated else ("no dates", "dates")
            raise InputError(f"The model was trained on a series with {wanted}, and this one has {given}.")
        if self.open_times:
            return np.isin(self._clock(times) % int(self.period), self.open_times)
        return np.asarray(times.day_of_week < 5) if self.unit == "weekday" else np.ones(len(times), bool)

    def ticks(self, times: pd.Index) -> np.ndarray:
        """Each time as a number that grows by one a step."""
        if (closed := ~self.is_open(times)).any():
            what = "a weekend day" if self.unit == "weekday" else "a closed time"
            raise InputError(
                f"{time_text(times[closed][0])} is {what}, and the training data has none. Remove such rows."
            )
        if not self.dated:
            return times.to_numpy(float) / self.step
        if self.open_times:
            periods, into = np.divmod(self._clock(times), int(self.period))
            return (periods * len(self.open_times) + np.searchsorted(self.open_times, into)).astype(float)
        if self.unit == "microsecond":
            return microseconds(times) / self.step
        if self.unit == "weekday":
            return np.busday_count("1970-01-01", times.to_numpy("M8[us]").astype("M8[D]")).astype(float)
        return _months(times) / self.step

    def _clock(self, times: pd.DatetimeIndex) -> np.ndarray:
        if times.tz is not None and self.zone is not None:
            times = times.tz_convert(self.zone)
        return microseconds(times.tz_localize(None))


def phases(moments: np.ndarray, periods: list[float]) -> np.ndarray:
    """Sine and cosine of where each moment falls in each period and in its half."""
    turns = moments[:, None] / np.array([period / harmonic for period in periods for harmonic in (1, 2)]) % 1
    return np.hstack([np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)])


def _within(times: pd.Index, owner: np.ndarray | None) -> np.ndarray:
    """For each pair of neighbours, whether both are of one series."""
    return np.ones(len(times) - 1, bool) if owner is None else np.diff(owner) == 0


def _months(times: pd.DatetimeIndex) -> np.ndarray:
    return np.asarray(times.year * 12 + times.month)


def _usual_days(times: pd.DatetimeIndex, owner: np.ndarray | None) -> np.ndarray:
    """For each time, the commonest day of the month in its series."""
    owner = np.zeros(len(times), np.int64) if owner is None else owner
    counts = np.bincount(owner * 32 + times.day, minlength=32 * (owner[-1] + 1))
    return counts.reshape(-1, 32).argmax(axis=1)[owner]


def _usual(distances: np.ndarray, sparse: bool) -> float:
    """The distance between neighbours where nothing is missing; a stray time or two does not change it."""
    short = np.quantile(distances, 0 if sparse else 0.2, method="higher")
    return float(np.quantile(distances[(distances < 1.5 * short) & (distances > short / 1.5)], 0.5, method="higher"))
