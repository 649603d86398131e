"""Dates that come round by the calendar and not at a fixed distance: month ends, half-months, retail months."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, product

import numpy as np
import pandas as pd

from thetakit.data.times import DAY

_EPOCH = pd.Timestamp("1970-01-01")
_PARTS_OF_A_MONTH = {2: "half-month", 3: "ten-day period"}
_WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
_MONTHS = ("JAN", "DEC", "SEP", "JUN", "MAR", "FEB", "APR", "MAY", "JUL", "AUG", "OCT", "NOV")
_RETAIL_MONTH = "retail month"
_WEEKS_OF_A_QUARTER = ((4, 4, 5), (4, 5, 4), (5, 4, 4))
# How many days a date may be moved, as a payday is for a weekend, or the last day of trading for Easter.
_MOST_DAYS_MOVED = 3


@dataclass(frozen=True)
class Schedule:
    """The dates of some of pandas' offsets, each moved on by its number of days."""

    # What the time between two dates is called.
    period: str
    offsets: tuple[str, ...]
    days: tuple[int, ...]

    @property
    def dates_a_month(self) -> int:
        return len(self.days) if self.period in _PARTS_OF_A_MONTH.values() else 1

    def numbers(self, times: pd.DatetimeIndex) -> np.ndarray:
        """Of the date that each time stands for, counted from 1970: the next one, or one just passed."""
        if times.empty:
            return np.empty(0, np.int64)
        dates, first = self._dates(times.min().year, times.max().year)
        leeway = pd.Timedelta(days=_MOST_DAYS_MOVED if self.dates_a_month > 1 else 0)
        return first + dates.searchsorted(times.normalize() - leeway)

    def dates(self, numbers: np.ndarray) -> pd.DatetimeIndex:
        years = _EPOCH.year + numbers // (12 * self.dates_a_month)
        dates, first = self._dates(years.min(), years.max())
        return dates[numbers - first]

    def days_off(self, times: pd.DatetimeIndex) -> np.ndarray:
        """How far each time lies from the date that it stands for."""
        return np.abs((self.dates(self.numbers(times)) - times.normalize()).days.to_numpy())

    def holds(self, times: pd.DatetimeIndex) -> np.ndarray:
        """A retail month that begins a week late belongs to a year of 53 weeks, and the months after it move too."""
        return self.days_off(times) == 0 if self.period == _RETAIL_MONTH and len(times) else np.ones(len(times), bool)

    def _dates(self, first_year: int, last_year: int) -> tuple[pd.DatetimeIndex, int]:
        """All from before the first year to after the last, and the number of the first of them."""
        # Whole years of 52 weeks keep an offset of 13 weeks in step with 1970.
        start = _EPOCH - pd.Timedelta(weeks=52) * (round(1.01 * max(_EPOCH.year - first_year, 0)) + 3)
        end = pd.Timestamp(max(last_year, _EPOCH.year) + 3, 1, 1)
        moved = [
            _date_range(start, end, offset) + pd.Timedelta(days=days)
            for offset, days in zip(self.offsets, self.days, strict=True)
        ]
        dates = pd.DatetimeIndex(np.unique(np.concatenate(moved)))
        return dates, -int(dates.searchsorted(_EPOCH))


@lru_cache(maxsize=16)
def _date_range(start: pd.Timestamp, end: pd.Timestamp, offset: str) -> pd.DatetimeIndex:
    """pandas works most offsets out date by date."""
    return pd.date_range(start, end, freq=offset, unit="us")


def find_schedule(times: pd.DatetimeIndex, step: float) -> Schedule | None:
    """The schedule that most of `times` are on, and the others near. `step` is their usual distance."""
    dates = times.normalize().unique()
    best, most_on_it = None, 0.5
    for schedule in _candidates(dates, step):
        off = schedule.days_off(dates)
        if off.max() <= _MOST_DAYS_MOVED and np.mean(off == 0) > most_on_it:
            best, most_on_it = schedule, np.mean(off == 0)
        if most_on_it == 1:
            break
    return best


def _candidates(dates: pd.DatetimeIndex, step: float) -> Iterator[Schedule]:
    """The commonest come first."""
    if step < 20 * DAY:
        count = 2 if step > 12 * DAY else 3
        # Day 31 stands for the end of any month.
        usual = pd.Series(np.where(dates.is_month_end, 31, dates.day)).value_counts().index[:count].tolist()
        if len(usual) == count:
            offsets, days = zip(*(("ME", 0) if day > 28 else ("MS", day - 1) for day in sorted(usual)), strict=True)
            yield Schedule(_PARTS_OF_A_MONTH[count], offsets, days)
        return
    for offset in ("ME", "BME", "BMS"):
        yield Schedule("month", (offset,), (0,))
    if dates.day_of_week.nunique() == 1:
        weekday = _WEEKDAYS[dates[0].day_of_week]
        for offset in (f"WOM-{min((dates[0].day + 6) // 7, 4)}{weekday}", f"LWOM-{weekday}"):
            yield Schedule("month", (offset,), (0,))
        yield from _retail_schedules(dates)


def _retail_schedules(dates: pd.DatetimeIndex) -> Iterator[Schedule]:
    """Quarters of 13 weeks: all alike, or in fiscal years of which some end with a 53rd week."""
    days = np.unique((dates - _EPOCH).days % 91).tolist()
    if len(days) == 3:
        yield Schedule(_RETAIL_MONTH, ("91D",) * 3, tuple(days))
    # A month is dated by its last day, or by its first, which is the day after a month's last.
    for month, nearest_or_last, after, weeks in product(_MONTHS, "NL", (0, 1), _WEEKS_OF_A_QUARTER):
        year_end = f"RE-{nearest_or_last}-{month}-{_WEEKDAYS[dates[0].day_of_week - after]}"
        months = accumulate((4 * weeks)[:-1], initial=0)
        yield Schedule(_RETAIL_MONTH, (year_end,) * 12, tuple(7 * week + after for week in months))
