"""What long tables and dated series share: columns found by their usual names, times, and columns of numbers."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from thetakit.core.errors import InputError
from thetakit.data.calendar import Calendar, days_apart, plain_times
from thetakit.data.columns import NOT_A_VALUE, cell_error, date_format, fold, parse_dates, to_numbers

TIME_NAMES = ("time", "timestamp", "datetime", "date", "ds", "t", "step", "timestep", "frame", "period", "seconds")
CLOCK = re.compile(r"\d{1,2}:\d\d(:\d\d(\.\d+)?)?")
_OFFSET = r"(?<=\d\d:\d\d)((?::\d\d(?:\.\d+)?)?) ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"
_QUARTER = re.compile(r"(?P<year>\d{4})[ -]?Q(?P<quarter>[1-4])|Q(?P<first>[1-4])[ /-]?(?P<then>\d{4})", re.IGNORECASE)
WEEKS = "%G%V"
_WEEK = re.compile(r"\d{4}[ /-]?[Ww]\d\d?")
_WEEK_NUMBERS = r"^(\d{4})[ /-]?[Ww]?(\d\d?)$"
# Spellings that only a column known to hold times can have: elsewhere they are numbers or labels.
_COMPACT = {
    r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d": "%Y%m%d",
    r"(19|20)\d\d(0[1-9]|1[0-2])": "%Y%m",
    r"(19|20)\d\d(0[1-9]|[1-4]\d|5[0-3])": WEEKS,
    # Months are spelt the same way, and come first.
    r"\d{4}-(0[1-9]|1[0-2])": "ISO8601",
    r"\d{4}-(0[1-9]|[1-4]\d|5[0-3])": WEEKS,
}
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


def source_of(cells: pd.DataFrame) -> str:
    return cells.attrs.get("source", "The table")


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
    if _QUARTER.fullmatch(first) or _WEEK.fullmatch(first) or _spelt_as(first, _MONTHS):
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
    texts, first = column.astype(str), first_text(column)
    if _QUARTER.fullmatch(first):
        parts = texts.str.extract(_QUARTER).astype(float)
        months = 12 * (parts["year"].fillna(parts["then"]) - 1970) + 3 * parts["quarter"].fillna(parts["first"]) - 3
        return _complete(column, plain_times(pd.Index(months.to_numpy().astype("datetime64[M]")))), None
    compact = next((spelling for shape, spelling in _COMPACT.items() if texts.str.fullmatch(shape).all()), None)
    if _WEEK.fullmatch(first) or compact == WEEKS or (compact in ("%Y%m", "ISO8601") and usual_format == WEEKS):
        parts = texts.str.extract(_WEEK_NUMBERS).astype(float)
        return _complete(column, mondays(parts[0].to_numpy(), parts[1].to_numpy())), WEEKS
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
    offset = re.search(r"([+-]\d\d):?(\d\d)?$", texts.iloc[times.argmax()])
    return times.tz_localize("UTC").tz_convert(f"{offset[1]}:{offset[2] or '00'}" if offset else "UTC"), spelling


def to_steps(column: pd.Series) -> pd.Index:
    """Times that are no dates: numbers, or the seconds on a clock."""
    if not CLOCK.fullmatch(first_text(column)):
        return pd.Index(to_numbers(column, allow_missing=False))
    texts = column.astype(str)
    clocks = texts.where(texts.str.count(":") == 2, texts + ":00")
    return _complete(column, pd.Index(pd.to_timedelta(clocks, errors="coerce").dt.total_seconds()))


def mondays(years: np.ndarray, weeks: np.ndarray) -> pd.DatetimeIndex:
    """The first days of ISO weeks; NaT where a year has no such week."""
    fourth = pd.DatetimeIndex((years - 1970).astype("datetime64[Y]").astype("datetime64[us]")) + pd.Timedelta(days=3)
    days = fourth + pd.to_timedelta(7 * (weeks - 1) - fourth.day_of_week, unit="D")
    return days.where(days.isocalendar().week.to_numpy(float, na_value=np.nan) == weeks).as_unit("us")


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
