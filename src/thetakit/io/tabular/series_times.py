"""The times of a series: which columns hold them, how they are written, and on which clock."""

import calendar
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing, warn
from thetakit.core.progress import say
from thetakit.data.columns import cell_error, fold, source_of, to_dates, to_numbers
from thetakit.data.times import UTC_ZONES, is_offset, plain_times, zone_of
from thetakit.io.options import ReadOptions
from thetakit.io.tabular.cells import find_column
from thetakit.io.tabular.timed_columns import (
    CLOCK,
    FROM_MONDAY,
    TIME_NAMES,
    first_text,
    holds_dates,
    named_like,
    to_steps,
    to_times,
    week_starts,
)

_COARSE_TIME_NAMES = ("year", "yearweek", "yearmonth", "quarter", "month", "week", "day", "hour")
# The years 1954 to 2064, as a spreadsheet counts days.
_DAY_NUMBERS = 20_000, 60_000


@dataclass(frozen=True)
class TimeColumns:
    """What was decided about a training file's times. Later files are read by it."""

    name: str
    # Where the time is spread over columns: the others by what they hold, such as "month", "day" or "clock".
    finer: Mapping[str, str] = field(default_factory=dict)
    dated: bool = True
    date_format: str | None = None
    latest_year: int | None = None
    # The zone of times that state no offset, and whether the training times had one or the other; None if not known.
    timezone: str | None = None
    zoned: bool | None = None

    @property
    def columns(self) -> list[str]:
        return [self.name, *self.finer.values()]


def time_column(cells: pd.DataFrame, free: list[str]) -> str | None:
    dated = [name for name in free if holds_dates(cells[name])]
    if len(dated) > 1 and named_like(dated, TIME_NAMES) is None:
        raise InputError(f"{source_of(cells)} has dates in {listing(dated)}. Choose one with --time.")
    if dated:
        return named_like(dated, TIME_NAMES) or dated[0]
    return named_like(free, (*TIME_NAMES, *_COARSE_TIME_NAMES))


def find_time_columns(
    cells: pd.DataFrame, name: str, free: list[str], options: ReadOptions, *, weeks_from_monday: bool
) -> TimeColumns:
    times, spelling = to_times(cells[name])
    dated = isinstance(times, pd.DatetimeIndex)
    finer = _finer_columns(cells, name, times, free) if times.has_duplicates else {}
    if not dated and times.min() > _DAY_NUMBERS[0] and times.max() < _DAY_NUMBERS[1]:
        warn(
            "day-numbers",
            f"The times in {name!r}, such as {times[0]:g}, look like a spreadsheet's day numbers, and are taken as "
            "plain steps. To get dates and seasons of the calendar, format the column as dates.",
        )
    if "week" in finer:
        spelling = week_starts(times.to_numpy(), _part_numbers(cells[finer["week"]]))[1]
    if spelling in FROM_MONDAY and weeks_from_monday:
        spelling = FROM_MONDAY[spelling]
    elif spelling in FROM_MONDAY:
        say("These are no ISO weeks, and are taken to start on Sunday. If that is wrong, give --weeks-from-monday.")
    zone = zone_of(times)
    if spelling is not None and options.timezone is None and zone not in UTC_ZONES and not is_offset(zone):
        say(f"The offsets in {name!r} change as the clocks of {zone} do. To go by another zone, give --timezone.")
    columns = TimeColumns(name, finer, dated, spelling, options.latest_year, options.timezone)
    return replace(columns, zoned=zone is not None or options.timezone is not None)


def _finer_columns(cells: pd.DataFrame, name: str, times: pd.Index, free: list[str]) -> dict[str, str]:
    """What tells apart rows with the same date or year."""
    found: dict[str, str | None] = {}
    if isinstance(times, pd.DatetimeIndex):
        if (times != times.normalize()).any():
            return {}
    elif named_like([name], ("year",)) is None:
        return {}
    elif named_like(free, ("month",)):
        found = {part: named_like(free, (part,)) for part in ("month", "day")}
    else:
        parts = [(part, named_like(free, (part,))) for part in ("week", "quarter")]
        return next(({part: column} for part, column in parts if column), {})
    found["clock"] = next((column for column in free if CLOCK.fullmatch(first_text(cells[column]))), None)
    found["hour"] = None if found["clock"] else named_like(free, ("hour", "hr"))
    return {part: column for part, column in found.items() if column is not None}


