"""Deciding from its cells what kind of column each is."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_bool_dtype, is_datetime64_any_dtype, is_numeric_dtype

from thetakit.core.errors import InputError, listing, warn
from thetakit.data.columns import (
    DURATION,
    NOT_A_VALUE,
    NumberFormat,
    cell_error,
    date_format,
    fold,
    holds_durations,
    label_key,
    label_text,
    parse_dates,
    parse_numbers,
    read_numbers,
)
from thetakit.data.labels import known_label
from thetakit.data.schema import LARGEST_NUMBER, TRUTH, Column, read_levels
from thetakit.data.words import are_prose

# A leading zero, or more digits than a float holds.
_CODE = r"^(0\d+|\d{17,})$"
_SAMPLE = 5000
# Phrases that recur more often than this, on average, are the levels of a category. So are a handful of phrases.
_ROWS_A_TEXT, _FEWEST_TEXTS = 5, 20


def infer_column(cells: pd.Series) -> Column:
    """Refuses a column of numbers or dates with a few cells that are not, naming the first."""
    return _inferred(cells)[0]


def read_column(cells: pd.Series) -> tuple[Column, np.ndarray | pd.Categorical]:
    """What the column is, and its cells as that."""
    column, numbers = _inferred(cells)
    if numbers is None or column.number_format.largest > LARGEST_NUMBER or np.isinf(numbers).any():
        return column, column.read(cells)
    return column, numbers


def _inferred(cells: pd.Series) -> tuple[Column, np.ndarray | None]:
    """The column, and its numbers if they were read on the way."""
    if column := _by_type(cells) or _as_given_dates(cells):
        return column, None
    if is_numeric_dtype(cells) or cells.dtype.kind == "m":
        return _as_number(cells)
    texts = _as_text(cells)
    if not _start_with_plain_numbers(texts):
        sample = pc.unique(texts.drop_null()[:: max(1, len(cells) // _SAMPLE)]).to_pylist()
        sample = [text for text in map(str, sample) if fold(text) not in NOT_A_VALUE]
        if sample and not _are_mostly_numbers(sample):
            return _of_text(cells, sample), None
    if pc.any(pc.match_substring_regex(texts.cast(pa.large_string()), _CODE)).as_py():
        return as_category(cells), None
    return _as_number(cells)


def _by_type(cells: pd.Series) -> Column | None:
    if is_bool_dtype(cells):
        return Column(str(cells.name), "boolean")
    if is_datetime64_any_dtype(cells) or isinstance(cells.dtype, pd.PeriodDtype):
        return Column(str(cells.name), "date")
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return as_category(cells)
    if cells.dtype.kind == "c":
        raise cell_error(cells, 0, "is a complex number. Give its parts as two columns.")
    if cells.dtype.kind == "O" and not isinstance(cells.dtype, pd.StringDtype):
        _refuse_nested_values(cells)
    if cells.dtype.kind in "iu" and _lose_digits(cells):
        return as_category(cells)
    return None


def _lose_digits(integers: pd.Series) -> bool:
    """Whether some of the whole numbers are equal as floats. Only ids are that long and that close."""
    floats = integers.to_numpy(float, na_value=0)
    return bool(np.abs(floats).max() >= 2**53) and len(pd.unique(floats)) < integers.nunique()


def _as_text(cells: pd.Series) -> pa.Array:
    if isinstance(cells.dtype, pd.StringDtype):
        return pa.array(cells.array, from_pandas=True)
    texts = [None if missing else str(cell) for cell, missing in zip(cells, cells.isna(), strict=True)]
    try:
        return pa.array(texts, pa.large_string())
    except UnicodeError as error:
        broken = texts.index(error.object) if isinstance(error, UnicodeEncodeError) else 0
        raise cell_error(cells, broken, "is not valid text. Read the table again in its own encoding.") from None


def _of_text(cells: pd.Series, sample: list[str]) -> Column:
    if _have_digits(sample):
        if holds_durations(cells):
            return Column(str(cells.name), "number", number_format=NumberFormat(unit=DURATION))
        # The first cell may be the stray one.
        spelling = date_format(cells) or date_format(cells.iloc[1:])
        if spelling and _is_mostly(cells, *(parsed := parse_dates(cells, spelling)), "a date"):
            return _as_date(cells, spelling, parsed[0])
    column = as_category(cells)
    return Column(column.name, "boolean") if _are_answers(column.levels) else column


def as_category(cells: pd.Series) -> Column:
    """Levels in a pandas categorical's own order, or else sorted: by value if they are all numbers."""
    levels = read_levels(cells).categories.tolist()
    if isinstance(cells.dtype, pd.CategoricalDtype):
        given = cells.cat.categories.tolist()
        place = {label_key(level): at for at, level in enumerate(given)}
        place |= {label_text(level): at for at, level in enumerate(given)}
        levels.sort(key=lambda level: place.get(level, place.get(label_key(level), len(given))))
    elif all(re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", level) for level in levels):
        levels.sort(key=float)
    return Column(str(cells.name), "category", levels, letter_case=cells.attrs.get("letter_case"))


def is_free_text(column: Column, values: np.ndarray | pd.Categorical) -> bool:
    """Whether a column that was read as a category holds sentences, which its words describe better."""
    if not isinstance(values, pd.Categorical):
        return False
    filled = np.count_nonzero(values.codes >= 0)
    return len(column.levels) >= max(_FEWEST_TEXTS, filled / _ROWS_A_TEXT) and are_prose(column.levels)


def with_reference(column: Column, level: str) -> Column:
    if column.kind != "category":
        raise InputError(f"--reference needs a category, and {column.name!r} is a {column.kind}. Add --categorical.")
    reference = known_label(level, column.levels, f"level of {column.name!r} called")
    return replace(column, levels=list(dict.fromkeys([reference, *column.levels])))


def _refuse_nested_values(cells: pd.Series) -> None:
    nested = [isinstance(cell, list | dict | set | np.ndarray) or _is_blob(cell) for cell in cells]
    if any(nested):
        raise cell_error(cells, nested.index(True), "is not a single value. Leave the column out with --drop.")


def _is_blob(cell: object) -> bool:
    return isinstance(cell, bytes) and len(cell) > 64


def _start_with_plain_numbers(texts: pa.Array) -> bool:
    first = texts[:8]
    try:
        return first.cast(pa.float64()).null_count < len(first)
    except pa.ArrowException:
        return False


def _are_mostly_numbers(sample: list[str]) -> bool:
    if not _have_digits(sample):
        return False
    # Either decimal mark serves to tell numbers from words.
    trial = pd.Series(sample)
    trial.attrs = {"decimal": "."}
    return bool(parse_numbers(trial)[1].mean() <= 0.5)


def _have_digits(sample: list[str]) -> bool:
    return any(re.search(r"\d", text) for text in sample)


def _are_answers(levels: list[str]) -> bool:
    """Whether the levels are yes and no, or true and false, each in one wording."""
    if len(levels) > len(TRUTH) + len(NOT_A_VALUE):
        return False
    words = {fold(level) for level in levels} - NOT_A_VALUE
    # Beside yes alone, none is the other answer, and no missing value.
    if "none" in map(fold, levels) and len(words) < 2:
        return False
    # T beside t, or Y beside y, may be alleles or symbols.
    if len(words) < sum(fold(level) in words for level in levels):
        return False
    return words <= TRUTH.keys() and len({TRUTH[word] for word in words}) == len(words)


def _as_number(cells: pd.Series) -> tuple[Column, np.ndarray | None]:
    values, unreadable, written = read_numbers(cells)
    if unreadable.any():
        _refuse_other_spelling(cells, unreadable)
    if _is_mostly(cells, values, unreadable, "a number"):
        return Column(str(cells.name), "number", number_format=written), values
    return as_category(cells), None


def _refuse_other_spelling(cells: pd.Series, unreadable: np.ndarray) -> None:
    """Numbers with another decimal mark or currency than the rest must not make the column a category."""
    strays = pd.Series(cells[unreadable].unique())
    strays.attrs = {"decimal": "."}
    if cells.nunique() >= 10 and not parse_numbers(strays)[1].any():
        than = "--decimal says" if cells.attrs.get("decimal_given") else "the rest of the column"
        problem = f"has another decimal mark or unit than {than}. Write the numbers alike, or use --categorical."
        raise cell_error(cells, int(unreadable.argmax()), problem)


def _as_given_dates(cells: pd.Series) -> Column | None:
    """Dates that are known as such only from --date-format, such as 20240131 or 01/2024."""
    spelling = cells.attrs.get("date_format")
    if spelling is None or cells.dtype.kind == "m" or date_format(cells) != spelling:
        return None
    dates, unreadable = parse_dates(cells, spelling)
    if re.fullmatch("(%[Yymd])+", spelling):
        # Amounts may be read as such dates by chance, but then they differ in length.
        length = len(pd.Timestamp(0).strftime(spelling))
        lengths = {len(label_text(cell)) for cell in cells[~np.isnat(dates)].unique()}
        if lengths != {length} or unreadable.mean() > 0.05:
            return None
    if unreadable.any():
        raise cell_error(cells, int(unreadable.argmax()), "does not fit --date-format. Correct the cell or the format.")
    return Column(str(cells.name), "date", date_format=spelling, latest_year=cells.attrs.get("latest_year"))


def _as_date(cells: pd.Series, spelling: str, dates: np.ndarray) -> Column:
    days = pd.DatetimeIndex(dates).dropna()
    # Dates such as 01/01/2024 do not show the order, so a later file must show it.
    shows_order = not spelling.startswith("%d") or spelling[2] == "." or (days.day != days.month).any()
    latest_year = cells.attrs.get("latest_year")
    return Column(str(cells.name), "date", date_format=spelling if shows_order else None, latest_year=latest_year)


def _is_mostly(cells: pd.Series, values: np.ndarray, unreadable: np.ndarray, what: str) -> bool:
    if not unreadable.any():
        return True
    readable, strays = pd.Series(values).nunique(), cells[unreadable].unique()
    first, row = int(unreadable.argmax()), cells.index[unreadable.argmax()]
    # A few numbers and a word, as in 1, 2, 3, more, lose nothing as a category.
    if readable >= max(10, 4 * len(strays)) or (readable >= 10 and unreadable.mean() < 0.05):
        fix = "Correct or empty the cell, name its value in --missing, or name the column in --categorical."
        raise cell_error(cells, first, f"is not {what} like the rest of the column. {fix}")
    if unreadable.mean() < 0.05:
        message = f"{cells.name!r} is read as a category because of {listing(strays, 3)} (row {row}). Is that a slip?"
        warn("mixed-column", message, column=cells.name)
    return False
