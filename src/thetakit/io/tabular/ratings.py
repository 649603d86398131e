"""A log of users and items: with ratings, as in MovieLens, or of clicks and purchases, as in a shop's invoices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, warn
from thetakit.data.columns import (
    UNRECORDED,
    NumberFormat,
    blank_missing,
    cell_error,
    date_format,
    fold,
    holds_numbers,
    number_format,
    to_dates,
    to_numbers,
)
from thetakit.data.dataset import Dataset
from thetakit.io.options import ReadOptions
from thetakit.io.tabular.ratings_columns import (
    Columns,
    find_columns,
    has_usual_name,
    looks_like_counts,
    stray_ratings,
    unrated_marks,
)
from thetakit.io.tabular.ratings_ids import id_hashes, missing_ids, read_ids

# For each of "user" and "item", the ids as a model spells them.
KnownIds = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class LogFormat:
    """All that was decided about a training file. A run saves it, and reads later files by it."""

    columns: Columns
    # Whether the rows are events, with counts or without, and not ratings.
    implicit: bool = False
    numbers: NumberFormat = UNRECORDED
    # The entries of --missing, or else the values that were found to stand for "not rated".
    missing: Sequence[str] = ()
    date_format: str | None = None
    latest_year: int | None = None
    ignore_case: bool = False


def find_format(
    cells: pd.DataFrame, asked: Columns, options: ReadOptions, *, implicit: bool | None
) -> tuple[LogFormat, str | None]:
    """How to read a training file; and if `implicit` was left open and comes out true, why."""
    columns = find_columns(cells, asked, implicit=implicit)
    found = LogFormat(
        columns, missing=options.missing, latest_year=options.latest_year, ignore_case=options.letter_case == "ignore"
    )
    if columns.time is not None and not holds_numbers(cells[columns.time]):
        found = replace(found, date_format=date_format(cells[columns.time]))
    if columns.rating is None:
        if implicit is False:
            raise InputError(
                f"{cells.attrs['source']} has no column of ratings. Name it with --rating COL, or for clicks and "
                "purchases use --model ease or --model als."
            )
        return replace(found, implicit=True), None if implicit else "it has no column of ratings"
    column = blank_missing(cells[columns.rating], options.missing)
    values = to_numbers(column, fix="Correct it or remove the row.")
    if np.isnan(values).all():
        raise InputError(
            f"{cells.attrs['source']}: {columns.rating!r} holds no numbers. Name the right one with --rating."
        )
    values, found = values[~np.isnan(values)], replace(found, numbers=number_format(column))
    reason = _why_implicit(columns.rating, values) if implicit is None else None
    if implicit or reason:
        return replace(found, implicit=True), reason
    if np.ptp(values) == 0:
        raise InputError(
            f"{cells.attrs['source']}: every value in {columns.rating!r} is {values[0]:g}, so nothing tells liked "
            "items from others. Name a column of ratings with --rating, or use --model ease or --model als."
        )
    if not options.missing:
        found = replace(found, missing=_marks_for_unrated(column, values))
    return found, None


def read_pairs(cells: pd.DataFrame, log: LogFormat, known: KnownIds | None = None) -> Dataset:
    ids = {
        role: read_ids(cells[name], role, ignore_case=log.ignore_case, known=None if known is None else known[role])
        for role, name in (("user", log.columns.user), ("item", log.columns.item))
    }
    # Hashed once more, so that user 1 with item 2 is not user 2 with item 1.
    keys = pd.util.hash_array(id_hashes(ids["user"])) ^ id_hashes(ids["item"])
    return Dataset(pd.DataFrame(ids, copy=False), cells.index.to_numpy(), keys=keys)


def read_log(cells: pd.DataFrame, log: LogFormat, known: KnownIds | None = None) -> Dataset:
    """Targets are ratings, or counts above 0. Times, if there are any, are numbers that sort as time does.

    Of a pair that is rated twice only the latest rating is kept. Repeated events all stay.
    """
    columns, values = log.columns, np.ones(len(cells))
    if columns.rating is not None:
        column = blank_missing(cells[columns.rating], log.missing)
        values = to_numbers(column, log.numbers, fix="Correct it or remove the row.")
    usable = _usable_events(cells, log, values) if log.implicit else _usable_ratings(cells, log, values)
    if not usable.any():
        what = "a user, an item and a count above 0" if log.implicit else "a rating"
        raise InputError(f"{cells.attrs['source']} has no row with {what}. Check the columns.")
    if not usable.all():
        cells, values = cells[usable], values[usable]
    dataset = replace(read_pairs(cells, log, known), targets=values, times=_times(cells, log))
    return dataset if log.implicit else _without_repeats(dataset, cells.attrs["source"])


def _why_implicit(name: str, values: np.ndarray) -> str | None:
    if np.ptp(values) == 0:
        return f"every value in {name!r} is {values[0]:g}"
    if has_usual_name(name, "count") or looks_like_counts(values, called_ratings=has_usual_name(name, "rating")):
        return f"{name!r} holds counts"
    return None


def _marks_for_unrated(column: pd.Series, ratings: np.ndarray) -> list[str]:
    marks = unrated_marks(ratings)
    scale = ratings[~np.isin(ratings, marks)]
    for mark in marks:
        count = int((ratings == mark).sum())
        warn(
            "unrated-value",
            f"{column.attrs['source']}: {count:,} rows have {mark:g} in {column.name!r}, apart from the scale of "
            f'{scale.min():g} to {scale.max():g}. They were taken for "not rated" and left out, as with '
            f"--missing {mark:g}. If {mark:g} is a real rating, add --missing none.",
            value=mark,
            count=count,
        )
    return [f"{mark:g}" for mark in marks]


def _leave_out(cells: pd.DataFrame, usable: np.ndarray, rows: np.ndarray, code: str, problem: str) -> None:
    """Take `rows` out of the mask `usable`, and count those that were still in it."""
    if (rows := rows & usable).any():
        message = f"{rows.sum():,} row(s) {problem} and were left out, first row {cells.index[rows.argmax()]}."
        warn(code, f"{cells.attrs['source']}: {message}", count=int(rows.sum()))
        usable[rows] = False


def _usable_ratings(cells: pd.DataFrame, log: LogFormat, ratings: np.ndarray) -> np.ndarray:
    usable = np.ones(len(cells), bool)
    _leave_out(cells, usable, np.isnan(ratings), "missing-ratings", "have no rating")
    for role, name in (("user", log.columns.user), ("item", log.columns.item)):
        if entries := _entries_for(str(name), log.missing):
            declared = blank_missing(cells[name], entries).isna() & cells[name].notna()
            _leave_out(cells, usable, declared.to_numpy(), f"missing-{role}s", f"have no {role}")
    if usable.any() and (stray := stray_ratings(ratings[usable])).any():
        rows, scale = np.flatnonzero(usable)[stray], ratings[usable][~stray]
        problem = f"and {len(rows) - 1:,} more lie far outside the usual {scale.min():g} to {scale.max():g}"
        message = cell_error(cells[log.columns.rating], int(rows[0]), problem).message
        warn("odd-ratings", f"{message}, and were left out. Correct them to have them count.", count=len(rows))
        usable[rows] = False
    return usable


def _usable_events(cells: pd.DataFrame, log: LogFormat, counts: np.ndarray) -> np.ndarray:
    """A return is left out. It does not undo its purchase, which still shows that the item caught the user's eye."""
    usable, columns = np.ones(len(cells), bool), log.columns
    for role, name in (("user", columns.user), ("item", columns.item)):
        missing = missing_ids(blank_missing(cells[name], _entries_for(str(name), log.missing)))
        _leave_out(cells, usable, missing, f"missing-{role}s", f"have no {role} in {name!r}")
    _leave_out(cells, usable, np.isnan(counts), "missing-ratings", f"have no count in {columns.rating!r}")
    _leave_out(cells, usable, counts <= 0, "returns", f"have 0 or less in {columns.rating!r}, as returns do,")
    return usable


