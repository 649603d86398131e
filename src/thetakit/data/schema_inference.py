"""Deciding from its cells what kind of column each is, and which merely identify rows."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_datetime64_any_dtype, is_numeric_dtype

from thetakit.core.errors import InputError, listing, unknown_name, warn
from thetakit.data.columns import NOT_A_VALUE, cell_error, date_format, fold, label_text, parse_dates, parse_numbers
from thetakit.data.schema import TRUTH, Column, read_levels

# A leading zero, or more digits than a float holds.
_CODE = r"0\d+|\d{17,}"
_ID_NAME = re.compile(r"(.*[\W_])?(id|uuid|key|index|idx|rownames?|row|unnamed)([\W_].*)?|no\.?|nr\.?|#")
# Letter case tells "orderId" from "paid", though not surely enough to leave a column out.
_CAMEL_ID_NAME = re.compile(r"ID[a-z].*|[Ii]d[A-Z].*|.*[a-z]I[Dd]")
_FEWEST_ROWS = 20


def infer_column(cells: pd.Series) -> Column:
    """Refuses a column of numbers or dates with a few cells that are not, naming the first."""
    name = str(cells.name)
    if is_bool_dtype(cells):
        return Column(name, "boolean")
    if is_datetime64_any_dtype(cells):
        return Column(name, "date")
    if is_numeric_dtype(cells):
        return Column(name, "number")
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return as_category(cells)
    if cells.dtype == object:
        nested = cells.map(lambda cell: isinstance(cell, list | dict | np.ndarray))
        if nested.any():
            raise cell_error(cells, int(nested.argmax()), "is not a single value. Leave the column out with --drop.")
    sample = cells.dropna().iloc[:: max(1, len(cells) // 5000)].drop_duplicates().astype(str)
    sample = sample[[fold(text) not in NOT_A_VALUE for text in sample]]
    if len(sample) and all(fold(text) in TRUTH for text in sample.head(50)):
        levels = {fold(level) for level in read_levels(cells).categories} - NOT_A_VALUE
        if levels <= TRUTH.keys() and len({TRUTH[level] for level in levels}) == len(levels):
            return Column(name, "boolean")
    if not len(sample) or parse_numbers(sample)[1].mean() <= 0.5:
        values, unreadable = parse_numbers(cells)
        if cells.astype(str).str.fullmatch(_CODE).any() or not _is_mostly(cells, values, unreadable, "a number"):
            return as_category(cells)
        return Column(name, "number")
    # The first cell may be the stray one.
    spelling = date_format(cells) or date_format(cells.iloc[1:])
    if spelling and _is_mostly(cells, *parse_dates(cells, spelling), "a date"):
        return Column(name, "date", date_format=spelling)
    return as_category(cells)


def _is_mostly(cells: pd.Series, values: np.ndarray, unreadable: np.ndarray, what: str) -> bool:
    if not unreadable.any():
        return True
    readable, strays = pd.Series(values).nunique(), cells[unreadable].unique()
    if readable >= max(10, 4 * len(strays)):
        fix = "Correct or empty the cell, or name the column in --categorical."
        raise cell_error(cells, int(unreadable.argmax()), f"is not {what} like the rest of the column. {fix}")
    if unreadable.mean() < 0.05:
        row = cells.index[unreadable.argmax()]
        message = f"{cells.name!r} is read as a category because of {listing(strays, 3)} (row {row}). Is that a slip?"
        warn("mixed-column", message, column=cells.name)
    return False


def as_category(cells: pd.Series) -> Column:
    """Levels in a pandas categorical's own order, or else sorted: by value if they are all numbers."""
    levels = list(read_levels(cells).categories)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        place = {fold(label_text(level)): at for at, level in enumerate(cells.cat.categories)}
        levels.sort(key=lambda level: place[fold(level)])
    elif not (values := pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce")).isna().any():
        levels = [levels[at] for at in np.argsort(values.to_numpy(float), kind="stable")]
    return Column(str(cells.name), "category", levels)


def with_reference(column: Column, level: str) -> Column:
    if column.kind != "category":
        raise InputError(f"--reference needs a category, and {column.name!r} is a {column.kind}. Add --categorical.")
    matches = [known for known in column.levels if fold(known) == fold(label_text(level))]
    if not matches:
        raise unknown_name(f"level of {column.name!r} called", level, column.levels)
    return replace(column, levels=list(dict.fromkeys(matches + column.levels)))


def identifies_rows(column: Column, values: pd.Series) -> bool:
    """Whether the column is an id, and so of no use for new rows. Warns of one that only may be."""
    name, known = fold(column.name), values.dropna()
    named = bool(_ID_NAME.fullmatch(name))
    if column.kind == "category":
        return len(known) >= (5 if named else _FEWEST_ROWS) and len(column.levels) > 0.9 * len(known)
    if column.kind != "number" or len(known) < 3 or (known % 1).any():
        return False
    hinted = name.startswith("id") or name.endswith("id")
    if not (named or hinted or known.head(1000).is_unique):
        return False
    distinct, span = known.nunique(), float(known.max()) - float(known.min()) + 1
    unique = distinct > 0.95 * len(known)
    # Measurements repeat about n² / (2·span) times or more. Serial numbers do not, even shuffled or with gaps.
    counting = span < 2 * len(known) or 4 * (len(known) - distinct) + 20 < len(known) ** 2 / (2 * span)
    if unique and (named or (hinted and (counting or known.is_monotonic_increasing))):
        return True
    # pandas and R write their row numbers under an empty name.
    if unique and counting and name == "column0" and values.attrs.get("header"):
        return True
    suspect = (counting and len(known) >= 50) or _CAMEL_ID_NAME.fullmatch(column.name)
    if (unique and suspect) or (named and distinct > 2):
        fix = "Leave it out with --drop" + ("." if unique else ", or name it in --categorical.")
        warn("id-column", f"{column.name!r} looks like an id, but is used as a number. {fix}", column=column.name)
    return False
