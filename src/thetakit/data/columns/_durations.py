"""Lengths of time, such as 34:10:00 or "1 day, 10:10:00", as seconds."""

import re

import numpy as np
import pandas as pd

from thetakit.data.columns._text import NOT_A_VALUE, fold

_DURATION = re.compile(r"(?:(-?\d{1,9}) days?,? \+?)?(-?)(\d{1,9}):([0-5]\d)(?::([0-5]\d(?:\.\d{1,9})?))?", re.ASCII)
# Up to this many times of day are slots, such as opening hours, and serve best as a category.
_MOST_SLOTS = 48


def holds_durations(column: pd.Series) -> bool:
    if column.dtype.kind == "m":
        return True
    if not any(_DURATION.fullmatch(fold(cell)) for cell in column.dropna().head(20)):
        return False
    texts = {fold(cell) for cell in column.dropna().unique()} - NOT_A_VALUE
    # Beside 1:02:10, the cell 59:30 may hold minutes or hours.
    if len({text.count(":") for text in texts}) > 1:
        return False
    seconds, unreadable = parse_durations(column)
    return not unreadable.any() and bool(len(texts) > _MOST_SLOTS or np.nanmax(seconds) > 86_400)


def parse_durations(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Seconds with NaN for missing values, and a mask of the cells that are neither."""
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(float, na_value=np.nan), np.zeros(len(column), bool)
    codes, distinct = pd.factorize(column)
    texts = [*map(fold, distinct), ""]
    seconds = np.array([_seconds(text) for text in texts])
    unreadable = np.isnan(seconds) & np.array([text not in NOT_A_VALUE for text in texts])
    return seconds[codes], unreadable[codes]


def _seconds(text: str) -> float:
    parts = _DURATION.fullmatch(text)
    if parts is None:
        return np.nan
    days, sign, hours, minutes, seconds = parts.groups("0")
    clock = 3600 * int(hours) + 60 * int(minutes) + float(seconds)
    return 86_400 * int(days) + (-clock if sign else clock)
