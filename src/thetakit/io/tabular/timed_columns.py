"""What long tables and dated series share: columns found by their usual names, times, and columns of numbers."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from thetakit.core.errors import InputError
from thetakit.data.calendar import Calendar
from thetakit.data.columns import (
    NOT_A_VALUE,
    cell_error,
    date_format,
    fold,
    parse_dates,
    to_numbers,
    with_plain_offsets,
)
from thetakit.data.times import days_apart, plain_times, zone_with_offsets

TIME_NAMES = ("time", "timestamp", "datetime", "date", "ds", "t", "step", "timestep", "frame", "period", "seconds")
CLOCK = re.compile(r"\d{1,2}:\d\d(:\d\d(\.\d+)?)?")
_OFFSET = r"(?<=\d\d:\d\d)((?::\d\d(?:\.\d+)?)?) ?(?:Z|[+-]\d\d(?::?\d\d)?)$"
_QUARTER = re.compile(r"(?P<year>\d{4})[ -]?Q(?P<quarter>[1-4])|Q(?P<first>[1-4])[ /-]?(?P<then>\d{4})", re.IGNORECASE)
WEEKS = "%G%V"
# Beside ISO's: those of Excel and SQL Server, whose week 1 holds 1 January, and those of strftime, whose week 1 is the
# first whole one. Each with the day that its weeks start on, Monday being 0, and a day of January in its week 1.
_OTHER_WEEKS = {"WEEKNUM": (6, 1), "WEEKNUM 2": (0, 1), "%Y%U": (6, 7), "%Y%W": (0, 7)}
# Weeks from Sunday and weeks from Monday often have the very same labels.
FROM_MONDAY = {"WEEKNUM": "WEEKNUM 2", "%Y%U": "%Y%W"}
WEEK_NUMBERINGS = (WEEKS, *_OTHER_WEEKS)
# With fewer weeks than this, one that ISO lacks is a slip, and no sign of another numbering.
_WEEKS_TO_TELL = 8
_WEEK = re.compile(r"\d{4}[ /-]?[Ww]\d\d?")
_MONTH_OR_WEEK = re.compile(r"(19|20)\d\d[-/]([0-4]?\d|5[0-4])")
_WEEK_NUMBERS = r"^(\d{4})[ /-]?[Ww]?(\d\d?)$"
# Spellings that only a column known to hold times can have: elsewhere they are numbers or labels.
_COMPACT = {
    r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d": "%Y%m%d",
    r"(19|20)\d\d(0[1-9]|1[0-2])": "%Y%m",
    r"(19|20)\d\d([0-4]\d|5[0-4])": WEEKS,
    # Months are spelt the same way, and come first.
    r"\d{4}-(0[1-9]|1[0-2])": "ISO8601",
    r"\d{4}-(0?[1-9]|1[0-2])": "%Y-%m",
    r"\d{4}/(0?[1-9]|1[0-2])": "%Y/%m",
    r"\d{4}[-/]([0-4]?\d|5[0-4])": WEEKS,
}
_MONTHS_OR_WEEKS = ("%Y%m", "ISO8601", "%Y-%m", "%Y/%m")
_MONTHS = {
    r"\d{4}/\d\d?": "%Y/%m",
    r"\d{4}M\d\d": "%YM%m",
    r"\d\d?/\d{4}": "%m/%Y",
    r"\d\d?-\d{4}": "%m-%Y",
    r"[A-Za-z]{3,9} \d{4}": "%B %Y",
    r"\d{4} [A-Za-z]{3,9}": "%Y %B",
    r"[A-Za-z]{3}-\d{4}": "%b-%Y",
    r"[A-Za-z]{3}-\d\d": "%b-%y",
}


def named_like(columns: Iterable[str], names: Sequence[str]) -> str | None:
    """The column with the earliest of `names`, whatever its case, its separators and a unit in brackets."""
    plain = {re.sub(r"[(\[].*|[\s_.-]", "", fold(column)): column for column in reversed(list(columns))}
    return next((plain[name] for name in names if name in plain), None)


def holds_dates(column: pd.Series) -> bool:
    if is_datetime64_any_dtype(column) or isinstance(column.dtype, pd.PeriodDtype):
        return True
    if is_numeric_dtype(column):
        return False
    first = first_text(column)
    if (
        _QUARTER.fullmatch(first)
        or _WEEK.fullmatch(first)
        or _MONTH_OR_WEEK.fullmatch(first)
        or _spelt_as(first, _MONTHS)
    ):
        return True
    try:
        return date_format(column) is not None
    except InputError:  # Dates, but ambiguous ones.
        return True


def first_text(column: pd.Series) -> str:
    return next((str(cell) for cell in column.dropna().head(1000) if fold(cell) not in NOT_A_VALUE), "")


def to_times(
    column: pd.Series, usual_format: str | None = None, latest_year: int | None = None
) -> tuple[pd.Index, str | None]:
    """Dates or numbers, and the dates' format. `usual_format` settles what the column itself leaves open."""
    if is_datetime64_any_dtype(column) or isinstance(column.dtype, pd.PeriodDtype):
        return _complete(column, plain_times(pd.Index(column))), None
    # A table of many series repeats each time, and only the distinct ones need reading.
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    if len(distinct) < len(column):
        times, spelling = to_times(column.iloc[np.unique(codes, return_index=True)[1]], usual_format, latest_year)
        return times[codes], spelling
    texts = with_plain_offsets(column.astype(str))
    first = first_text(texts)
    if _QUARTER.fullmatch(first):
        parts = texts.str.extract(_QUARTER).astype(float)
        months = 12 * (parts["year"].fillna(parts["then"]) - 1970) + 3 * parts["quarter"].fillna(parts["first"]) - 3
        return _complete(column, plain_times(pd.Index(months.to_numpy().astype("datetime64[M]")))), None
    compact = next((spelling for shape, spelling in _COMPACT.items() if texts.str.fullmatch(shape).all()), None)
    if _WEEK.fullmatch(first) or compact == WEEKS or (compact in _MONTHS_OR_WEEKS and usual_format in WEEK_NUMBERINGS):
        parts = texts.str.extract(_WEEK_NUMBERS).astype(float)
        starts, numbering = week_starts(parts[0].to_numpy(), parts[1].to_numpy(), usual_format)
        return _complete(column, starts), numbering
    if compact is None and not holds_dates(column):
        return to_steps(column), None
    try:
        spelling = compact or _spelt_as(first, _MONTHS) or date_format(column)
    except InputError:
        settled = usual_format is not None and usual_format.startswith(("%d", "%m"))
        if (spelling := usual_format if settled else _regular_reading(column, latest_year)) is None:
            raise
    times = _complete(column, pd.DatetimeIndex(parse_dates(column, spelling, latest_year)[0]))
    if not re.search(_OFFSET, first):
        return times, spelling
    if days_apart(times):
        return to_times(texts.str.replace(re.compile(_OFFSET), r"\1", regex=True), usual_format, latest_year)
    return times.tz_localize("UTC").tz_convert(_zone_of_offsets(times, texts)), spelling


