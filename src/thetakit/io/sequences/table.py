"""Sequences in a table: one row a step (id, time, values, label), or one row a text."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing, warn
from thetakit.core.progress import say
from thetakit.data.columns import cell_error, fold, label_text, to_labels, to_numbers
from thetakit.data.dataset import Dataset
from thetakit.data.sequences import as_sequences
from thetakit.io.tabular.cells import find_column
from thetakit.io.tabular.timed_columns import (
    TIME_NAMES,
    holds_dates,
    holds_numbers,
    is_row_counter,
    named_like,
    source_of,
    to_times,
)

_UNITS = ("sequence", "seq", "series", "recording", "case", "instance", "sample", "trial")
_ID_NAMES = (*(f"{unit}id" for unit in _UNITS), "id", *_UNITS)
_LABEL_NAMES = ("label", "class", "target", "category", "activity")


@dataclass(frozen=True)
class Roles:
    """What each column is for. Before `find_roles`, None means that nobody said."""

    target: str | None = None
    id: str | None = None
    time: str | None = None
    text: str | None = None
    group: str | None = None
    drop: tuple[str, ...] = ()
    channels: tuple[str, ...] = ()


def find_roles(cells: pd.DataFrame, given: Roles) -> Roles:
    """Complete `given` from the columns' names and contents."""
    named = {role: find_column(cells, name) for role, name in vars(given).items() if isinstance(name, str)}
    dropped = [find_column(cells, name) for name in given.drop]
    taken = [*(name for role, name in named.items() if role != "group"), *dropped]
    if len(set(taken)) < len(taken):
        raise InputError(f"The column {max(taken, key=taken.count)!r} is given two roles. Give it one.")
    free = [name for name in cells if name not in (*taken, named.get("group")) and not is_row_counter(cells[name])]

    def settle(role: str, guess: str | None) -> None:
        if role not in named and guess is not None:
            named[role] = free.pop(free.index(guess))

    def missing(what: str, fix: str) -> InputError:
        return InputError(f"{source_of(cells)}: which of {listing(cells.columns)} {what}? {fix}")

    settle("target", named_like(free, _LABEL_NAMES))
    if given.text is not None:
        if given.time is not None:
            raise InputError("--time orders the rows of a long table, and with --text each row is whole. Leave it out.")
        others = [name for name in free if name != named_like(free, _ID_NAMES)]
        settle("target", others[0] if len(others) == 1 else None)
    else:
        settle("id", named_like(free, _ID_NAMES))
        if "id" not in named:
            raise missing("tells the sequences apart", "Name it with --id, or name a column of texts with --text.")
        dated = (name for name in free if holds_dates(cells[name]))
        settle("time", named_like(free, TIME_NAMES) or next(dated, None))
        if not cells[named["id"]].duplicated().any():
            raise InputError(
                f"{source_of(cells)}: every row has its own {named['id']!r}, so there are no sequences. Give one row a "
                "step and name the sequence's column with --id, or name a column of texts with --text."
            )
        steady = [name for name in free if cells[name].groupby(cells[named["id"]].to_numpy()).nunique().max() == 1]
        settle("target", steady[0] if len(steady) == 1 else None)
    if "target" not in named:
        raise missing("holds the class", "Name it with --target.")
    if given.text is not None:
        return replace(Roles(), **named)  # type: ignore[arg-type]

    channels = [name for name in free if holds_numbers(cells[name])]
    if not channels:
        raise missing("holds the values", "No column of numbers is left; for texts, use --text.")
    if unused := [name for name in free if name not in channels]:
        say(f"Left out, because they are not numbers: {listing(unused)}.")
    if fixed := [name for name in channels if name in steady and cells[name].nunique() > 1]:
        warn(
            "constant-channel",
            f"{listing(fixed)} never change(s) within a sequence. If that is a subject's number or the class in "
            "another form, the score is flattered: use --group or --drop.",
        )
    order = repr(named["time"]) if "time" in named else "row (--time names a column)"
    say(f"Sequences by {named['id']!r}, in order of {order}; class {named['target']!r}; channels {listing(channels)}.")
    return replace(Roles(channels=tuple(channels)), **named)  # type: ignore[arg-type]


def table_sequences(cells: pd.DataFrame, roles: Roles, labelled: bool) -> Dataset:
    def column(name: str | None) -> Any:
        return None if name is None else cells[find_column(cells, name)]

    source = source_of(cells)
    if roles.text is not None:
        has_ids = roles.id is not None and fold(roles.id) in map(fold, cells.columns)
        ids = np.asarray(_filled(column(roles.id), _as_ids), object) if has_ids else cells.index.to_numpy()
        texts = [None if pd.isna(cell) else str(cell) for cell in column(roles.text)]
        inputs = as_sequences([text or "" for text in texts], lambda at: f"{source}, row {cells.index[at]}: the text")
        owners = np.arange(len(cells))
    else:
        owners, ids = pd.factorize(np.asarray(_filled(column(roles.id), _as_ids), object))
        order = _in_order(owners, ids, column(roles.time))
        values = np.column_stack([to_numbers(column(name)) for name in roles.channels])
        pieces = np.split(values[order], np.cumsum(np.bincount(owners))[:-1])
        inputs = as_sequences(pieces, lambda at: f"{source}: the sequence {ids[at]!r}")
    if not labelled:
        return Dataset(inputs, ids)
    targets = _one_each(column(roles.target), owners, ids)
    return Dataset(inputs, ids, targets, groups=roles.group and _one_each(column(roles.group), owners, ids))  # type: ignore[arg-type]


def _as_ids(column: pd.Series) -> pd.Series:
    # Unlike labels, ids that differ in case are different.
    codes, distinct = pd.factorize(column)
    return pd.Series(np.array([*map(label_text, distinct.tolist()), None], object)[codes])


def _filled(column: pd.Series, convert: Any) -> Any:
    values = convert(column)
    if (empty := np.asarray(pd.isna(values))).any():
        raise cell_error(column, int(empty.argmax()), "leaves the row without a sequence. Fill it or remove the row.")
    return values


def _in_order(owners: np.ndarray, ids: np.ndarray, time: pd.Series | None) -> np.ndarray:
    """Row positions by sequence, then by time."""
    if time is None:
        return np.argsort(owners, kind="stable")
    ranks = pd.factorize(to_times(time)[0], sort=True)[0]
    order = np.lexsort((ranks, owners))
    if (repeated := (np.diff(owners[order]) == 0) & (np.diff(ranks[order]) == 0)).any():
        first, second = order[repeated.argmax() :][:2]
        problem = f"repeats the time of row {time.index[first]} in the sequence {ids[owners[first]]!r}. Keep one row."
        raise cell_error(time, second, problem)
    return order


def _one_each(column: pd.Series, owners: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Each sequence's one value in a column, where it may stand in every row or in just one."""
    labels = to_labels(column)
    known = np.flatnonzero(labels.codes >= 0)[::-1]
    codes = np.full(len(ids), -1)
    codes[owners[known]] = labels.codes[known]
    if (empty := codes[owners] < 0).any():
        raise cell_error(column, int(empty.argmax()), "leaves its sequence without one. Fill it in or remove the rows.")
    if (differs := (labels.codes >= 0) & (labels.codes != codes[owners])).any():
        owner = owners[differs.argmax()]
        problem = f"differs from {labels.categories[codes[owner]]!r} earlier in the sequence {ids[owner]!r}."
        raise cell_error(column, int(differs.argmax()), f"{problem} A sequence has one; give each part its own id.")
    return labels.categories.to_numpy(object)[codes]
