"""What all the parsers share."""

import re
import unicodedata

import pandas as pd

from thetakit.core.errors import InputError

# What stands for a missing number or date. Among labels these are ordinary text: NA is Namibia.
NOT_A_VALUE = frozenset(
    {"", "?", ".", "-", "--", "–", "—", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "missing", "\\n", "<na>"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
# Stands for a workbook's formula without a saved result. It is refused only if its column is used.
UNCALCULATED = "#UNCALCULATED!"


def fold(text: object) -> str:
    """The form under which names that differ only in case, spacing or Unicode composition are equal."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())


def bare(name: object) -> str:
    """A name without its case, spaces and punctuation, as it is compared with the usual names of columns."""
    return re.sub(r"[\W_]", "", fold(name))


def source_of(cells: pd.DataFrame | pd.Series) -> str:
    """What a message calls the table."""
    return cells.attrs.get("source", "The table")


def cell_error(column: pd.Series, position: int, problem: str) -> InputError:
    """The error for the cell at `position`; `problem` continues the sentence and gives the fix."""
    cell = column.iloc[position]
    place = f"{source_of(column)}, row {column.index[position]}, column {column.name!r}"
    if isinstance(cell, str) and cell == UNCALCULATED:
        fix = "Open the workbook, have it recalculate all formulas, and save it again."
        return InputError(f"{place} holds a formula without a saved result. {fix}")
    content = "an empty cell" if pd.isna(cell) is True else repr(str(cell)[:60])
    return InputError(f"{place}: {content} {problem}")
