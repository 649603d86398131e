"""Numbers as people write them: with either decimal mark, thousands separators, a unit or a percent sign."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_numeric_dtype, is_scalar

from thetakit.core.errors import InputError
from thetakit.data.columns._durations import parse_durations
from thetakit.data.columns._text import NOT_A_VALUE, cell_error, fold
from thetakit.data.columns._units import PERCENT, conversion, is_currency, split_amount

# The unit of a column of lengths of time, which are read as seconds.
DURATION = "h:mm:ss"

_MOST_CELLS_TRIED = 5000
_OTHER_MARK = {".": ",", ",": "."}
# Thousands are grouped in threes, or as in India: 12,34,567.
_NUMBER = {
    mark: rf"^[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+|[1-9]\d?(?:{re.escape(group)}\d\d)+"
    rf"{re.escape(group)}\d{{3}})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d{{1,3}})?$"
    for mark, group in ((".", ","), (",", "."))
}
_EITHER_MARK = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
# A raised digit must not become an ordinary one, which Unicode's normal form would make it.
_PLAIN_SIGNS = str.maketrans({"−": "-", "–": "-", "’": "'", "¹": "^1", "²": "^2", "³": "^3"})


@dataclass(frozen=True)
class NumberFormat:
    """How a column of numbers was written. A run saves it, and reads new files by it."""

    # "." or ",", or None if no cell showed it.
    decimal: str | None = None
    # Whether the other mark separated thousands.
    thousands: bool = False
    # What the numbers count, such as "kg", "$" or "%"; empty for bare numbers. With None nothing is known of it, and
    # the digits are taken as they stand.
    unit: str | None = ""
    # The greatest magnitude, by which 35 is told from 0.35 where only one of two files has percent signs.
    largest: float = 0.0


UNRECORDED = NumberFormat(unit=None)


def read_numbers(column: pd.Series, saved: NumberFormat | None = None) -> tuple[np.ndarray, np.ndarray, NumberFormat]:
    """Floats with NaN for missing values, a mask of the cells that are neither, and the format that was used.

    35% is 0.35. Given the training file's format, other units are converted to its unit, or refused.
    """
    if column.dtype.kind == "m" or (saved is not None and saved.unit == DURATION):
        return *parse_durations(column), NumberFormat(unit=DURATION)
    unreadable = np.zeros(len(column), bool)
    if is_numeric_dtype(column):
        values, found, units = column.to_numpy(float, na_value=np.nan), NumberFormat(), None
    elif (plain := _plain_numbers(column)) is not None:
        (values, found), units = plain, None
    else:
        values, unreadable, found, units = _written_numbers(column, saved)
    if units is not None:
        wanted = _usual_unit(units[~np.isnan(values)]) if saved is None else saved.unit
        values, unreadable = _in_unit(column, values, unreadable, units, wanted, saved)
        found = replace(found, unit=wanted)
    if saved is None:
        return values, unreadable, replace(found, largest=_largest(values))
    if saved.unit == PERCENT:
        _check_fractions(column, values if units is None else np.where(units == "", values, np.nan), saved)
    return values, unreadable, saved


def parse_numbers(column: pd.Series, saved: NumberFormat | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Floats with NaN for missing values, and a mask of the cells that are neither."""
    return read_numbers(column, saved)[:2]


