"""Dates and times, in the spelling that a column proves or that the person names."""

import datetime
import re

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_any_dtype
from pandas.tseries.api import guess_datetime_format

from thetakit.core.errors import InputError
from thetakit.core.library_warnings import silenced
from thetakit.data.columns._labels import label_text
from thetakit.data.columns._text import NOT_A_VALUE, cell_error, fold

_DAY_AND_MONTH = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d{2})(?!\d)", re.ASCII)
_CODES = {"YYYY": "%Y", "YY": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "DD": "%d", "D": "%d"}
_CLOCK_CODES = {"HH:MM:SS": "%H:%M:%S", "HH:MM": "%H:%M"}
# A two-digit year that would lie further ahead than this may well be one of the last century.
_YEARS_AHEAD = 10
# Spreadsheets count days from 1900; these are the years 1927 to 2119.
_DAY_NUMBER = re.compile(r"[1-7]\d{4}([.,]\d+)?")


def strftime_pattern(given: str) -> str:
    """The value of --date-format, which is written as DD/MM/YYYY or as %d/%m/%Y, in the second form."""
    codes = _CLOCK_CODES | _CODES
    pattern = given if "%" in given else re.sub("|".join(codes), lambda code: codes[code[0]], given.upper())
    try:
        pd.to_datetime(["2000"], format=pattern, errors="coerce")
    except (ValueError, re.error):
        pattern = ""
    if not re.search("%[YyG]", pattern):
        raise InputError(f"--date-format {given!r} is no format of dates. Write it like DD/MM/YYYY or %d/%m/%Y.")
    return pattern


def date_format(column: pd.Series) -> str | None:
    """The format of the column's dates, or None if its first value is no date. Refuses to guess at 01/02/2024."""
    first = _first_value(column)
    if given := _given_format(column, first):
        return given
    if re.match(r"\d{4}-\d\d(-\d\d|$)", first):
        return "ISO8601"
    if parts := _DAY_AND_MONTH.match(first):
        clock = _guess("2000-01-13" + first[parts.end() :])
        if clock is None:
            return None
        year = "%Y" if len(parts[4]) == 4 else "%y"
        order = ("%d", "%m") if _day_comes_first(column, parts[2]) else ("%m", "%d")
        return parts[2].join((*order, year)) + clock.removeprefix("%Y-%m-%d")
    if named_month := re.fullmatch(r"\d\d?([- ])[A-Za-z]{3}\1\d\d", first):
        return named_month[1].join(("%d", "%b", "%y"))
    guessed = None if first.isdigit() else _guess(first)
    return guessed if guessed and "%d" in guessed and "%y" in guessed.lower() else None


