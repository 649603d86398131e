"""A table's cells as a Dataset, read as its schema says."""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from thetakit.core.errors import InputError, listing, warn
from thetakit.data.columns import cell_error, date_format, fold, source_of, to_dates, to_numbers
from thetakit.data.dataset import Dataset
from thetakit.data.row_identity import id_digests, row_digests
from thetakit.data.schema import Column, Schema
from thetakit.io.tabular._table_schema import read_leniently
from thetakit.io.tabular.cells import find_column, has_column, without_missing
from thetakit.io.tabular.libsvm import Source, SparseRows

_MOST_NAMED = 100


def to_dataset(
    source: Source,
    schema: Schema,
    *,
    labelled: bool,
    training_inputs: pd.DataFrame | sparse.csr_array | None = None,
    part_of_more: bool = False,
) -> Dataset:
    """Unlabelled, it has every row of the source, in order. Labelled, rows without a target are left out.

    Only the training file, whose inputs are given, must have the column of --time.
    A batch that is `part_of_more` may well hold no target, or no known class.
    """
    if isinstance(source, SparseRows) != (schema.sparse_width is not None):
        wanted = "a table with columns" if schema.sparse_width is None else "a libsvm file"
        raise InputError(f"The model was trained on {wanted}, so give it one.")
    if isinstance(source, SparseRows):
        dataset = Dataset(_as_in_training(source, schema), source.targets.index.to_numpy())
        return _with_targets(dataset, source.targets, schema.target) if labelled else dataset
    source = _as_training_cells(source, schema)
    inputs = training_inputs
    if inputs is None:
        _require_features(source, schema)
        read = {column.name: column.read(source[find_column(source, column.name)]) for column in schema.features}
        inputs = pd.DataFrame(read, source.index)
    dataset = Dataset(inputs, source.index.to_numpy(), extras=_extras(source, schema, labelled))
    if not labelled:
        return dataset
    time = _cells_of(source, schema.roles.get("time"))
    dataset = replace(
        dataset,
        keys=_keys(source, schema, inputs),
        times=None if time is None or training_inputs is None else _times(time),
    )
    return _with_targets(dataset, source[find_column(source, schema.target.name)], schema.target, part_of_more)


def needed_columns(schema: Schema) -> list[str]:
    """The columns that a table must have to be predicted."""
    roles = [schema.roles[role] for role in ("exposure", "offset") if role in schema.roles]
    return list(dict.fromkeys([*(column.name for column in schema.features), *roles]))


def _require_features(source: pd.DataFrame, schema: Schema) -> None:
    present = set(map(fold, source.columns))
    absent = [column.name for column in schema.features if fold(column.name) not in present]
    if not absent:
        return
    unknown = [name for name in source.columns if name not in schema.columns]
    misspelt = [match for name in absent[:_MOST_NAMED] for match in difflib.get_close_matches(name, unknown, n=1)]
    hint = f" It has {listing(dict.fromkeys(misspelt))}, which may be misspelt." if misspelt else ""
    raise InputError(
        f"{source_of(source)} has no column{'s' * (len(absent) > 1)} "
        f"{listing(absent, _MOST_NAMED)}.{hint} The model needs {listing(needed_columns(schema), _MOST_NAMED)}."
    )


def whole_rows(source: pd.DataFrame, schema: Schema, dataset: Dataset) -> pd.DataFrame:
    """The rows of `dataset`, which `to_dataset` made of `source`, with every column but the target and the ids.

    Copies are judged on these: two people are no copies because --drop took away what tells them apart.
    """
    # A text differs in nearly every row as an id does, but a model that reads it can know it again.
    ids = [name for name in schema.id_columns if name not in schema.names_of("text")]
    return _whole(labelled_cells(source, schema, dataset), schema, dataset.inputs, ids)


def labelled_cells(source: pd.DataFrame, schema: Schema, dataset: Dataset) -> pd.DataFrame:
    """The cells of the rows of `dataset`, which `to_dataset` made of `source`."""
    source = _as_training_cells(source, schema)
    if len(dataset) == len(source):
        return source
    return source[~pd.isna(schema.target.read_target(source[find_column(source, schema.target.name)]))]


def unseen_levels(dataset: Dataset, schema: Schema, seen: Mapping[str, Collection[str]] | None = None) -> np.ndarray:
    """For each row, the columns in which it has a level that training did not see, as text; empty if there is none.

    `seen` gives the levels of the training rows, where the schema has those of held-out rows too.
    """
    names = np.full(len(dataset), "", object)
    for column in schema.features:
        if column.kind == "category":
            labels = dataset.inputs[column.name].array
            known = column.levels if seen is None else list(seen[column.name])
            rows = np.append(~labels.categories.isin(known), False)[labels.codes]
            names[rows] = [f"{before}, {column.name}" if before else column.name for before in names[rows]]
    return names


