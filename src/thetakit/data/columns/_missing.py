"""Values that stand for a missing one, such as -999: those that a person declares, and those that show themselves."""

import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype

from thetakit.core.errors import InputError, listing
from thetakit.data.columns._labels import label_key
from thetakit.data.columns._numbers import parse_numbers

# What surveys and instruments write: nines, their neighbours (98, 777), the 999.25 of well logs, the ends of an
# integer type, and the huge fill values of NetCDF and rasters.
_CODE = re.compile(
    r"-?(?:9+|9+[5-8]|9{2,}\.9+|9\.9{3,}|([678])\1+|999\.25|3276[78]|65535|214748364[78]|[\d.]+e\+[23]\d)", re.ASCII
)
_OFTEN = 5
# Amounts such as incomes thin out slowly, so a cap such as 99999 may lie several times past the next value.
_GAP_IN_A_LONG_TAIL = 7
_MOST_COLUMNS_NAMED = 3


def blank_missing(column: pd.Series, missing: Sequence[str]) -> pd.Series:
    """The column without the values in `missing`. An entry COLUMN=VALUE holds for that column alone."""
    if not (keys := _declared(str(column.name), missing)):
        return column
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError):  # Lists hold no single value that could be missing.
        return column
    declared = np.array([*(_key(cell) in keys for cell in distinct.tolist()), False])[codes]
    if any(map(_CODE.fullmatch, keys)):
        # A code is also found where it has a unit, a thousands separator or the rounding of a 32-bit float.
        with suppress(InputError):
            places, numbers = pd.factorize(parse_numbers(column)[0], use_na_sentinel=False)
            declared |= np.array([_written(number) in keys for number in numbers.tolist()])[places]
    if not declared.any():
        return column
    # As floats, large whole numbers would lose digits.
    return (column.convert_dtypes() if is_integer_dtype(column) else column).mask(declared)


def refuse_missing_codes(numbers: Mapping[str, np.ndarray], source: str, missing: Sequence[str]) -> None:
    """Stop if columns of `numbers` hold `missing_codes`, with all the flags that settle it.

    `missing` is --missing, whose entries `none` and COLUMN=none say that the values are real.
    """
    columns_of: dict[float, list[str]] = defaultdict(list)
    for name, values in numbers.items():
        if "none" not in _declared(name, missing):
            for code in missing_codes(values):
                columns_of[code].append(name)
    if not columns_of:
        return
    as_missing = [flag for code, names in columns_of.items() for flag in _flags_for(code, names, numbers)]
    names = list(dict.fromkeys(name for names in columns_of.values() for name in names))
    as_real = ["none"] if len(names) > _MOST_COLUMNS_NAMED else [f"{name}=none" for name in names]
    code, (name, *_) = next(iter(columns_of.items()))
    rest = numbers[name][~np.isin(numbers[name], list(columns_of))]
    others = f" So it is in {listing(names[1:], 4)}." if names[1:] else ""
    raise InputError(
        f"{source}: {name!r} is {_written(code)} in {np.count_nonzero(numbers[name] == code):,} of the rows, far from "
        f"its other values of {np.nanmin(rest):g} to {np.nanmax(rest):g}.{others} If that stands for a missing value, "
        f"add {_as_flags(as_missing)}. If it is a real value, add {_as_flags(as_real)}."
    )


def missing_codes(values: np.ndarray) -> list[float]:
    """The values that are written like a code, or come often, and lie far outside all the others.

    0 and -1 are never among them, since a column may well pile up there.
    """
    values = values[np.isfinite(values)]
    if not len(values) or not _may_hold_codes(values):
        return []
    distinct, counts = np.unique(values, return_counts=True)
    # Codes lie at the ends, and a survey has a few of them: refused, unknown, not asked.
    ends = sorted({*distinct[:_OFTEN].tolist(), *distinct[-_OFTEN:].tolist()})
    suspects = [value for value in ends if _is_written_like_a_code(value) or _is_repeated_code(value, values)]
    ordinary = ~np.isin(distinct, suspects)
    if ordinary.sum() < 2:
        return []
    codes = [value for value in suspects if _lies_apart(value, values, distinct[ordinary], counts[ordinary])]
    return codes if any(_is_repeated_code(code, values) for code in codes) else []


