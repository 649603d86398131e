"""The regular steps of a series: where each time falls on them, what comes next, and which cycles they have.

Several series lie end to end. `owner` then gives each time's series as a number, and does not decrease.
"""

from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError
from thetakit.core.state import Tree
from thetakit.data.schedules import Schedule, find_schedule
from thetakit.data.times import (
    DAY,
    HOUR,
    MONTH,
    UTC_ZONES,
    WEEK,
    YEAR,
    is_offset,
    microseconds,
    time_text,
    wall_clock,
    zone_of,
)

MAX_SERIES_STEPS = 20_000_000
# How far from a whole number of steps two neighbouring times may lie, since clocks jitter.
_TOLERANCE = 0.3
_MOST_STEPS_A_VALUE = 10
# A time of the day or week is closed if it is absent in this many periods, and chance is less likely than this.
_FEWEST_PERIODS, _CHANCE = 3, 0.01


@dataclass(frozen=True)
class Calendar:
    # "microsecond", "weekday", "month", "schedule", or "number" where the times are not dates.
    unit: str
    step: float
    # Where some times never occur, such as nights or Sundays: the length of a day or a week, and the microseconds into
    # it at which there is a step, on the clock of `zone`.
    period: float = 0.0
    open_times: tuple[int, ...] = ()
    zone: str | None = None
    # Whether steps and cycles go by the local clock, which skips an hour in spring and repeats one in autumn.
    local: bool = False
    schedule: Schedule | None = None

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
        if step > WEEK and (by_dates := cls._of_dates(times, within, step, sparse)):
            return by_dates
        regular = cls("microsecond", step, zone=zone_of(times))
        if regular.zone not in UTC_ZONES and HOUR % step:
            # A change of clocks is no whole number of such steps, so at most one of the two clocks fits the times.
            local = replace(regular, local=True)
            regular = min(
                local, regular, key=lambda it: np.abs((np.diff(it.ticks(times))[within] + 0.5) % 1 - 0.5).sum()
            )
        closed = regular._without_closed_times(times, within) if step < WEEK and np.ptp(distances) else None
        no_weekends = step == DAY and times.nunique() > 10 and times.day_of_week.max() < 5
        if no_weekends and (closed is None or len(closed.open_times) == 5):
            return cls("weekday", 1.0)
        return closed or regular

    @classmethod
    def _of_dates(cls, times: pd.DatetimeIndex, within: np.ndarray, step: float, sparse: bool) -> "Calendar | None":
        """Where the steps are months or parts of months, whose lengths differ."""
        months, one_day = np.diff(_months(times))[within], times.day.nunique() == 1
        is_monthly = step > 26 * DAY and abs(step - round(step / MONTH) * MONTH) < 5 * DAY
        is_fixed = not (np.diff(microseconds(times))[within] % step).any()
        at_ends = times.is_month_end.all()
        if (is_fixed and not one_day and not at_ends) or not (is_monthly or step < 20 * DAY):
            return None
        schedule = find_schedule(times, step) if at_ends or not one_day else None
        if schedule is not None and (apart := np.diff(schedule.numbers(times))[within]).all():
            return cls("schedule", _usual(apart, sparse), schedule=schedule)
        return cls("month", _usual(months, sparse)) if is_monthly and months.all() else None

    def _without_closed_times(self, times: pd.DatetimeIndex, within: np.ndarray) -> "Calendar | None":
        clock = np.unique(wall_clock(times))
        for period in (WEEK, DAY):
            open_times, counts = np.unique(clock % int(period), return_counts=True)
            periods = (clock[-1] - clock[0]) // period + 1
            spacing = np.diff(open_times, append=open_times[0] + period)
            if counts.min() < _FEWEST_PERIODS or np.ptp(spacing) == 0:
                continue
            absent = max(1 - counts.mean() / periods, 1 / len(clock))
            if absent ** counts.min() * period / spacing.min() < _CHANCE or absent < 0.02:
                closed = replace(
                    self, period=period, open_times=tuple(open_times.tolist()), local=self.zone not in UTC_ZONES
                )
                # Daily values at an hour that differs between series, or between summer and winter, are not open hours.
                if np.quantile(np.diff(closed.ticks(times))[within], 0.2) == 1:
                    return closed
        return None

    def as_tree(self) -> Tree:
        return asdict(self)

    @classmethod
    def of_tree(cls, tree: Tree) -> "Calendar":
        saved = tree["schedule"]
        schedule = saved and Schedule(saved["period"], tuple(saved["offsets"]), tuple(saved["days"]))
        return replace(cls(**tree), open_times=tuple(tree["open_times"]), schedule=schedule)

    @property
    def dated(self) -> bool:
        return self.unit != "number"

    @property
    def duration(self) -> float:
        """A step's average length in microseconds."""
        if self.open_times:
            return self.period / len(self.open_times)
        if self.schedule is not None:
            return self.step * MONTH / self.schedule.dates_a_month
        return self.step * {"microsecond": 1, "weekday": WEEK / 5}.get(self.unit, MONTH)

    @property
    def steps_skipped(self) -> int:
        """How many steps the local clock skips in spring, which therefore take no time at all."""
        return round(HOUR / self.step) if self.local and not self.open_times and not HOUR % self.step else 0

    @property
    def real(self) -> "Calendar":
        """With a step for each time that there really is: none for a skipped hour, and two for a repeated one."""
        return replace(self, local=False) if self.steps_skipped else self

    def __str__(self) -> str:
        count, name = self.step, self.unit if self.schedule is None else self.schedule.period
        if not self.dated:
            return f"{count:g}"
        if self.unit == "microsecond":
            sizes = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": 60e6, "second": 1e6}
            name = next((name for name, size in sizes.items() if count % size == 0), "second")
            count /= sizes[name]
        text = f"1 {name}" if count == 1 else f"{count:g} {name}s"
        if self.open_times:
            text += f" ({len(self.open_times):,} a {'week' if self.period == WEEK else 'day'}; the others never occur)"
        return text

    def positions(self, times: pd.Index, owner: np.ndarray | None = None, *, sparse: bool = False) -> np.ndarray:
        """How many steps after its series' first each time comes. Unless `sparse`, most steps must have a time."""
        within, apart = _within(times, owner), np.diff(self.ticks(times))
        steps = np.where(within, np.rint(apart), 0)
        if (off := within & ((steps < 1) | (np.abs(apart - steps) > _TOLERANCE))).any():
            before, after = map(time_text, times[off.argmax() :][:2])
            raise InputError(
                f"The series moves in steps of {self}, but {after} comes {apart[off][0]:.2g} steps after {before}. "
                "Correct that row. If each row is an event, train with --aggregate sum and a step such as --every day."
            )
        if not sparse and within.sum() > 4 and np.gcd.reduce(steps.astype(np.int64)) > 1:
            raise InputError(f"The model works in steps of {self}, and these times are further apart. Use its steps.")
        most = MAX_SERIES_STEPS if sparse else min(_MOST_STEPS_A_VALUE * max(len(times), 100), MAX_SERIES_STEPS)
        if steps.sum() > most:
            before, after = map(time_text, times[steps.argmax() :][:2])
            raise InputError(
                f"The series has {len(times):,} values for {steps.sum() + 1:,.0f} steps of {self}; the limits are "
                f"{_MOST_STEPS_A_VALUE} steps a value and {MAX_SERIES_STEPS:,} in all. Its longest gap is from "
                f"{before} to {after}. Correct those times. If an absent row means zero, give --gaps zero."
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
            return self._at(periods * int(self.period) + np.array(self.open_times)[place], start)
        if self.unit == "microsecond":
            ahead = np.rint(steps * self.step).astype(np.int64)
            return self._at(self.clock(start) + ahead, start) if self.local else start + pd.to_timedelta(ahead, "us")
        days, ahead = start.normalize(), np.rint(steps * self.step).astype(np.int64)
        if self.schedule is not None:
            return start + (self.schedule.dates(self.schedule.numbers(start) + ahead) - days)
        if self.unit == "weekday":
            return start + (np.busday_offset(days.to_numpy("M8[D]"), ahead) - days)
        month = days.to_numpy("M8[M]") + ahead
        day = np.minimum(month.astype("M8[D]") + (_usual_days(times, owner)[rows] - 1), (month + 1).astype("M8[D]") - 1)
        return start + (day - days)

    def seasons(self) -> list[int]:
        """The steps in an hour, a day, a week and a year, where those are natural cycles."""
        if not self.dated:
            return []
        counts = [WEEK / self.duration]
        if self.open_times and self.step < DAY:
            counts.insert(0, len(self.open_times) / len({time // DAY for time in self.open_times}))
        elif self.unit == "microsecond" and not self.open_times:
            counts.insert(0, DAY / self.duration)
        if self.unit == "microsecond" and self.step < 300e6:
            counts.insert(0, HOUR / self.step)
        if self.duration >= DAY:
            counts.append(YEAR / self.duration)
        return [round(count) for count in counts if count > 1.9 and abs(count / round(count) - 1) < 0.01]

    def cycles(self, steps: int) -> list[float]:
        """The periods, in microseconds, that are longer than a step and that `steps` steps cover twice."""
        periods = (DAY, WEEK, YEAR) if self.dated else ()
        return [period for period in periods if 1.9 * self.duration < period <= steps * self.duration / 2]

    def is_open(self, times: pd.Index) -> np.ndarray:
        """False for the times that fall where the calendar has no steps."""
        if isinstance(times, pd.DatetimeIndex) != self.dated:
            wanted, given = ("dates", "none") if self.dated else ("no dates", "dates")
            raise InputError(f"The model was trained on a series with {wanted}, and this one has {given}.")
        if self.open_times:
            return np.isin(self._wall_clock(times) % int(self.period), self.open_times)
        if self.schedule is not None:
            return self.schedule.holds(times)
        return np.asarray(times.day_of_week < 5) if self.unit == "weekday" else np.ones(len(times), bool)

    def ticks(self, times: pd.Index) -> np.ndarray:
        """Each time as a number that grows by one a step."""
        if (closed := ~self.is_open(times)).any():
            what = {"weekday": "a weekend day", "schedule": "between two retail months"}.get(self.unit, "a closed time")
            raise InputError(
                f"{time_text(times[closed][0])} is {what}, and the training data has none. Remove such rows."
            )
        if not self.dated:
            return times.to_numpy(float) / self.step
        if self.open_times:
            periods, into = np.divmod(self._wall_clock(times), int(self.period))
            return (periods * len(self.open_times) + np.searchsorted(self.open_times, into)).astype(float)
        if self.unit == "microsecond":
            return self.clock(times) / self.step
        if self.schedule is not None:
            return self.schedule.numbers(times) / self.step
        if self.unit == "weekday":
            return np.busday_count("1970-01-01", times.to_numpy("M8[us]").astype("M8[D]")).astype(float)
        return _months(times) / self.step

    def clock(self, times: pd.DatetimeIndex) -> np.ndarray:
        """The microseconds since 1970 on the clock that the steps and the cycles go by."""
        if not self.local or times.tz is None:
            return microseconds(times)
        clock = self._wall_clock(times)
        if self.steps_skipped or self.open_times or times.empty:
            return clock
        # A step that falls in the skipped hour is taken when that ends, as 03:00 for 02:00.
        just_before = self._wall_clock(times - pd.Timedelta(microseconds=1)) + 1
        return np.where((clock - clock[0]) % self.step, just_before, clock)

    def repeats(self, times: pd.Index, owner: np.ndarray) -> np.ndarray:
        """A mask of the times whose step has had a value already, because the clocks went back."""
        if not self.local or zone_of(times) is None:
            return np.zeros(len(times), bool)
        clock = pd.Series(self._wall_clock(times))
        hour_before = self._wall_clock(times - pd.Timedelta(hours=1))
        reached = clock.groupby(owner).cummax().groupby(owner).shift()
        return ((clock - hour_before < HOUR) & (clock <= reached)).to_numpy()

    def _wall_clock(self, times: pd.DatetimeIndex) -> np.ndarray:
        return wall_clock(self._in_local_zone(times))

    def _in_local_zone(self, times: pd.DatetimeIndex) -> pd.DatetimeIndex:
        """Their own zone, unless that says less of the local clock than the zone of training does."""
        zone = zone_of(times[-1:]) if len(times) else None
        if zone is None or self.zone is None:
            return times
        says_less = zone in UTC_ZONES or (is_offset(zone) and not is_offset(self.zone))
        return times.tz_convert(self.zone) if says_less else times

    def _at(self, clock: np.ndarray, like: pd.DatetimeIndex) -> pd.DatetimeIndex:
        """The times at which the local clock first shows `clock`, in the zone of `like`."""
        times = pd.DatetimeIndex(clock.view("M8[us]"))
        if like.tz is None:
            return times
        summer = np.ones(len(times), bool)
        return times.tz_localize(self._in_local_zone(like).tz, summer, "shift_forward").tz_convert(like.tz)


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
