"""Which columns of a long table tell its series apart."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from thetakit.core.errors import InputError, listing
from thetakit.data.columns import cell_error, fold, holds_numbers, parse_numbers, source_of, to_labels
from thetakit.io.tabular.cells import find_column

_ID_NAME = re.compile(r"(^|[\W_])(id|no|nbr|code|key|series|store|shop|item|sku|product|dept|site|station|meter)$")
_MOST_CANDIDATES, _FEWEST_ROWS_A_SERIES = 12, 4


def find_id_columns(cells: pd.DataFrame, times: pd.Index, free: Sequence[str]) -> list[str]:
    """Where most times repeat, the columns under which none does. A few repeats are slips, and no sign of series."""
    moments = pd.factorize(times)[0]
    repeats = np.bincount(moments)
    if (repeats[moments] > 1).mean() < 0.5:
        return []
    candidates = [name for name in free if _may_be_id(cells[name], repeats.max())][:_MOST_CANDIDATES]
    alone = [name for name in candidates if _tell_apart(cells, moments, [name])]
    # A shop's number and its name make the same series, and so the same codes.
    if len({pd.factorize(cells[name])[0].tobytes() for name in alone}) > 1:
        raise InputError(
            f"{source_of(cells)}: its times repeat, and each of {listing(alone)} could tell its series apart. "
            "Choose with --series."
        )
    found = alone[:1] or fewest_telling_apart(cells, moments, candidates)
    # In a log of orders, the customer and the product tell the rows apart too, but make no series.
    return found if found and len(cells) >= _FEWEST_ROWS_A_SERIES * len(cells[found].drop_duplicates()) else []


def fewest_telling_apart(cells: pd.DataFrame, moments: np.ndarray, candidates: list[str]) -> list[str]:
    """Those of `candidates` that it takes for no two rows to agree in them and in `moments`. None, if all fail."""
    if not _tell_apart(cells, moments, candidates):
        return []
    if alone := next((name for name in candidates if _tell_apart(cells, moments, [name])), None):
        return [alone]
    for name in reversed(list(candidates)):
        if _tell_apart(cells, moments, others := [other for other in candidates if other != name]):
            candidates = others
    return candidates


def _tell_apart(cells: pd.DataFrame, moments: np.ndarray, names: Sequence[str]) -> bool:
    keys = [moments, *(pd.factorize(cells[name])[0] for name in names)]
    return bool(names) and not pd.DataFrame(dict(enumerate(keys))).duplicated().any()


def _may_be_id(column: pd.Series, most_at_a_time: int) -> bool:
    if column.hasnans or not 1 < (distinct := column.nunique()) <= len(column) / 2:
        return False
    if not holds_numbers(column):
        return True
    named = bool(_ID_NAME.search(fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(column.name)))))
    return not (parse_numbers(column)[0] % 1).any() and (named or distinct == most_at_a_time)


def read_ids(cells: pd.DataFrame, names: Sequence[str]) -> pd.Series | None:
    """Each row's series. The ids of several columns are joined with a slash."""
    columns = [cells[find_column(cells, name)] for name in names]
    for column in columns:
        if column.hasnans:
            raise cell_error(column, int(column.isna().argmax()), "names no series. Fill it in, or remove the row.")
    if len(columns) == 1 and is_numeric_dtype(columns[0]):
        return columns[0].reset_index(drop=True)
    labels = [pd.Series(to_labels(column, report=True)) for column in columns]
    if len(labels) > 1:
        # A slash inside an id is doubled, so that two different pairs cannot give one text.
        first, *others = (label.astype(str).str.replace("/", "//") for label in labels)
        return first.str.cat(others, sep=" / ")
    return labels[0] if labels else None
