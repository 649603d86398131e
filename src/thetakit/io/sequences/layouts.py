"""Sequences from any of their sources as a Dataset."""

from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from thetakit.core.errors import InputError
from thetakit.data.columns import label_type, to_labels
from thetakit.data.dataset import Dataset, Grouping
from thetakit.data.group_search import find_grouping
from thetakit.data.groups import NO_GROUPS, grouped
from thetakit.data.labels import renumbered
from thetakit.data.sequences import as_sequences, content_keys
from thetakit.io.options import TABLE_OPTIONS, ReadOptions
from thetakit.io.sequences.arrays import read_npz, with_steps_first
from thetakit.io.sequences.roles import Roles
from thetakit.io.sequences.table import SequenceSchema, infer_schema, table_sequences
from thetakit.io.sequences.ts import read_ts
from thetakit.io.tabular.cells import open_bytes, read_cells

# A .ts file, a NumPy archive, a table, a list of sequences or texts, or a pair (sequences, labels).
SequenceData: TypeAlias = str | PathLike[str] | pd.DataFrame | Iterable[ArrayLike]


def read_sequences(data: SequenceData, roles: Roles, options: ReadOptions) -> tuple[Dataset, SequenceSchema]:
    """The training data, and what was decided about it. `roles` are those that a person gave."""
    if (cells := _table_in(data, options, roles)) is not None:
        schema = infer_schema(cells, roles, options)
        dataset, attributes = table_sequences(cells, schema, labelled=True)
        assert attributes is not None
        grouping = None
        if schema.roles.group is not None:
            grouping = Grouping("column", (schema.roles.group,), given=True, letter_case=options.letter_case)
        elif roles.group != NO_GROUPS:
            grouping = find_grouping(attributes, dataset.y, inputs=False, letter_case=options.letter_case)
        return grouped(dataset, attributes, grouping), schema
    for role in fields(roles):
        if role.name != "time_axis" and getattr(roles, role.name):
            flag = "channel" if role.name == "channels" else role.name
            raise InputError(f"{_name(data)} is not a table, so --{flag} does not apply. Leave it out.")
    if roles.time_axis is not None and _suffix(data) == ".ts":
        raise InputError(f"{_name(data)} is not an array, so --time-axis does not apply. Leave it out.")
    schema = SequenceSchema(roles, letter_case=options.letter_case)
    return _read_whole_sequences(data, options, roles.time_axis, classes=()), schema


def read_new_sequences(
    data: SequenceData,
    schema: SequenceSchema,
    options: ReadOptions,
    *,
    classes: Sequence[str] | None = None,
    grouping: Grouping | None = None,
) -> Dataset:
    """Later data, read as the training data was.

    With the training `classes`, its labels are read too, and spelt like those. So are its groups, as far as it
    has the columns that the training data's `grouping` needs.
    """
    cells = _table_in(data, schema.completed(options), schema.roles)
    if cells is None:
        options = replace(options, letter_case=options.letter_case or schema.letter_case)
        return _read_whole_sequences(data, options, schema.roles.time_axis or 1, classes)
    if not schema.is_table:
        raise InputError("The model was not trained on a table, so it knows no columns. Give .ts or .npz data.")
    dataset, attributes = table_sequences(cells, schema, labelled=classes is not None, classes=classes or ())
    return dataset if attributes is None else grouped(dataset, attributes, grouping)


def _suffix(data: SequenceData) -> str | None:
    return Path(str(data).lower().removesuffix(".gz")).suffix if isinstance(data, str | PathLike) else None


def _name(data: SequenceData) -> str:
    return str(data) if isinstance(data, str | PathLike) else "The data"


def _table_in(data: SequenceData, options: ReadOptions, roles: Roles) -> pd.DataFrame | None:
    """The cells, if `data` is a table."""
    if isinstance(data, pd.DataFrame):
        # A long table often has its id and time as the index. Texts keep their index, for predictions to line up with.
        is_named = any(data.index.names) and (roles.text is None or roles.id in data.index.names)
        if is_named or (roles.text is None and isinstance(data.index, pd.DatetimeIndex | pd.PeriodIndex)):
            data = data.reset_index(drop=data.index.name in data.columns)
    elif not isinstance(data, str | PathLike) or _suffix(data) in (".ts", ".npz", ".npy"):
        return None
    options.refuse_all_but(TABLE_OPTIONS, "a table of sequences")
    return read_cells(data, options)


def _read_whole_sequences(
    data: SequenceData, options: ReadOptions, time_axis: int | None, classes: Sequence[str] | None
) -> Dataset:
    """Data in which each sequence comes whole. `classes` is None for no labels, and () for those of training."""
    name, is_ts = _name(data), _suffix(data) == ".ts"
    if is_ts:
        options.refuse_all_but(("encoding", "letter_case"), "a .ts file")
    else:
        options.refuse_all_but(("letter_case",), "arrays and lists")
    lines: list[int] = []
    parts, letter_case = None, options.letter_case
    sequences: object = data
    labels: ArrayLike | None = None
    if isinstance(data, str | PathLike):
        with open_bytes(data) as stream:
            if is_ts:
                sequences, labels, lines, declared = read_ts(stream, name, options.encoding)
                if declared and classes == ():
                    letter_case = letter_case or "keep"
            else:
                sequences, labels, parts = read_npz(stream, name, time_axis)
    else:
        if classes is not None and isinstance(data, tuple) and len(data) == 2:
            sequences, labels = data
        if isinstance(sequences, np.ndarray):
            sequences = with_steps_first(sequences, time_axis, name)

    def place(at: int) -> str:
        return f"{name}, line {lines[at]} (sequence {at + 1})" if is_ts else f"{name}, sequence {at}"

    inputs = as_sequences(sequences, place)
    ids = np.arange(len(inputs)) + (1 if is_ts else 0)
    if isinstance(sequences, pd.Series):
        ids = sequences.index.to_numpy()
    dataset = Dataset(inputs, ids, parts=parts, keys=content_keys(inputs))
    if classes is None:
        return dataset
    if labels is None or np.shape(labels) != (len(inputs),):
        raise InputError(
            f"{name} needs one class for each of its {len(inputs):,} sequences: @classLabel true in a .ts file, y in "
            "an archive, or a pair (sequences, labels)."
        )
    given = np.asarray(labels, object).tolist()
    column = pd.Series(
        [label.decode(errors="replace") if isinstance(label, bytes) else label for label in given], name="y"
    )
    column.attrs = {"source": name, "untyped": is_ts}
    targets = to_labels(column, classes, letter_case=letter_case, report=not classes)
    targets = targets.rename_categories(renumbered(targets.categories, classes))
    if targets.isna().any():
        raise InputError(f"{place(int(targets.isna().argmax()))} has no class. Give it one or remove it.")
    return replace(dataset, targets=np.asarray(targets, object), label_type=label_type(column, targets.categories))
