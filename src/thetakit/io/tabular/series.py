"""A dated table as a series: the target and its covariates, in order of time."""

import calendar
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing, warn
from thetakit.core.progress import say
from thetakit.data.columns import cell_error, fold, to_numbers
from thetakit.io.tabular.cells import find_column
from thetakit.io.tabular.timed_columns import (
    CLOCK,
    TIME_NAMES,
    first_text,
    holds_dates,
    holds_numbers,
    is_row_counter,
    named_like,
    source_of,
    to_times,
)

_COARSE_TIME_NAMES = ("year", "quarter", "month", "week", "day", "hour")


@dataclass(frozen=True)
class SeriesColumns:
    target: str
    covariates: Sequence[str]
    # None where each row is one step.
    time: str | None
    # Where the time is spread over columns: the others by what they hold, "month", "day", "hour" or "clock".
    finer: Mapping[str, str]
    date_format: str | None


def find_series_columns(
    cells: pd.DataFrame, target: str | None, time: str | None, covariates: Sequence[str], drop: Sequence[str]
) -> SeriesColumns:
    """Unless `covariates` names some, every other column of numbers is one."""
    covariates, drop = ([find_column(cells, name) for name in names] for names in (covariates, drop))
    target, time = (None if name is None else find_column(cells, name) for name in (target, time))
    taken = [name for name in (target, time, *covariates, *drop) if name is not None]
    if len(set(taken)) < len(taken):
        raise InputError(f"The column {max(taken, key=taken.count)!r} is given two roles. Give it one.")
    free = [name for name in cells if name not in taken]
    time = time or _time_column(cells, free)
    finer = {} if time is None else _finer_columns(cells, time, [name for name in free if name != time])
    free = [name for name in free if name not in (time, *finer.values()) and not is_row_counter(cells[name])]
    numeric = [] if covariates and target else [name for name in free if holds_numbers(cells[name])]
    if target is None:
        if len(numeric) != 1:
            raise InputError(f"{source_of(cells)}: which of {listing(cells.columns)} is to be forecast? Give --target.")
        free.remove(target := numeric.pop())
    if not covariates and (unused := [name for name in free if name not in numeric]):
        say(f"Left out, because they are not numbers: {listing(unused)}.")
    if time is None:
        warn("no-time-column", "No column of dates was found, so each row is one step, oldest first. --time names one.")
    spelling = None if time is None else to_times(cells[time])[1]
    return SeriesColumns(target, covariates or numeric, time, finer, spelling)


def _time_column(cells: pd.DataFrame, free: list[str]) -> str | None:
    dated = [name for name in free if holds_dates(cells[name])]
    if len(dated) > 1 and named_like(dated, TIME_NAMES) is None:
        raise InputError(f"{source_of(cells)} has dates in {listing(dated)}. Choose one with --time.")
    if dated:
        return named_like(dated, TIME_NAMES) or dated[0]
    return named_like(free, (*TIME_NAMES, *_COARSE_TIME_NAMES))


def _finer_columns(cells: pd.DataFrame, time: str, free: list[str]) -> dict[str, str]:
    """What tells apart rows with the same date or year."""
    if not cells[time].duplicated().any():
        return {}
    found = {"month": named_like(free, ("month",)), "day": named_like(free, ("day",))}
    if holds_dates(cells[time]):
        found = {}
    elif not (named_like([time], ("year",)) and found["month"]):
        return {}
    found["clock"] = next((name for name in free if CLOCK.fullmatch(first_text(cells[name]))), None)
    found["hour"] = None if found["clock"] else named_like(free, ("hour", "hr"))
    return {part: name for part, name in found.items() if name is not None}


def read_series(cells: pd.DataFrame, columns: SeriesColumns) -> pd.DataFrame:
    """Floats indexed by time, the target first. Rows without a target are left out."""
    names = [columns.target, *columns.covariates]
    series = pd.DataFrame({name: to_numbers(cells[find_column(cells, name)]) for name in names})
    if columns.time is None:
        series.index += 1
    else:
        series.index = _times(cells, columns)
    series = series.rename_axis("time").sort_index()
    known = series[columns.target].notna().to_numpy()
    if not known.any():
        raise InputError(f"{source_of(cells)}: the column {columns.target!r} is empty. Give the series so far.")
    if trailing := int(known[::-1].argmax()):
        say(f"The last {trailing:,} row(s) have no {columns.target!r}, so the series ends before them.")
    return series[known]


def _times(cells: pd.DataFrame, columns: SeriesColumns) -> pd.Index:
    column = cells[find_column(cells, str(columns.time))]
    times = to_times(column, columns.date_format)[0]
    finer = {part: cells[find_column(cells, name)] for part, name in columns.finer.items()}
    if "month" in finer:
        times = _dates_of_parts(times, finer["month"], finer.get("day"))
    for part, unit in (("hour", "h"), ("clock", "s")):
        if part in finer:
            times = (times + pd.to_timedelta(to_times(finer[part])[0], unit=unit)).as_unit("us")
    if times.has_duplicates:
        second = int(times.duplicated().argmax())
        raise cell_error(
            column,
            second,
            f"is a repeated time: row {column.index[np.argmax(times == times[second])]} has it too. Keep one row for "
            "each time: add up or average the repeats, or give each series a file of its own.",
        )
    return times


def _dates_of_parts(years: pd.Index, month: pd.Series, day: pd.Series | None) -> pd.Index:
    numbers = {fold(name): number for number, name in enumerate(calendar.month_abbr)}
    months = pd.to_numeric(month.astype(object).map(lambda cell: numbers.get(fold(cell)[:3], cell)), errors="coerce")
    days = 1 if day is None else to_numbers(day, allow_missing=False)
    dates = pd.to_datetime(pd.DataFrame({"year": years, "month": months.to_numpy(), "day": days}), errors="coerce")
    if dates.hasnans:
        raise cell_error(month, int(dates.isna().argmax()), "makes no date with the rest of its row. Correct the row.")
    return pd.DatetimeIndex(dates).as_unit("us")