def parse_dates(
    column: pd.Series, spelling: str | None = None, latest_year: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The column as datetime64[us] in UTC with NaT for missing values, and a mask of the cells that are neither.

    Two-digit years fall in the hundred years that end with `latest_year`.
    """
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if is_datetime64_any_dtype(column):
        return pd.to_datetime(column, utc=True).to_numpy("datetime64[us]"), np.zeros(len(column), bool)
    spelling = spelling or date_format(column) or "ISO8601"
    codes, distinct = pd.factorize(column)
    texts = pd.Series([*(cell if isinstance(cell, str) else label_text(cell) for cell in distinct.tolist()), ""])
    dates = _parsed(texts, spelling)
    if "%B" in spelling or "%b" in spelling:  # May is both a whole month's name and a short one.
        other = spelling.replace("%B", "%b") if "%B" in spelling else spelling.replace("%b", "%B")
        dates = np.where(np.isnat(dates), _parsed(texts, other), dates)
    unreadable = np.isnat(dates)
    unreadable[unreadable] = [fold(text) not in NOT_A_VALUE for text in texts[unreadable]]
    dates = dates[codes]
    if "%y" in spelling:
        dates = _in_their_century(column, dates, column.attrs.get("latest_year", latest_year))
    return dates, unreadable[codes]


def to_dates(
    column: pd.Series, spelling: str | None = None, latest_year: int | None = None, *, allow_missing: bool = True
) -> np.ndarray:
    """datetime64[us] in UTC, with NaT for missing values. Any other cell is refused.

    `spelling` and `latest_year` are the training file's. They settle 01/02/45 in a file that does not.
    """
    if "date_format" in column.attrs:
        spelling = _given_format(column, _first_value(column)) or spelling
    dates, unreadable = parse_dates(column, spelling, latest_year)
    if spelling is not None and unreadable.any():
        dates, unreadable = parse_dates(column, None, latest_year)
    bad = unreadable if allow_missing else np.isnat(dates)
    if not bad.any():
        return dates
    if _DAY_NUMBER.fullmatch(str(column.iloc[bad.argmax()])):
        problem = "looks like a spreadsheet's day number. Format the column as dates, and save the file again."
    else:
        problem = "is not a date like the others. Write the dates as YYYY-MM-DD, or name their --date-format."
    raise cell_error(column, int(bad.argmax()), problem)


def with_plain_offsets(texts: pd.Series) -> pd.Series:
    """ISO times that end in Z or a number, where programs write UTC, GMT+01:00, +0100 CET or Z[Europe/London]."""
    if not texts.str.contains(r" [A-Z]{3}|UTC|GMT|\[").any():
        return texts
    texts = texts.str.replace(r"(Z|[+-]\d\d:?\d\d)(?: [A-Z]{3,5}|\[[\w/+-]+\])$", r"\1", regex=True)
    return texts.str.replace(r" ?(?:UTC|GMT)$", "Z", regex=True).str.replace(r"UTC|GMT", "", regex=True)


def _first_value(column: pd.Series) -> str:
    values = (label_text(cell) for cell in column.dropna().head(1000))
    return next((text for text in values if fold(text) not in NOT_A_VALUE), "")


def _given_format(column: pd.Series, first: str) -> str | None:
    """--date-format, for a column that is written like it. A file's other dates may be spelt otherwise."""
    given: str | None = column.attrs.get("date_format")
    if given is None:
        return None
    # A date with its day and month the other way round is a fault to be named, and no reason to guess.
    swapped = re.sub("%[dm]", lambda code: "%m" if code[0] == "%d" else "%d", given)
    patterns = [given, swapped] if _DAY_AND_MONTH.match(first) else [given]
    if any(not np.isnat(_parsed(pd.Series([first]), pattern)[0]) for pattern in patterns):
        return given
    # The format of the day serves for days with a time, too.
    parts = _DAY_AND_MONTH.match(first)
    if parts and parts.end() < len(first) and _given_format(column, parts[0]):
        clock = _guess("2000-01-13" + first[parts.end() :])
        return clock and given + clock.removeprefix("%Y-%m-%d")
    return None


def _parsed(texts: pd.Series, spelling: str) -> np.ndarray:
    # pandas reads these two words as the present moment, whatever the format.
    texts = texts.mask(texts.isin(("now", "today")))
    if spelling == "ISO8601":
        texts = with_plain_offsets(texts)
    try:
        return pd.to_datetime(texts, format=spelling, errors="coerce", utc=True).to_numpy("datetime64[us]")
    except (ValueError, OverflowError, re.error):  # A guess at text that only resembles a date.
        return np.full(len(texts), "NaT", "datetime64[us]")


def _guess(text: str) -> str | None:
    if len(text) >= 60 or not re.search(r"\d", text):
        return None
    # pandas recognises a twelve-hour clock only where its hour equals that of the 24-hour one.
    text = re.sub(r"(?i)\b\d\d?((?::\d\d){1,2} ?)[ap]m\b", r"10\1AM", text)
    try:
        with silenced():
            return guess_datetime_format(text)
    except (ValueError, ArithmeticError, re.error):
        return None


def _day_comes_first(column: pd.Series, separator: str) -> bool:
    numbers = pd.Series(column.dropna().unique()).astype(str).str.extract(_DAY_AND_MONTH)[[0, 2]].astype(float)
    if (numbers[0] > 12).any() or (numbers[2] > 12).any():
        return bool((numbers[0] > 12).sum() >= (numbers[2] > 12).sum())
    # Nobody writes the month first with points.
    if separator == "." or (numbers[0].dropna() == numbers[2].dropna()).all():
        return True
    day_first, month_first = (separator.join(order) for order in (("DD", "MM", "YYYY"), ("MM", "DD", "YYYY")))
    if not re.search(r"\d{4}", _first_value(column)[:10]):
        day_first, month_first = day_first[:-2], month_first[:-2]
    problem = (
        "may have the day or the month first, and no other date settles it. "
        f"Name the order with --date-format {day_first} or {month_first}."
    )
    raise cell_error(column, int(column.notna().argmax()), problem)


def _in_their_century(column: pd.Series, dates: np.ndarray, latest_year: int | None) -> np.ndarray:
    known = ~np.isnat(dates)
    years = np.where(known, dates.astype("datetime64[Y]").astype(np.int64), 0) + 1970
    if latest_year is None:
        if (far := years > datetime.date.today().year + _YEARS_AHEAD).any():
            year = years[far.argmax()]
            problem = (
                f"has a two-digit year, which would be taken as {year} and may be {year - 100}. "
                "Name the last year that can occur with --latest-year."
            )
            raise cell_error(column, int(far.argmax()), problem)
        return dates
    months = dates.astype("datetime64[M]")
    shift = (1200 * ((latest_year - years) // 100)).astype("timedelta64[M]")
    return (months + shift).astype("datetime64[us]") + (dates - months)