def _may_hold_codes(values: np.ndarray) -> bool:
    """Most columns are cleared by their two ends, without being sorted."""
    low, high = values.min(), values.max()
    return _is_written_like_a_code(low) or _is_written_like_a_code(high) or _is_repeated_code(low, values)


def _is_repeated_code(value: float, values: np.ndarray) -> bool:
    """The less a value looks like a code, the more often it must come to be more than chance."""
    if _is_written_like_a_code(value):
        return bool(np.count_nonzero(values == value) >= (1 if value <= -99 else 2 if value > 99 else _OFTEN))
    return bool(value < -1 and value == values.min() and np.count_nonzero(values == value) >= _OFTEN)


def _is_written_like_a_code(value: float) -> bool:
    return _CODE.fullmatch(_written(value)) is not None


def _lies_apart(value: float, values: np.ndarray, others: np.ndarray, counts: np.ndarray) -> bool:
    """`others` are the distinct ordinary values, in order, and `counts` how often each comes."""
    low, high = others[0], others[-1]
    gap = max(low - value, value - high) / (high - low)
    if not _is_written_like_a_code(value):
        return bool(gap > 3 and len(others) >= 20)
    # Among many different values, the same one again and again needs less room round it to stand out.
    is_spike = abs(value) >= 99 and len(others) >= 20 and np.count_nonzero(values == value) >= _OFTEN
    if value < 0:
        # The only negative value among amounts is a code, however wide their range.
        return bool(
            gap > (0.2 if is_spike and value < 1.5 * low else 0.7)
            or (low >= -1 and len(others) >= 10 and counts.sum() >= 50)
        )
    if value < low or np.mean([_written(other).endswith("9") for other in others[others != 0][-20:]]) > 0.5:  # Prices.
        return False
    if value == 9:
        return bool(gap >= 1 and low in (0, 1) and (np.diff(others) == 1).all())
    median = others[np.searchsorted(np.cumsum(counts), counts.sum() / 2)]
    has_long_tail = len(others) >= 10 and high - low > 4 * (median - low)
    return bool(gap >= (_GAP_IN_A_LONG_TAIL if has_long_tail else 0.5 if is_spike else 1))


def _flags_for(code: float, names: list[str], numbers: Mapping[str, np.ndarray]) -> list[str]:
    """The code for the whole table, unless it may be an id or an ordinary value of another column."""
    others = [values for name, values in numbers.items() if name not in names]
    elsewhere = any(code in values and np.nanmin(values) < code < np.nanmax(values) for values in others)
    if not elsewhere and (code < 0 or len(names) > _MOST_COLUMNS_NAMED):
        return [_written(code)]
    return [f"{name}={_written(code)}" for name in names]


def _as_flags(entries: list[str]) -> str:
    return " ".join(f"--missing {shlex.quote(entry)}" for entry in entries)


def _written(value: float) -> str:
    # Seven digits are all that a 32-bit float has of 999.9.
    return f"{value:.0f}" if value % 1 == 0 and abs(value) < 1e16 else f"{value:.7g}"


def _declared(name: str, missing: Sequence[str]) -> set[str]:
    """The entries of --missing that hold for the column `name`."""
    keys = set()
    for entry in map(str, missing):
        named, _, value = entry.rpartition("=")
        keys.add(_key(value if named.strip().casefold() == name.casefold() else entry))
    return keys


def _key(value: object) -> str:
    text = str(value).replace(",", ".")
    return text if _CODE.fullmatch(text) else label_key(text)