def _zone_of_offsets(times: pd.DatetimeIndex, texts: pd.Series) -> str:
    """A zone whose clocks change as the written offsets do; where they never change, or none does, the last offset."""
    parts = texts.str.extract(r"([+-])(\d\d):?(\d\d)?$").fillna({1: "00", 2: "00"})
    minutes = np.where(parts[0] == "-", -1, 1) * (60 * parts[1].astype(int) + parts[2].astype(int)).to_numpy()
    if np.ptp(minutes) and (zone := zone_with_offsets(times.tz_localize("UTC"), minutes * 60_000_000)):
        return zone
    sign, hours, rest = parts.iloc[times.argmax()]
    return "UTC" if pd.isna(sign) else f"{sign}{hours}:{rest}"


def to_steps(column: pd.Series) -> pd.Index:
    """Times that are no dates: numbers, or the seconds on a clock."""
    if not CLOCK.fullmatch(first_text(column)):
        return pd.Index(to_numbers(column, allow_missing=False))
    texts = column.astype(str)
    clocks = texts.where(texts.str.count(":") == 2, texts + ":00")
    return _complete(column, pd.Index(pd.to_timedelta(clocks, errors="coerce").dt.total_seconds()))


def week_starts(years: np.ndarray, weeks: np.ndarray, usual: str | None = None) -> tuple[pd.DatetimeIndex, str]:
    """The first day of each week, NaT where its year has no such week, and the numbering that they go by.

    That is the `usual` one or ISO's if it has all those weeks, and else the one that leaves the fewest unexplained.
    """
    starts = {numbering: _week_starts(years, weeks, numbering) for numbering in WEEK_NUMBERINGS}
    best = usual if usual in starts else WEEKS
    if starts[best].hasnans and len(np.unique(100 * years + weeks)) >= _WEEKS_TO_TELL:
        best = min(starts, key=lambda it: (starts[it].isna().sum(), _weeks_absent(starts[it])))
    return starts[best], best