def written_times(cells: pd.DataFrame, columns: TimeColumns) -> pd.Index:
    """As the file has them, before --timezone."""
    column = cells[find_column(cells, columns.name)]
    times = to_times(column, columns.date_format, columns.latest_year)[0] if columns.dated else to_steps(column)
    if columns.dated and not isinstance(times, pd.DatetimeIndex):
        # This names the cell, and says so if it is a spreadsheet's day number.
        times = pd.DatetimeIndex(to_dates(column, columns.date_format, allow_missing=False))
    finer = {part: cells[find_column(cells, name)] for part, name in columns.finer.items()}
    if finer.keys() & {"month", "week", "quarter"}:
        times = _dates_of_parts(times.to_numpy(), finer, columns.date_format)
    for part, unit in (("hour", "h"), ("clock", "s")):
        if part in finer:
            times = (times + pd.to_timedelta(to_steps(finer[part]), unit=unit)).as_unit("us")
    return times.rename(None)


def on_their_clock(times: pd.Index, column: pd.Series, ids: pd.Series | None, columns: TimeColumns) -> pd.Index:
    """With a time zone if the training times had one, and without if they had none."""
    if columns.timezone is None:
        if zone_of(times) is None and columns.zoned and (times != times.normalize()).any():
            problem = "has no offset from UTC, as the training times had. Name its zone with --timezone."
            raise cell_error(column, 0, problem)
        return times.tz_localize(None) if zone_of(times) is not None and columns.zoned is False else times
    if not isinstance(times, pd.DatetimeIndex):
        raise InputError(f"The times in {column.name!r} are no dates, so --timezone does not apply. Leave it out.")
    try:
        zone = ZoneInfo(columns.timezone)
    except (KeyError, ValueError, OSError):
        raise InputError(f"--timezone {columns.timezone!r} is no time zone. Write it like Europe/Berlin.") from None
    if times.tz is not None:
        return plain_times(times.tz_convert(zone))
    if (times == times.normalize()).all():
        return times
    # Of an hour that comes twice, the earlier is still summer time.
    rows = pd.DataFrame({"time": times, "series": 0 if ids is None else pd.factorize(ids)[0]})
    newest_first = np.sign(np.diff(times.asi8)).sum() < 0
    zoned = times.tz_localize(zone, ~rows.duplicated(keep="last" if newest_first else "first").to_numpy(), "NaT")
    if zoned.hasnans:
        problem = f"does not exist in {columns.timezone}, whose clocks skip it. Check --timezone."
        raise cell_error(column, int(zoned.isna().argmax()), problem)
    return plain_times(zoned)


def may_be_change_of_clocks(time: object, times: pd.Index) -> bool:
    """Clocks go back in the small hours of a weekend in autumn, which is spring in the other hemisphere."""
    if not isinstance(time, pd.Timestamp) or time.tz is not None or (times == times.normalize()).all():
        return False
    return time.day_of_week >= 5 and time.month in (3, 4, 9, 10, 11) and (time.hour <= 3 or time.hour == 23)


def _dates_of_parts(years: np.ndarray, finer: Mapping[str, pd.Series], week_numbering: str | None) -> pd.Index:
    part = next(name for name in ("month", "week", "quarter") if name in finer)
    numbers = _part_numbers(finer[part])
    if part == "week":
        dates = week_starts(years, numbers, week_numbering)[0]
    else:
        days = to_numbers(finer["day"], allow_missing=False) if "day" in finer else 1
        parts = pd.DataFrame({"year": years, "month": numbers if part == "month" else 3 * numbers - 2, "day": days})
        dates = pd.DatetimeIndex(pd.to_datetime(parts, errors="coerce"))
    if dates.hasnans:
        problem = "makes no date with the rest of its row. Correct the row."
        raise cell_error(finer[part], int(dates.isna().argmax()), problem)
    return dates.as_unit("us")


def _part_numbers(column: pd.Series) -> np.ndarray:
    """Months, quarters or weeks as numbers, however they are written: Mar, Q2, W07."""
    names = {fold(name): number for number, name in enumerate(calendar.month_abbr)}
    cells = column.astype(object).map(lambda cell: names.get(fold(cell)[:3], fold(cell).lstrip("qw")))
    return pd.to_numeric(cells, errors="coerce").to_numpy(float)