def holds_numbers(column: pd.Series) -> bool:
    """Whether most filled cells are numbers, so that any other cell is a slip to be named."""
    filled = column.dropna()
    if filled.empty or column.dtype.kind == "M" or not is_scalar(filled.iloc[0]):
        return False
    try:
        values, unreadable = parse_numbers(filled.iloc[:: len(filled) // _MOST_CELLS_TRIED + 1])
    except InputError:  # Numbers whose decimal mark is in doubt are refused later, if the column is used.
        return True
    return bool(np.isfinite(values).sum() > unreadable.sum())


def number_format(column: pd.Series) -> NumberFormat:
    """What to save of a training file's column, and to give to `to_numbers` with later files."""
    return read_numbers(column)[2]


def to_numbers(
    column: pd.Series,
    saved: NumberFormat | None = None,
    *,
    allow_missing: bool = True,
    fix: str = "Correct or empty the cell.",
) -> np.ndarray:
    """Finite floats, with NaN for missing values. Any other cell is refused."""
    values, unreadable = parse_numbers(column, saved)
    bad = unreadable | (np.isinf(values) if allow_missing else ~np.isfinite(values))
    if bad.any():
        fix = fix if allow_missing else "Correct the cell or remove the row."
        what = "a length of time such as 1:30:00" if saved is not None and saved.unit == DURATION else "a finite number"
        raise cell_error(column, int(bad.argmax()), f"is not {what}. {fix}")
    return values


def decimal_mark(columns: Iterable[pa.Array | pa.ChunkedArray]) -> str | None:
    """The decimal mark that columns of text prove, such as "," for 12,5. A cell like 1,234 proves nothing."""
    chunks = [chunk for cells in columns for chunk in pa.chunked_array(cells.cast(pa.large_string())).chunks]
    if not chunks:
        return None
    texts = pc.utf8_trim(pa.concat_arrays(chunks).drop_null(), " $€£%\u00a0")
    point, comma = (_matches(texts, _NUMBER[mark]) for mark in ".,")
    for_point, for_comma = np.count_nonzero(point & ~comma), np.count_nonzero(comma & ~point)
    # Where both marks are common, some column holds lists or versions, and says nothing about the others.
    if max(for_point, for_comma) <= 4 * min(for_point, for_comma):
        return None
    return "." if for_point > for_comma else ","


def _plain_numbers(column: pd.Series) -> tuple[np.ndarray, NumberFormat] | None:
    """The quick way, for numbers as programs write them."""
    if column.attrs.get("decimal_given") and column.attrs["decimal"] == ",":
        return None
    try:
        texts = pa.array(column.array, from_pandas=True)
        if not (pa.types.is_string(texts.type) or pa.types.is_large_string(texts.type)):
            return None
        values = texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        return None
    mark = column.attrs.get("decimal")
    if mark == ".":
        return values, NumberFormat(mark, bool(column.attrs.get("decimal_given")))
    pointed = texts.filter(pc.match_substring(texts, "."))
    if not len(pointed):
        return values, NumberFormat(mark, bool(column.attrs.get("decimal_given")))
    return None if _matches(pointed, _EITHER_MARK).all() else (values, NumberFormat("."))


def _written_numbers(
    column: pd.Series, saved: NumberFormat | None
) -> tuple[np.ndarray, np.ndarray, NumberFormat, np.ndarray | None]:
    """The values as their digits stand, which cells are unreadable, the marks, and each cell's unit."""
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:  # Lists.
        codes, distinct = pd.factorize(column.astype(str))
    # The last entry serves the empty cells, whose code is -1.
    cells = [*distinct.tolist(), ""]
    digits, units, missing = _digits_and_units(cells)
    fits = {mark: _matches(digits, _NUMBER[mark]) for mark in ".,"}
    # A Python number in a column of text has no spelling to be judged by.
    typed = np.array([isinstance(cell, float | Decimal) for cell in cells])
    mark = _decimal_mark_of(column, codes, digits, {mark: fit & ~typed for mark, fit in fits.items()}, saved)
    readable = fits[mark or "."] & ~typed
    written = digits.filter(readable)
    thousands = _matches(written, f"[{_OTHER_MARK[mark or '.']}]").any() or column.attrs.get("decimal_given")
    written = pc.replace_substring_regex(written, f"[{_OTHER_MARK[mark or '.']} ']", "")
    values = np.full(len(cells), np.nan)
    values[readable] = pc.replace_substring(written, ",", ".").cast(pa.float64()).to_numpy()
    values[typed] = [cell for cell in cells if isinstance(cell, float | Decimal)]
    units[np.isnan(values)] = ""
    unreadable = ~(readable | typed | missing)
    return values[codes], unreadable[codes], NumberFormat(mark, bool(thousands)), units[codes] if units.any() else None


def _digits_and_units(cells: list[object]) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    texts = [str(cell).encode(errors="replace").decode() for cell in cells]
    units, missing = np.full(len(texts), "", object), np.zeros(len(texts), bool)
    doubtful, priced = [], False
    for at in np.flatnonzero(~_matches(pa.array(texts), r"^[-+]?[\d.,]*\d$")):
        text = " ".join(unicodedata.normalize("NFKC", texts[at].translate(_PLAIN_SIGNS)).split())
        missing[at] = fold(text) in NOT_A_VALUE
        texts[at], units[at], may_be_code = split_amount(text) or (text, "", False)
        if may_be_code:
            doubtful.append(at)
            priced = priced or bool(re.search(r"[.,]\d\d$", texts[at]))
    if not priced:
        for at in doubtful:
            texts[at] = ""
    return pa.array(texts), units, missing


def _decimal_mark_of(
    column: pd.Series, codes: np.ndarray, digits: pa.Array, fits: dict[str, np.ndarray], saved: NumberFormat | None
) -> str | None:
    """The flag decides, then the column, then the rest of the file, then the training file."""
    of_file: str | None = column.attrs.get("decimal")
    if column.attrs.get("decimal_given"):
        return of_file
    if fits["."].sum() != fits[","].sum():
        return "." if fits["."].sum() > fits[","].sum() else ","
    unclear = fits["."] & _matches(digits, _EITHER_MARK)
    if of_file is not None or not unclear.any():
        return of_file
    has_comma = _matches(digits, ",")
    written = "," if (unclear & has_comma).any() else "."
    if saved is not None and saved.decimal is not None:
        if saved.decimal == written or saved.thousands:
            return saved.decimal
    elif written == ".":
        # Whatever writes 850 without decimals does not write 1.25 as 1.250.
        padded = (unclear & _matches(digits, "0$")).any() and _matches(digits, r"^[-+]?[1-9]\d{0,2}$").any()
        if saved == UNRECORDED or not (padded or column.attrs.get("separator") == ";"):
            return "."
    name = "comma" if written == "," else "point"
    problem = f"may have a decimal {name} or a thousands {name}. Add --decimal point or --decimal comma."
    raise cell_error(column, int((unclear & (has_comma == (written == ",")))[codes].argmax()), problem)


def _usual_unit(units: np.ndarray) -> str:
    return Counter(units.tolist()).most_common(1)[0][0] if len(units) else ""


def _in_unit(
    column: pd.Series,
    values: np.ndarray,
    unreadable: np.ndarray,
    units: np.ndarray,
    wanted: str | None,
    saved: NumberFormat | None,
) -> tuple[np.ndarray, np.ndarray]:
    values, unreadable = values.copy(), unreadable.copy()
    codes, names = pd.factorize(units)
    usual = _usual_unit(units[units != ""])
    for code, unit in enumerate(names):
        rows = (codes == code) & ~np.isnan(values)
        if wanted is None:
            factor = 1.0 if unit == usual else None
        elif saved is not None and (not unit or (not wanted and unit == usual and is_currency(unit))):
            # A workbook holds bare numbers where its export shows signs.
            factor = 1.0
        elif saved is not None and not wanted and unit == PERCENT:
            _check_percentages(column, np.where(rows, values, np.nan), saved)
            factor = 1.0
        else:
            factor = conversion(unit, wanted)
        if factor is not None:
            values[rows] = values[rows] * factor / (100 if unit == PERCENT and wanted is not None else 1)
            continue
        # Nothing is the same in every unit.
        rows &= (values != 0) | bool(unit)
        if saved is not None and wanted is not None and rows.any():
            training = f"was in {wanted!r}" if wanted else "had no unit"
            problem = f"is in {unit!r}, but in training the column {training}. Write the numbers as they were there."
            raise cell_error(column, int(rows.argmax()), problem)
        values[rows], unreadable[rows] = np.nan, True
    return values, unreadable


def _check_fractions(column: pd.Series, bare: np.ndarray, saved: NumberFormat) -> None:
    if saved.largest and (too_large := np.abs(bare) > 3 * saved.largest).any():
        problem = (
            f"has no percent sign, but in training the column held percentages up to {100 * saved.largest:g}%. "
            "Write 35% with its sign, or as 0.35."
        )
        raise cell_error(column, int(too_large.argmax()), problem)


def _check_percentages(column: pd.Series, percentages: np.ndarray, saved: NumberFormat) -> None:
    if saved.largest > 1 and _largest(percentages) / 100 < saved.largest / 10:
        problem = (
            f"has a percent sign, but in training the column held bare numbers up to {saved.largest:g}, so 35% may "
            "stand for 35 or for 0.35. Write the numbers as they were there."
        )
        raise cell_error(column, int(np.isnan(percentages).argmin()), problem)


def _largest(values: np.ndarray) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)