def _week_starts(years: np.ndarray, weeks: np.ndarray, numbering: str) -> pd.DatetimeIndex:
    weekday, day_in_week_1 = _OTHER_WEEKS.get(numbering, (0, 4))
    anchors = pd.DatetimeIndex((years - 1970).astype("M8[Y]").astype("M8[us]")) + pd.Timedelta(days=day_in_week_1 - 1)
    starts = anchors + pd.to_timedelta(7 * (weeks - 1) - (anchors.day_of_week - weekday) % 7, unit="D")
    # An ISO week belongs to the year of its Thursday, and another to each year that it touches.
    days = (3,) if numbering == WEEKS else (0, 6)
    return starts.where(np.any([(starts + pd.Timedelta(days=day)).year == years for day in days], axis=0)).as_unit("us")


def _weeks_absent(starts: pd.DatetimeIndex) -> int:
    return (starts.max() - starts.min()).days // 7 + 1 - starts.nunique() if starts.notna().any() else 0


def _regular_reading(column: pd.Series, latest_year: int | None) -> str | None:
    """Of day first and month first, the only reading in which the dates are regular steps."""
    separator, year = re.findall(r"^\d+(\D)\d+\D(\d+)", first_text(column))[0]
    regular = []
    for order in (("%d", "%m"), ("%m", "%d")):
        told = column.copy(deep=False)
        told.attrs = column.attrs | {"date_format": separator.join((*order, "%Y" if len(year) == 4 else "%y"))}
        spelling = date_format(told)
        times = pd.DatetimeIndex(parse_dates(told, spelling, latest_year)[0]).dropna().unique().sort_values()
        with suppress(InputError):
            if len(times) > 0.9 * (Calendar.of(times).positions(times)[-1] + 1):
                regular.append(spelling)
    return regular[0] if len(regular) == 1 else None


def _spelt_as(text: str, spellings: dict[str, str]) -> str | None:
    fitting = (spelling for shape, spelling in spellings.items() if re.fullmatch(shape, text))
    return next((spelling for spelling in fitting if not parse_dates(pd.Series([text]), spelling)[1][0]), None)


def _complete(column: pd.Series, times: pd.Index) -> pd.Index:
    if times.hasnans:
        problem = "is not a time like the others. Write dates as YYYY-MM-DD, or remove the row."
        raise cell_error(column, int(times.isna().argmax()), problem)
    return times


def is_row_counter(column: pd.Series) -> bool:
    """Whether this is the unnamed index that pandas and R write."""
    return bool(re.fullmatch(r"column0|unnamed: 0", fold(column.name))) and column.attrs.get("header", True)