def _as_training_cells(source: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """The source with the training file's names, if it has none, and without the values that were missing there."""
    if not source.attrs.get("header", True):
        source = source.set_axis(schema.names_for(source.shape[1], source_of(source)), axis=1)
    return without_missing(source, schema.missing) if schema.missing else source


def _cells_of(source: pd.DataFrame, name: str | None) -> pd.Series | None:
    """The column, if the source has it."""
    return source[find_column(source, name)] if name is not None and has_column(source, name) else None


def _whole(source: pd.DataFrame, schema: Schema, inputs: pd.DataFrame, without: list[str]) -> pd.DataFrame:
    others = {name: _cells_of(source, name) for name in schema.ignored if name not in without}
    read = {name: read_leniently(cells)[1] for name, cells in others.items() if cells is not None}
    inputs = inputs.drop(columns=without, errors="ignore").reset_index(drop=True)
    return pd.concat([inputs, pd.DataFrame(read)], axis=1) if read else inputs


def _keys(source: pd.DataFrame, schema: Schema, inputs: pd.DataFrame) -> np.ndarray:
    if (cells := _cells_of(source, schema.key_column)) is not None:
        return id_digests(cells)
    digests = row_digests(_whole(source, schema, inputs, schema.id_columns), ignore_case=True)
    # A row's number changes when rows are added above it. A name or a text stays.
    for name in schema.id_columns:
        cells = _cells_of(source, name)
        if cells is not None and pd.to_numeric(cells.dropna().head(20), errors="coerce").hasnans:
            digests += id_digests(cells)
    return digests


def _extras(source: pd.DataFrame, schema: Schema, labelled: bool) -> dict[str, np.ndarray]:
    extras: dict[str, np.ndarray] = {}
    for role in ("exposure", "offset", "weight"):
        if role not in schema.roles or (role == "weight" and not labelled):
            continue
        if role == "exposure" and not has_column(source, schema.roles[role]):
            raise InputError(
                f"{source_of(source)} has no column {schema.roles[role]!r}, the exposure that "
                "the predictions grow with. Add it; with 1 in every row, they are rates."
            )
        cells = source[find_column(source, schema.roles[role])]
        values = to_numbers(cells, schema.role_formats.get(role), allow_missing=False)
        if role == "exposure":
            _refuse_first(cells, values <= 0, "must be more than zero as an exposure")
            extras["offset"] = np.log(values)
        elif role == "offset":
            extras["offset"] = extras.get("offset", 0) + values
        else:
            _refuse_first(cells, values < 0, "must not be negative")
            extras["sample_weight"] = values
    return extras


def _refuse_first(cells: pd.Series, bad: np.ndarray, problem: str) -> None:
    if bad.any():
        raise cell_error(cells, int(bad.argmax()), f"{problem}. Correct the cell or remove the row.")


def _with_targets(dataset: Dataset, cells: pd.Series, target: Column, part_of_more: bool = False) -> Dataset:
    targets = target.read_target(cells)
    known = ~pd.isna(targets)
    if not part_of_more:
        if not known.any():
            raise cell_error(cells, 0, "is no target, and nor has any other row one. Give labelled data.")
        if target.kind == "category" and not set(pd.unique(targets[known])) & set(target.levels):
            raise cell_error(cells, int(known.argmax()), f"is none of the training classes ({listing(target.levels)}).")
    dataset = replace(dataset, targets=targets, label_type=target.label_type)
    if known.all():
        return dataset
    count, first = int((~known).sum()), cells.index[known.argmin()]
    message = f"{target.name!r} is missing in {count:,} of the rows, first in row {first}. They were left out."
    warn("missing-target", message, count=count)
    return dataset.take(np.flatnonzero(known))


def _as_in_training(source: SparseRows, schema: Schema) -> sparse.csr_array:
    matrix, first = source.matrix, schema.first_index if source.from_file else 0
    end = first + (schema.sparse_width or 0)
    # In a file that counts from 0, the first feature may be too rare to have come in training.
    if count := int(np.count_nonzero((matrix.indices < first) | (matrix.indices >= end))):
        message = f"{count:,} values have an index that training did not see; they are ignored."
        warn("unseen-level", message, count=count)
    if matrix.shape[1] != end:
        matrix = matrix.copy()
        matrix.resize(matrix.shape[0], end)
    return matrix[:, first:] if first else matrix


def _times(cells: pd.Series) -> np.ndarray:
    dated = cells.dtype.kind == "M" or isinstance(cells.dtype, pd.PeriodDtype) or date_format(cells)
    return to_dates(cells, allow_missing=False) if dated else to_numbers(cells, allow_missing=False)
