"""Tables with one row a user or an item: titles to show, and features to learn from."""

from typing import Any

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing
from thetakit.core.progress import say
from thetakit.data.columns import cell_error, fold, label_text, parse_numbers, to_labels, to_numbers
from thetakit.data.id_codes import positions
from thetakit.data.tags import has_tags
from thetakit.io.tabular.ratings import read_ids, usual_columns

# Whole numbers with so few values are usually codes, such as an occupation or an age band.
_MOST_CODES = 25
_FEWEST_TO_TELL_NAMES = 20


def by_id(cells: pd.DataFrame, role: str, ratings_column: str) -> tuple[np.ndarray, pd.DataFrame]:
    """The ids, and the other columns. The id column is named as in the ratings, or as usual, or comes first."""
    same = [name for name in cells.columns if cells.attrs["header"] and fold(name) == fold(ratings_column)]
    plain = [name for name in cells.columns if fold(name) == "id"]
    name = next(iter([*same, *plain, *usual_columns(cells, role), *cells.columns]))
    if len(cells.columns) < 2:
        raise InputError(f"{cells.attrs['source']} has only one column. It needs the {role} id and more beside it.")
    cells = cells.drop_duplicates()
    ids = pd.Series(read_ids(cells[name]))
    if (repeated := ids.duplicated()).any():
        raise cell_error(cells[name], int(repeated.argmax()), f"is listed twice. Keep one row for each {role}.")
    return np.asarray(ids, None if ids.dtype.kind == "i" else object), cells.drop(columns=name)


def title_column(details: pd.DataFrame) -> str | None:
    """A column called title or name, or the first if there is no header, whose text differs in most rows."""
    named = [name for word in ("title", "name") for name in details.columns if word in fold(name)]
    for name in named if details.attrs["header"] else details.columns[:1]:
        column = details[name].dropna()
        if column.nunique() > len(column) / 2 and pd.to_numeric(column, errors="coerce").isna().any():
            return name
    return None


def read_titles(ids: np.ndarray, details: pd.DataFrame, items: np.ndarray) -> np.ndarray:
    """The title of each of `items`, or "" where the table has none."""
    rows = positions(items, ids)
    if (rows < 0).all():
        raise InputError(
            f"{details.attrs['source']} has ids like {listing(ids[:3])}, but the ratings have {listing(items[:3])}, "
            "and none match. Put the item id in its first column."
        )
    column = details[title_column(details) or details.columns[0]].astype(object).fillna("")
    titles = np.array([label_text(title) for title in column], object)
    return np.where(rows < 0, "", titles[rows])


def read_features(ids: np.ndarray, details: pd.DataFrame, role: str) -> pd.DataFrame:
    """Numbers, categories and tags, indexed by id. Text that differs in nearly every row tells nothing, and goes."""
    features: dict[str, Any] = {}
    for name in details.columns:
        column = details[name]
        values, unreadable = parse_numbers(column)
        distinct = np.unique(values[~np.isnan(values)])
        many_values = len(distinct) > _MOST_CODES and unreadable.mean() < 0.002
        if many_values or ((distinct % 1).any() and unreadable.mean() < 0.2):
            features[name] = to_numbers(column)
        elif has_tags(column) and column.str.contains("|", regex=False).mean() > 0.01:
            features[name] = column.to_numpy()
        elif 1 < column.nunique() <= max(_FEWEST_TO_TELL_NAMES, column.count() / 2) and name != title_column(details):
            features[name] = to_labels(column)
    if not features:
        raise InputError(
            f"{details.attrs['source']} has no column that {role}s share values in, among {listing(details.columns)}. "
            "Add features such as a category or a number."
        )
    unused = [name for name in details.columns if name not in features]
    say(f"{role.capitalize()} features: {listing(features)}." + f" Not used: {listing(unused)}." * bool(unused))
    return pd.DataFrame(features, index=ids)
