"""A column of cells as numbers, dates or labels. The index holds row numbers, so a bad cell is named by its row."""

import re
import unicodedata
import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_bool_dtype, is_datetime64_any_dtype, is_numeric_dtype
from pandas.tseries.api import guess_datetime_format

from thetakit.core.errors import InputError

# What stands for a missing number or date. Among labels these are ordinary text: NA is Namibia.
NOT_A_VALUE = frozenset(
    {"", "?", ".", "-", "--", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "missing", "\\n", "<na>"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
_NUMBER = {
    mark: rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d{{1,3}})?"
    for mark, group in (".,", ",.")
}
_WITH_UNIT = re.compile(r"([-+]?)([$€£¥₹]?) ?([-+]?[\d.,' ]*\d) ?([$€£¥₹%]|(?<= )[^\W\d]{1,6}|)")
_ACCOUNTANTS_MINUS = re.compile(r"^\((.*\d.*)\)$|^(.*\d)-$")
_DAY_AND_MONTH = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d{2})(?!\d)")


def fold(text: object) -> str:
    """The form under which spellings that differ only in case, spacing or Unicode composition are equal."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())


def cell_error(column: pd.Series, position: int, problem: str) -> InputError:
    """The error for the cell at `position`; `problem` continues the sentence and gives the fix."""
    source, cell = column.attrs.get("source", "The table"), column.iloc[position]
    content = "an empty cell" if pd.isna(cell) else repr(str(cell)[:60])
    return InputError(f"{source}, row {column.index[position]}, column {column.name!r}: {content} {problem}")


def decimal_mark(cells: pd.DataFrame) -> str | None:
    """The decimal mark that the cells prove, such as "," for 12,5; a cell like 1,234 proves nothing."""
    texts = [pa.array(column.dropna().astype(str), pa.string()) for _, column in cells.items() if not _typed(column)]
    joined = pa.chunked_array(texts, pa.string())
    point, comma = (pc.match_substring_regex(joined, f"^{_NUMBER[mark]}$") for mark in ".,")
    votes = (pc.sum(pc.and_not(point, comma)).as_py() or 0) - (pc.sum(pc.and_not(comma, point)).as_py() or 0)
    return None if votes == 0 else "." if votes > 0 else ","


def parse_numbers(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The column as floats with NaN for gaps, and a mask of the cells that are neither numbers nor gaps."""
    if is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan), np.zeros(len(column), bool)
    if column.attrs.get("decimal") != ",":
        try:
            plain = pc.cast(pa.array(column, from_pandas=True), pa.float64())
            return plain.to_numpy(zero_copy_only=False), np.zeros(len(column), bool)
        except pa.ArrowException:
            pass
    codes, distinct = pd.factorize(column)
    texts = pd.Series([fold(cell).replace("−", "-") for cell in distinct] + [""])
    gap = texts.isin(NOT_A_VALUE).to_numpy()
    texts = _without_unit(texts.str.replace(_ACCOUNTANTS_MINUS, r"-\1\2", regex=True), gap)
    point, comma = (texts.str.fullmatch(_NUMBER[mark], flags=re.ASCII).to_numpy(bool) for mark in ".,")
    mark = column.attrs.get("decimal") if point.sum() == comma.sum() else "." if point.sum() > comma.sum() else ","
    if mark is None and (unclear := point & texts.str.contains(",").to_numpy(bool))[codes].any():
        problem = "may have a decimal comma or a thousands comma. Write the column without thousands separators."
        raise cell_error(column, int(unclear[codes].argmax()), problem)
    readable = comma if mark == "," else point
    digits = texts[readable].str.replace("[. ']" if mark == "," else "[, ']", "", regex=True).str.replace(",", ".")
    values = np.full(len(texts), np.nan)
    values[readable] = digits.astype(float)
    return values[codes], ~(readable | gap)[codes]


def to_numbers(column: pd.Series, *, allow_missing: bool = True, fix: str = "Correct or empty the cell.") -> np.ndarray:
    """Finite floats, with NaN for gaps. Takes decimal commas, thousands separators and a unit that all cells share."""
    values, unreadable = parse_numbers(column)
    bad = unreadable | (np.isinf(values) if allow_missing else ~np.isfinite(values))
    if bad.any():
        fix = fix if allow_missing else "Correct the cell or remove the row."
        raise cell_error(column, int(bad.argmax()), f"is not a finite number. {fix}")
    return values


def _without_unit(texts: pd.Series, gap: np.ndarray) -> pd.Series:
    if gap.all() or not _WITH_UNIT.fullmatch(texts[~gap].iloc[0]):
        return texts
    parts = texts.str.extract(f"^{_WITH_UNIT.pattern}$")
    units = (parts[1] + parts[3])[~gap]
    shared = units.notna().all() and units.nunique() == 1
    return (parts[0] + parts[2]).fillna("") if shared else texts


