"""Sequences in a table: one row a step (id, time, values, label), or one row a text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from thetakit.data.columns import (
    NumberFormat,
    cell_error,
    fold,
    label_text,
    label_type,
    number_format,
    parse_numbers,
    refuse_missing_codes,
    source_of,
    to_labels,
    to_numbers,
)
from thetakit.data.dataset import Dataset
from thetakit.data.fingerprint import sample_digests
from thetakit.data.labels import renumbered
from thetakit.data.sequences import as_sequences, content_keys
from thetakit.io.options import ReadOptions
from thetakit.io.sequences.roles import Roles, find_roles, guess_time_column, measured_columns
from thetakit.io.tabular.cells import find_column, has_column
from thetakit.io.tabular.timed_columns import to_times


@dataclass(frozen=True)
class SequenceSchema:
    """What was decided about the training data, so that later files are read in the same way."""

    roles: Roles
    # One for each of a table's channels.
    number_formats: tuple[NumberFormat, ...] = ()
    # That of the time column, if it held dates.
    date_format: str | None = None
    # The flags of these names.
    latest_year: int | None = None
    letter_case: str | None = None
    missing: tuple[str, ...] = ()

    @property
    def is_table(self) -> bool:
        return self.roles.target is not None

    def completed(self, options: ReadOptions) -> ReadOptions:
        """`options` for a later table, with those of training where they say nothing."""
        return replace(
            options,
            latest_year=options.latest_year or self.latest_year,
            letter_case=options.letter_case or self.letter_case,
            missing=options.missing or self.missing,
        )


def infer_schema(cells: pd.DataFrame, given: Roles, options: ReadOptions) -> SequenceSchema:
    roles = find_roles(cells, given)
    formats = tuple(number_format(cells[name]) for name in roles.channels)
    channels = {name: parse_numbers(cells[name])[0] for name in roles.channels}
    refuse_missing_codes(channels, source_of(cells), options.missing)
    date_format = None if roles.time is None else to_times(cells[roles.time])[1]
    return SequenceSchema(roles, formats, date_format, options.latest_year, options.letter_case, tuple(options.missing))


def table_sequences(
    cells: pd.DataFrame, schema: SequenceSchema, *, labelled: bool, classes: Sequence[str] = ()
) -> tuple[Dataset, pd.DataFrame | None]:
    """The sequences, and for labelled ones the columns that have one value for each.

    `classes` are those of training, if this is a later table.
    """
    roles = schema.roles
    dataset, owners = _steps(cells, schema) if roles.text is None else _texts(cells, roles)
    if not labelled:
        return dataset, None
    column = _column(cells, roles.target)
    labels = to_labels(column, classes, report=not classes)
    labels = labels.rename_categories(renumbered(labels.categories, classes))
    targets = _one_a_sequence(column, labels, owners, dataset.ids)
    keys = content_keys(dataset.inputs) if roles.text is not None else _measurement_keys(cells, owners, dataset.inputs)
    dataset = replace(dataset, keys=keys, targets=targets, label_type=label_type(column, labels.categories))
    return dataset, _attributes(cells, roles, owners, dataset.ids)


def _attributes(cells: pd.DataFrame, roles: Roles, owners: np.ndarray, ids: np.ndarray) -> pd.DataFrame:
    """A row a sequence, of the columns that could tell whose it is. A value may stand in just one of its rows."""
    group = None if roles.group is None else fold(roles.group)
    used = {fold(name) for name in (roles.target, roles.text, roles.time, *roles.drop, *roles.channels) if name}
    attributes = {}
    for name, column in cells.items():
        if fold(name) == group:
            attributes[name] = _one_a_sequence(column, to_labels(column), owners, ids)
        elif fold(name) not in used and (by_sequence := column.groupby(owners)).nunique().max() <= 1:
            attributes[name] = by_sequence.first().array
    return pd.DataFrame(attributes, range(len(ids)))


def _column(cells: pd.DataFrame, name: str | None) -> pd.Series:
    assert name is not None
    return cells[find_column(cells, name)]


def _texts(cells: pd.DataFrame, roles: Roles) -> tuple[Dataset, np.ndarray]:
    """The unlabelled samples, and the sample that each row belongs to."""
    texts = ["" if pd.isna(cell) else str(cell) for cell in _column(cells, roles.text)]
    inputs = as_sequences(texts, lambda at: f"{source_of(cells)}, row {cells.index[at]}: the text")
    ids = _ids(_column(cells, roles.id)) if has_column(cells, roles.id) else cells.index.to_numpy()
    return Dataset(inputs, ids), np.arange(len(cells))


def _steps(cells: pd.DataFrame, schema: SequenceSchema) -> tuple[Dataset, np.ndarray]:
    roles = schema.roles
    id_column, channels = _column(cells, roles.id), [_column(cells, name) for name in roles.channels]
    owners, ids = pd.factorize(_ids(id_column))
    # A later file may have times where the training file had none, and then its rows may be in any order.
    used = {fold(name) for name in (roles.target, roles.id, roles.group, *roles.drop, *roles.channels)}
    time = roles.time or guess_time_column(cells, [name for name in cells if fold(name) not in used], owners)
    if time is None:
        order = np.argsort(owners, kind="stable")
    else:
        order = _in_time_order(_column(cells, time), schema.date_format, owners, ids)
    values = np.column_stack([to_numbers(*pair) for pair in zip(channels, schema.number_formats, strict=True)])
    pieces = np.split(values[order], np.cumsum(np.bincount(owners))[:-1])
    inputs = as_sequences(pieces, lambda at: f"{source_of(cells)}: the sequence {ids[at]!r}")
    return Dataset(inputs, ids), owners


def _measurement_keys(cells: pd.DataFrame, owners: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Each sequence's identity, from all its measurements. Ids often start anew in each file, so they will not do."""
    measured = {name: parse_numbers(cells[name])[0] for name in sorted(measured_columns(cells, owners), key=fold)}
    if not measured:
        return content_keys(inputs)
    keys = np.zeros(len(inputs), np.uint64)
    np.add.at(keys, owners, sample_digests(pd.DataFrame(measured)))
    return keys


def _ids(column: pd.Series) -> np.ndarray:
    """Each row's id as text. Unlike labels, ids that differ in case are always different."""
    codes, distinct = pd.factorize(column)
    if (empty := codes < 0).any():
        raise cell_error(column, int(empty.argmax()), "leaves the row without a sequence. Fill it or remove the row.")
    return np.array([label_text(cell) for cell in distinct.tolist()], object)[codes]


def _in_time_order(time: pd.Series, date_format: str | None, owners: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Row positions by sequence, then by time."""
    ranks = pd.factorize(to_times(time, date_format)[0], sort=True)[0]
    order = np.lexsort((ranks, owners))
    if (repeated := (np.diff(owners[order]) == 0) & (np.diff(ranks[order]) == 0)).any():
        first, second = order[repeated.argmax() :][:2]
        problem = f"repeats the time of row {time.index[first]} in the sequence {ids[owners[first]]!r}. Keep one row."
        raise cell_error(time, second, problem)
    return order


def _one_a_sequence(column: pd.Series, labels: pd.Categorical, owners: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Each sequence's one value among the column's `labels`, where it may stand in every row or in just one."""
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
