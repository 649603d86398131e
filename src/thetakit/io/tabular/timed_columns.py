"""What long tables and dated series share: columns found by their usual names, times, and columns of numbers."""

import re
from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from thetakit.core.errors import InputError
from thetakit.data.calendar import days_apart, plain_times
from thetakit.data.columns import NOT_A_VALUE, cell_error, date_format, fold, parse_dates, parse_numbers, to_numbers
from thetakit.io.tabular.cells import read_cells

TIME_NAMES = ("time", "timestamp", "datetime", "date", "ds", "t", "step", "timestep", "frame", "period", "seconds")
CLOCK = re.compile(r"\d{1,2}:\d\d(:\d\d(\.\d+)?)?")
_OFFSET = r"(?<=\d\d:\d\d)((?::\d\d(?:\.\d+)?)?) ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"
_QUARTER = re.compile(r"(?P<year>\d{4})[ -]?Q(?P<quarter>[1-4])|Q(?P<first>[1-4])[ /-]?(?P<then>\d{4})", re.IGNORECASE)
# Spellings that only a column known to hold times can have: elsewhere they are numbers or labels.
_COMPACT = {r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d": "%Y%m%d", r"(19|20)\d\d(0[1-9]|1[0-2])": "%Y%m"}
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


def table_of(data: Any, encoding: str | None, sheet: str | None) -> pd.DataFrame:
    """The cells of a file, or a DataFrame with any index of dates or named index as columns."""
    if isinstance(data, str | PathLike):
        return read_cells(data, encoding=encoding, sheet=sheet)
    if encoding is not None or sheet is not None:
        raise InputError("encoding and sheet apply to files only. Leave them out.")
    frame = pd.DataFrame(data)
    if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex) or any(frame.index.names):
        frame = frame.reset_index(drop=frame.index.name in frame.columns)
    if frame.empty:
        raise InputError("The table has no rows.")
    return frame.rename(columns=str)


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
    if _QUARTER.fullmatch(first) or _spelt_as(first, _MONTHS):
        return True
    try:
        return date_format(column) is not None
    except InputError:  # Dates, but ambiguous ones.
        return True


def first_text(column: pd.Series) -> str:
    return next((str(cell) for cell in column.dropna().head(1000) if fold(cell) not in NOT_A_VALUE), "")


def to_times(column: pd.Series, usual_format: str | None = None) -> tuple[pd.Index, str | None]:
    """Dates or numbers, and the dates' format. `usual_format` settles whether the day or the month comes first."""
    if is_datetime64_any_dtype(column) or isinstance(column.dtype, pd.PeriodDtype):
        return _complete(column, plain_times(pd.Index(column))), None
    texts, first = column.astype(str), first_text(column)
    if _QUARTER.fullmatch(first):
        parts = texts.str.extract(_QUARTER).astype(float)
        months = 12 * (parts["year"].fillna(parts["then"]) - 1970) + 3 * parts["quarter"].fillna(parts["first"]) - 3
        return _complete(column, plain_times(pd.Index(months.to_numpy().astype("datetime64[M]")))), None
    if CLOCK.fullmatch(first):
        clocks = texts.where(texts.str.count(":") == 2, texts + ":00")
        return _complete(column, pd.Index(pd.to_timedelta(clocks, errors="coerce").dt.total_seconds())), None
    compact = next((spelling for shape, spelling in _COMPACT.items() if texts.str.fullmatch(shape).all()), None)
    if compact is None and not holds_dates(column):
        return pd.Index(to_numbers(column, allow_missing=False)), None
    try:
        spelling = compact or _spelt_as(first, _MONTHS) or date_format(column)
    except InputError:
        if usual_format is None or not usual_format.startswith(("%d", "%m")):
            raise
        spelling = usual_format
    times = _complete(column, pd.DatetimeIndex(parse_dates(column, spelling)[0]))
    if not re.search(_OFFSET, first):
        return times, spelling
    if not days_apart(times):
        return times.tz_localize("UTC"), spelling
    return to_times(texts.str.replace(re.compile(_OFFSET), r"\1", regex=True), usual_format)


def _spelt_as(text: str, spellings: dict[str, str]) -> str | None:
    fitting = (spelling for shape, spelling in spellings.items() if re.fullmatch(shape, text))
    return next((spelling for spelling in fitting if not parse_dates(pd.Series([text]), spelling)[1][0]), None)


def _complete(column: pd.Series, times: pd.Index) -> pd.Index:
    if times.hasnans:
        problem = "is not a time like the others. Write dates as YYYY-MM-DD, or remove the row."
        raise cell_error(column, int(times.isna().argmax()), problem)
    return times


def holds_numbers(column: pd.Series) -> bool:
    """Whether most filled cells are numbers, so that any other cell is a slip to be named."""
    if is_datetime64_any_dtype(column):
        return False
    values, unreadable = parse_numbers(column)
    return bool(np.isfinite(values).sum() > unreadable.sum())


def is_row_counter(column: pd.Series) -> bool:
    """Whether this is the unnamed index that pandas and R write."""
    return bool(re.fullmatch(r"column0|unnamed: 0", fold(column.name))) and column.attrs.get("header", True)