def date_format(column: pd.Series) -> str | None:
    """The format of the column's dates, or None if its first value is no date. Refuses to guess at 01/02/2024."""
    values = (str(cell) for cell in column.dropna().head(1000))
    first = next((text for text in values if fold(text) not in NOT_A_VALUE), "")
    if re.match(r"\d{4}-\d\d(-\d\d|$)", first):
        return "ISO8601"
    if parts := _DAY_AND_MONTH.match(first):
        clock = _guess("2000-01-13" + first[parts.end() :])
        year = "%Y" if len(parts[4]) == 4 else "%y"
        order = ("%d", "%m") if _day_comes_first(column, parts[2]) else ("%m", "%d")
        return clock and parts[2].join((*order, year)) + clock.removeprefix("%Y-%m-%d")
    guessed = _guess(first) if len(first) < 60 and not first.isdigit() else None
    return guessed if guessed and "%d" in guessed and "%y" in guessed.lower() else None


def _guess(text: str) -> str | None:
    # pandas recognises a twelve-hour clock only where its hour equals that of the 24-hour one.
    text = re.sub(r"(?i)\b\d\d?((?::\d\d){1,2} ?)[ap]m\b", r"10\1AM", text)
    with warnings.catch_warnings(action="ignore"):
        return guess_datetime_format(text)


def _day_comes_first(column: pd.Series, separator: str) -> bool:
    numbers = pd.Series(column.dropna().unique()).astype(str).str.extract(_DAY_AND_MONTH)[[0, 2]].astype(float)
    if (numbers[0] > 12).any() or (numbers[2] > 12).any():
        return bool((numbers[0] > 12).sum() >= (numbers[2] > 12).sum())
    # Nobody writes the month first with points.
    if separator == "." or (numbers[0].dropna() == numbers[2].dropna()).all():
        return True
    problem = "may have the day or the month first, and no other date settles it. Write the dates as YYYY-MM-DD."
    raise cell_error(column, int(column.notna().argmax()), problem)


def parse_dates(column: pd.Series, spelling: str | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The column as datetime64[us] in UTC with NaT for gaps, and a mask of the cells that are neither."""
    if is_datetime64_any_dtype(column):
        return pd.to_datetime(column, utc=True).to_numpy("datetime64[us]"), np.zeros(len(column), bool)
    spelling = spelling or date_format(column) or "ISO8601"
    codes, distinct = pd.factorize(column)
    texts = pd.Series([str(cell) for cell in distinct] + [""])
    dates = pd.to_datetime(texts, format=spelling, errors="coerce", utc=True)
    if "%B" in spelling or "%b" in spelling:  # May is both a whole month's name and a short one.
        other = spelling.replace("%B", "%b") if "%B" in spelling else spelling.replace("%b", "%B")
        dates = dates.fillna(pd.to_datetime(texts, format=other, errors="coerce", utc=True))
    unreadable = dates.isna().to_numpy(copy=True)
    unreadable[unreadable] = [fold(text) not in NOT_A_VALUE for text in texts[unreadable]]
    return dates.to_numpy("datetime64[us]")[codes], unreadable[codes]


def to_dates(column: pd.Series, *, allow_missing: bool = True) -> np.ndarray:
    """datetime64[us] in UTC, with NaT for gaps."""
    dates, unreadable = parse_dates(column)
    bad = unreadable if allow_missing else np.isnat(dates)
    if bad.any():
        raise cell_error(column, int(bad.argmax()), "is not a date like the others. Write the dates as YYYY-MM-DD.")
    return dates


def to_labels(column: pd.Series, known: Iterable[str] = ()) -> pd.Categorical:
    """Sorted text labels, with variants in case, spacing or a full stop merged; only an empty cell is missing.

    A label takes its spelling from `known` if it is there, and else from its commonest variant.
    """
    codes, distinct = pd.factorize(column)
    texts = [label_text(cell) for cell in distinct.tolist()]
    keys, known_keys = [fold(text) for text in texts], {fold(label): label for label in known}
    # Some published test sets, and some typists, end a label with a full stop.
    bare = {*keys, *known_keys} - {""}
    stopped = [key.endswith(".") and key[:-1] in bare and key not in known_keys for key in keys]
    keys = [key[:-1] if stop else key for key, stop in zip(keys, stopped, strict=True)]
    texts = [text[:-1] if stop else text for text, stop in zip(texts, stopped, strict=True)]
    counts = np.bincount(codes + 1, minlength=len(texts) + 1)[1:].tolist()
    # The last spelling of a key wins: the commonest, and in a tie the one in lower case.
    spelling = {key: text for _, text, key in sorted(zip(counts, texts, keys, strict=True)) if key}
    spelling.update({key: label for key, label in known_keys.items() if key in spelling})
    order = {key: code for code, key in enumerate(sorted(spelling))}
    recoded = np.array([order.get(key, -1) for key in keys] + [-1])[codes]
    return pd.Categorical.from_codes(recoded, [spelling[key] for key in order])


def label_text(cell: object) -> str:
    """A cell as a label, so that 196, 196.0, "196" and "196.0" are one label."""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    text = " ".join(unicodedata.normalize("NFC", str(cell)).split())
    return text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdigit() else text


def _typed(column: pd.Series) -> bool:
    return is_numeric_dtype(column) or is_bool_dtype(column) or is_datetime64_any_dtype(column)