def _entries_for(name: str, missing: Sequence[str]) -> list[str]:
    """Only an entry of --missing that names its column applies to ids and times."""
    return [entry for entry in missing if fold(entry.rpartition("=")[0]) == fold(name)]


def _times(cells: pd.DataFrame, log: LogFormat) -> np.ndarray | None:
    """Numbers as they are, and dates as seconds since 1970. A row without a time counts as the oldest."""
    if (name := log.columns.time) is None:
        return None
    column = blank_missing(cells[name], _entries_for(name, log.missing))
    if holds_numbers(column):
        times = to_numbers(column, fix="Correct or empty the cell.")
    else:
        times = (to_dates(column, log.date_format, log.latest_year) - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    if (missing := np.isnan(times)).all():
        return None
    if missing.any():
        message = f"{missing.sum():,} row(s) have no time in {name!r}, first row {cells.index[missing.argmax()]}."
        warn("missing-times", f"{cells.attrs['source']}: {message} They count as the oldest.", count=int(missing.sum()))
    return np.where(missing, np.nanmin(times) - 1, times)


def _without_repeats(dataset: Dataset, source: str) -> Dataset:
    keys = np.asarray(dataset.keys)
    ordered = np.sort(keys)
    twice = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(twice):
        return dataset
    rows = np.flatnonzero(pd.Series(keys).isin(twice))
    if dataset.times is not None:
        rows = rows[np.argsort(dataset.times[rows], kind="stable")]
    dropped = rows[pd.Series(keys[rows]).duplicated(keep="last")]
    rule = "the last in the file" if dataset.times is None else "the latest by time"
    message = f"{source}: {len(dropped):,} rating(s) repeat a user and item, first in row {dataset.ids[dropped.min()]}."
    warn("repeated-pairs", f"{message} Of each pair, {rule} is kept.", count=len(dropped))
    return dataset.take(np.delete(np.arange(len(keys)), dropped))
