"""A log of (user, item, rating) rows, from MovieLens in any spelling or from any table."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype

from thetakit.core.errors import InputError, listing, warn
from thetakit.data.columns import cell_error, fold, label_text, parse_numbers, to_dates, to_numbers
from thetakit.data.dataset import Dataset
from thetakit.data.id_codes import encode
from thetakit.io.tabular.cells import find_column, read_cells

ROLES = ("user", "item", "rating")
_USUAL_NAMES = {
    "user": r"(u|user|customer|cust|member|reviewer|client|person|profile|account|reader|viewer)(id|name|no)?",
    "item": r"(i|item|movie|film|product|book|song|track|anime|game|business|article|recipe)(id|no)?|asin|isbn|sku",
    "rating": r"(user|book|movie|star|review)?(ratings?|score)|stars?|overall|grade",
    "time": r"(unix)?(review|rating)?(time|timestamp|date|datetime)|ts|(created|rated|updated)at",
}
_MOVIELENS_FILES = ("ratings.csv", "ratings.dat", "u.data")
_PLAIN_INTEGER = r"(?:0|-?[1-9][0-9]{0,17})"


@dataclass(frozen=True)
class Columns:
    """The column of each role; None leaves it to be found."""

    user: str | None = None
    item: str | None = None
    rating: str | None = None
    time: str | None = None


def open_table(data: Any, encoding: str | None = None, sheet: str | None = None) -> pd.DataFrame:
    """Cells from a file, a MovieLens folder, a DataFrame or an array."""
    if isinstance(data, str | os.PathLike):
        inside = (Path(data, name) for name in _MOVIELENS_FILES)
        return read_cells(next((path for path in inside if path.is_file()), data), encoding=encoding, sheet=sheet)
    if encoding is not None or sheet is not None:
        raise InputError("encoding and sheet apply to files, not to data in memory. Leave them out.")
    cells = pd.DataFrame(data).infer_objects()
    if cells.empty or cells.columns.has_duplicates:
        raise InputError("The table needs at least one row, and columns with different names.")
    named = not is_integer_dtype(cells.columns)
    cells = cells.rename(columns=str if named else "column{}".format)
    cells.attrs = {"source": "The table", "header": named}
    return cells


def usual_columns(cells: pd.DataFrame, role: str) -> list[str]:
    """The columns whose names suggest the role; ids come before names."""
    found = [name for name in cells.columns if re.fullmatch(_USUAL_NAMES[role], re.sub(r"[\W_]", "", fold(name)))]
    return [name for name in found if fold(name).endswith("id")] or found


def find_columns(
    cells: pd.DataFrame, asked: Columns, roles: tuple[str, ...] = ROLES, *, strict: bool = True
) -> Columns:
    """The columns of `roles` by the names asked for, else by their usual names, else by position or elimination.

    Unless `strict`, the names are those of another file, and may be absent from this one.
    """
    header, source = cells.attrs["header"], cells.attrs["source"]
    present = set(map(fold, cells.columns))
    found = {}
    for role in (*roles, "time"):
        name = getattr(asked, role)
        if role == "time" and not header and len(cells.columns) == 4 and fold(name) in ("time", "timestamp"):
            found[role] = cells.columns[3]
        elif name is not None and (strict or fold(name) in present):
            found[role] = find_column(cells, name)
    if len(set(found.values())) < len(found):
        raise InputError(f"{source}: one column cannot play two parts. Give --user, --item and --rating one each.")
    for role in roles:
        usual = [name for name in usual_columns(cells, role) if name not in found.values()]
        if role not in found and len(usual) == 1:
            found[role] = usual[0]
    open_roles = [role for role in roles if role not in found]
    taken = {*found.values(), *usual_columns(cells, "time"), *usual_columns(cells, "rating")}
    free = [name for name in cells.columns if name not in taken]
    if len(free) == len(open_roles) == 1 or (not header and len(free) >= len(open_roles)):
        found |= dict(zip(open_roles, free, strict=False))
        if header and not strict and "user" in roles:
            role = open_roles[0]
            message = f"{source} has no column {getattr(asked, role)!r}, so {free[0]!r} was read as the {role}."
            warn("guessed-column", f"{message} If that is wrong, name the columns as in training.")
    elif open_roles:
        fix = "Name them with " + " ".join(f"--{role} COL" for role in open_roles) if strict else "Name them so"
        raise InputError(
            f"{source}: it is not clear which of the columns {listing(cells.columns, 12)} hold the "
            f"{', '.join(open_roles)}. {fix}."
        )
    return Columns(**found)


def read_ids(column: pd.Series) -> Any:
    """Integers if the file has nothing else, and otherwise text; "007" stays text."""
    codes, distinct = pd.factorize(column)
    if codes.min() < 0:
        raise cell_error(column, int(codes.argmin()), "is not an id. Fill it in or remove the row.")
    if is_integer_dtype(distinct):
        return distinct.to_numpy()[codes]
    texts = pd.Series([label_text(cell) for cell in distinct.tolist()], dtype=str)
    # What a program writes for whole numbers that it held as floats.
    if texts.str.fullmatch(_PLAIN_INTEGER + r"(?:\.0+)?").all():
        return texts.str.replace(r"\.0+$", "", regex=True).to_numpy(np.int64)[codes]
    rounded = texts.str.fullmatch(r"\d[.,]\d+E\+\d\d").to_numpy(bool)
    if rounded.any():
        problem = "looks like a long id that a spreadsheet has rounded. Export the column again, as text."
        raise cell_error(column, int(rounded[codes].argmax()), problem)
    merged, names = pd.factorize(texts)
    if len(alike := names[names.str.normalize("NFKC").str.lower().str.rstrip(".").duplicated(keep=False)]):
        message = f"{column.name!r} has ids that are spelt almost alike: {listing(sorted(alike, key=str.lower), 4)}."
        warn("similar-ids", f"{message} They count as different; respell them if they are the same.")
    return pd.Categorical.from_codes(merged[codes], names)


def read_pairs(cells: pd.DataFrame, columns: Columns) -> Dataset:
    pairs = pd.DataFrame({"user": read_ids(cells[columns.user]), "item": read_ids(cells[columns.item])}, copy=False)
    return Dataset(pairs, cells.index.to_numpy())


def read_ratings(cells: pd.DataFrame, columns: Columns) -> Dataset:
    """Rows without a rating are left out, and of a repeated pair only the latest rating is kept."""
    source, ratings = cells.attrs["source"], to_numbers(cells[columns.rating], fix="Correct it or remove the row.")
    if (gaps := np.isnan(ratings)).all():
        raise InputError(f"{source}: the column {columns.rating!r} holds no ratings. Name the right one with --rating.")
    if gaps.any():
        message = f"{source}: {gaps.sum():,} row(s) have no rating and were left out, first row {cells.index[gaps][0]}."
        warn("missing-ratings", message, count=int(gaps.sum()))
        cells, ratings = cells[~gaps], ratings[~gaps]
    _warn_of_outliers(cells[columns.rating], ratings)
    times = None if columns.time is None else _times(cells[columns.time])
    dataset = replace(read_pairs(cells, columns), targets=ratings, times=times)
    return _without_repeats(dataset, cells)


def _times(column: pd.Series) -> np.ndarray:
    """Anything that sorts as time does: numbers such as Unix seconds, or dates."""
    if column.dtype.kind != "M" and parse_numbers(column.head(100))[1].mean() < 0.5:
        return to_numbers(column, allow_missing=False)
    return to_dates(column, allow_missing=False)


def _likely_times(cells: pd.DataFrame, rows: np.ndarray) -> np.ndarray | None:
    """The times of `rows`, if a column that nobody named looks like a clock and can be read as one."""
    as_in_movielens = not cells.attrs["header"] and len(cells.columns) == 4
    for name in cells.columns[3:] if as_in_movielens else usual_columns(cells, "time"):
        # The whole column, since it may take every date to tell the day from the month.
        with suppress(InputError):
            return _times(cells[name])[rows]
    return None


def _without_repeats(dataset: Dataset, cells: pd.DataFrame) -> Dataset:
    (users, _), (items, item_ids) = (encode(dataset.inputs[role], role) for role in ("user", "item"))
    keys = users.astype(np.int64) * len(item_ids) + items
    ordered = np.sort(keys)
    twice = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(twice):
        return dataset
    rows = np.flatnonzero(pd.Series(keys).isin(twice))
    times = _likely_times(cells, rows) if dataset.times is None else dataset.times[rows]
    if times is not None:
        rows = rows[np.argsort(times, kind="stable")]
    dropped = rows[pd.Series(keys[rows]).duplicated(keep="last")]
    rule = "the last in the file" if times is None else "the latest by time"
    message = f"{cells.attrs['source']}: {len(dropped):,} rating(s) repeat a user and item, first in row"
    message += f" {dataset.ids[dropped.min()]}. Of each pair, {rule} is kept."
    warn("repeated-pairs", message, count=len(dropped))
    return dataset.take(np.delete(np.arange(len(keys)), dropped))


def _warn_of_outliers(column: pd.Series, ratings: np.ndarray) -> None:
    low, high = np.quantile(ratings[:: len(ratings) // 100_000 + 1], [0.02, 0.98], method="nearest")
    far = (ratings < low - 2 * (high - low)) | (ratings > high + 2 * (high - low))
    if high > low and far.any():
        problem = f"and {far.sum() - 1:,} more lie far outside the usual {low:g} to {high:g}, and will sway the model."
        warn("odd-ratings", f"{cell_error(column, int(far.argmax()), problem)} Check them.", count=int(far.sum()))
