"""Tables with one row a user or an item: titles to show, and features to learn from."""

import re

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, ignoring, listing
from thetakit.core.progress import say
from thetakit.data.columns import bare, cell_error, fold, label_text, parse_numbers, to_labels, to_numbers
from thetakit.data.id_codes import positions
from thetakit.data.label_lists import has_tags
from thetakit.io.tabular.ratings import LogFormat
from thetakit.io.tabular.ratings_columns import usual_columns
from thetakit.io.tabular.ratings_ids import read_ids

# Whole numbers with so few values are usually codes, such as an occupation or an age band.
_MOST_CODES = 25
_FEWEST_TO_TELL_NAMES = 20
_TITLE_IN_A_LOG = re.compile(r"(item|product|movie|book|song|track|article)?(title|description)|(item|product)name")


def by_id(
    cells: pd.DataFrame, role: str, ratings_column: str, spellings: np.ndarray | None = None
) -> tuple[np.ndarray, pd.DataFrame]:
    """The ids, and the other columns. The id column is named as in the ratings, or as usual, or comes first.

    Given the log's `spellings`, ids take those whatever their letter case.
    """
    same = [name for name in cells.columns if cells.attrs["header"] and fold(name) == fold(ratings_column)]
    plain = [name for name in cells.columns if fold(name) == "id"]
    name = next(iter([*same, *plain, *usual_columns(cells, role), *cells.columns]))
    if len(cells.columns) < 2:
        raise InputError(f"{cells.attrs['source']} has only one column. It needs the {role} id and more beside it.")
    cells = cells.drop_duplicates()
    ids = pd.Series(read_ids(cells[name], role, ignore_case=spellings is not None, known=spellings))
    if (repeated := ids.duplicated()).any():
        raise cell_error(cells[name], int(repeated.argmax()), f"is listed twice. Keep one row for each {role}.")
    return ids.to_numpy(), cells.drop(columns=name)


def title_column(details: pd.DataFrame) -> str | None:
    """A column called title or name, or the first if there is no header, whose text differs in most rows."""
    named = [name for word in ("title", "name") for name in details.columns if word in fold(name)]
    for name in named if details.attrs["header"] else details.columns[:1]:
        column = details[name].dropna()
        if column.nunique() > len(column) / 2 and pd.to_numeric(column, errors="coerce").isna().any():
            return name
    return None


def read_titles(ids: np.ndarray, details: pd.DataFrame, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ids and their titles. `items` are those of the log, of which the table must have some."""
    if (positions(items, ids) < 0).all():
        raise InputError(
            f"{details.attrs['source']} has ids like {listing(ids[:3])}, but the ratings have {listing(items[:3])}, "
            "and none match. Put the item id in its first column."
        )
    column = details[title_column(details) or details.columns[0]].astype(object).fillna("")
    return ids, np.array([label_text(title) for title in column], object)


def titles_in_log(cells: pd.DataFrame, log: LogFormat, items: np.ndarray) -> tuple[str, np.ndarray, np.ndarray] | None:
    """A column that describes the items, as invoices have: its name, the ids, and each one's commonest description."""
    used, item = log.columns.named().values(), log.columns.item
    for name in cells.columns:
        if name in used or not _TITLE_IN_A_LOG.fullmatch(bare(name)):
            continue
        counts = cells[[item, name]].value_counts()
        commonest = counts[~counts.index.get_level_values(0).duplicated()]
        # Text that differs from row to row of one item, as the titles of reviews do, is the users' own.
        if commonest.sum() < 0.8 * counts.sum() or len(commonest) >= 0.8 * counts.sum():
            continue
        table = commonest.index.to_frame(index=False)
        table.attrs = cells.attrs
        with ignoring("similar-ids"):
            ids = pd.Series(read_ids(table[item], "item", ignore_case=log.ignore_case, known=items))
        titles, first = np.array([label_text(title) for title in table[name]], object), ~ids.duplicated().to_numpy()
        return name, ids.to_numpy()[first], titles[first]
    return None


def read_features(ids: np.ndarray, details: pd.DataFrame, role: str) -> pd.DataFrame:
    """Numbers, categories and tags, indexed by id. Text that differs in nearly every row tells nothing, and goes."""
    features: dict[str, np.ndarray | pd.Categorical] = {}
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
            features[name] = to_labels(column, report=role == "item")
    if not features:
        raise InputError(
            f"{details.attrs['source']} has no column that {role}s share values in, among {listing(details.columns)}. "
            "Add features such as a category or a number."
        )
    line = f"{role.capitalize()} features: {listing(features)}."
    if unused := [name for name in details.columns if name not in features]:
        line += f" Not used: {listing(unused)}."
    say(line)
    return pd.DataFrame(features, index=ids)
