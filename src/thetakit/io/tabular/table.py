"""A table's schema from its cells, and its cells as a Dataset under a schema."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from thetakit.core.errors import InputError, listing, warn
from thetakit.data.columns import cell_error, date_format, fold, parse_numbers, to_dates, to_labels, to_numbers
from thetakit.data.dataset import Dataset
from thetakit.data.schema import Column, Schema, read_classes
from thetakit.data.schema_inference import as_category, identifies_rows, infer_column, with_reference
from thetakit.io.tabular.cells import cells_of, find_column, open_bytes, source_name
from thetakit.io.tabular.libsvm import SparseRows, is_libsvm, read_libsvm
from thetakit.io.tabular.parquet import open_parquet

Source: TypeAlias = pd.DataFrame | SparseRows
_TOTAL = re.compile(r"((grand )?total[es]?|sum|summe|gesamt|итого|合计|总计|合計):?")


@dataclass(frozen=True)
class ColumnOptions:
    """What the person said about the columns; each is named after its flag."""

    target: str | None = None
    roles: Mapping[str, str] = field(default_factory=dict)
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    categorical: Sequence[str] = ()
    reference: Mapping[str, str] = field(default_factory=dict)


def open_table(data: Any, encoding: str | None = None, sheet: str | None = None, header: bool | None = None) -> Source:
    """`data` is a path, "-", a DataFrame, an array or a sparse matrix."""
    if isinstance(data, str | os.PathLike) and Path(data).is_dir() and (folder := open_parquet(data)):
        refuse_text_options(folder.name, encoding, sheet, header)
        return folder.joined(list(folder.batches(folder.pieces)))
    if isinstance(data, str | os.PathLike):
        with open_bytes(data) as stream:
            if sheet is None and header is None and is_libsvm(stream.peek(4096)[:4096]):
                return read_libsvm(stream, source_name(data))
            return _without_totals(cells_of(stream, source_name(data), encoding, sheet, header))
    if (encoding, sheet, header) != (None, None, None):
        raise InputError("encoding, sheet and header apply to files only. Leave them out.")
    if sparse.issparse(data):
        return SparseRows(sparse.csr_array(data), pd.Series(np.nan, range(data.shape[0]), name="target"))
    if np.ndim(data) != 2 or not len(data):
        raise InputError("Give the path of a table, a DataFrame, or an array with one row a sample.")
    frame = pd.DataFrame(data).infer_objects().rename(columns=str)
    frame.attrs = {"header": isinstance(data, pd.DataFrame)}
    if not frame.columns.is_unique:
        raise InputError("The table has two columns of one name. Rename or drop one.")
    return frame


def refuse_text_options(name: str, *options: Any) -> None:
    if any(option is not None for option in options):
        raise InputError(
            f"{name} holds Parquet, to which --encoding, --sheet and --header do not apply. Leave them out."
        )


def _without_totals(frame: pd.DataFrame) -> pd.DataFrame:
    """A last row that is labelled as a total, and that some column adds up to, is no sample."""
    if len(frame) < 3 or not any(_TOTAL.fullmatch(fold(cell)) for cell in frame.iloc[-1]):
        return frame
    for _, cells in frame.items():
        values = parse_numbers(cells)[0]
        if values[-1] and np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-3):
            warn("total-row", f"{frame.attrs['source']}, row {frame.index[-1]} holds totals, so it was left out.")
            return frame.iloc[:-1]
    return frame


def target_cells(source: Source, name: str | None) -> pd.Series:
    if isinstance(source, SparseRows):
        return source.targets
    if name is None:
        choices = listing(source.columns, most=40)
        if not source.attrs.get("header", True):
            first = [f"{column} ({cell})" for column, cell in source.iloc[0].items()]
            choices = f"no header, so its columns are {listing(first[:39] + first[39:][-1:], most=40)}"
        raise InputError(f"Name the column to predict with --target. {source.attrs.get('source', 'It')} has {choices}.")
    return source[find_column(source, name)]


def named_columns(source: Source, names: Sequence[str]) -> list[str]:
    """The table's spellings of `names`, each of which may list several with commas."""
    if isinstance(source, SparseRows):
        return []
    parts = [[name] if name in source.columns else name.split(",") for name in map(str, names)]
    return [find_column(source, part) for listed in parts for part in listed]


def infer_schema(source: Source, target: Column, options: ColumnOptions) -> tuple[Schema, Any]:
    """The schema, and the inputs as read under it."""
    if isinstance(source, SparseRows):
        if any(vars(options).values()):
            raise InputError("A libsvm file has no named columns, and its target comes first. Leave out column flags.")
        return Schema([], target, sparse_width=source.matrix.shape[1]), source.matrix
    roles = {role: find_column(source, name) for role, name in options.roles.items()}
    drop, keep, categorical = (
        named_columns(source, names) for names in (options.drop, options.keep, options.categorical)
    )
    references = {find_column(source, name): level for name, level in options.reference.items()}
    ignored = {name: f"--{role}" for role, name in roles.items() if name not in keep} | dict.fromkeys(drop, "--drop")
    if target.name in (*roles.values(), *drop, *references):
        raise InputError(f"{target.name!r} is the target, so it can have no other role. Name another column.")
    for name in ignored.keys() & {*keep, *categorical, *references}:
        raise InputError(f"{ignored[name]} takes {name!r} out of the inputs, so no other flag can apply to it.")

    features, inputs = [], {}
    for name in source.columns.drop([target.name, *ignored]):
        cells = source[name]
        column = as_category(cells) if name in categorical else infer_column(cells)
        column = with_reference(column, references[name]) if name in references else column
        values = pd.Series(column.read(cells), source.index)
        values.attrs = source.attrs
        if values.isna().all():
            ignored[name] = "empty"
        elif name not in (*keep, *categorical) and identifies_rows(column, values):
            ignored[name] = "an id"
            message = f"{name!r} is an id or free text, different in nearly every row, so it was left out"
            warn("id-column", f"{message}. To use it, name it in --keep.", column=name)
        else:
            features.append(column)
            inputs[name] = values.array
    if not features:
        raise InputError(
            f"{source.attrs.get('source', 'The table')} has no column left to predict {target.name!r} from."
        )
    return Schema(features, target, list(source.columns), roles, ignored), pd.DataFrame(inputs, source.index)


def to_dataset(
    source: Source, schema: Schema, *, labelled: bool, training_inputs: Any = None, part_of_more: bool = False
) -> Dataset:
    """Rows without a target are left out. Only the training file, whose inputs are given, needs --group and --time.

    A batch that is `part_of_more` may well hold no target, or no known class.
    """
    if isinstance(source, SparseRows) != (schema.sparse_width is not None):
        wanted = "a table with columns" if schema.sparse_width is None else "a libsvm file"
        raise InputError(f"The model was trained on {wanted}, so give it one.")
    if isinstance(source, SparseRows):
        dataset = Dataset(_as_wide(source.matrix, schema.sparse_width or 0), source.targets.index.to_numpy())
        return _with_targets(dataset, source.targets, schema.target) if labelled else dataset
    if not source.attrs.get("header", True):
        names = schema.names_for(source.shape[1], source.attrs.get("source", "The table"))
        source = source.set_axis(names, axis=1)
    inputs = training_inputs
    if inputs is None:
        read = {column.name: column.read(source[find_column(source, column.name)]) for column in schema.features}
        inputs = pd.DataFrame(read, source.index)
    ordering = {}
    if training_inputs is not None and "group" in schema.roles:
        ordering["groups"] = _groups(source[schema.roles["group"]])
    if training_inputs is not None and "time" in schema.roles:
        ordering["times"] = _times(source[schema.roles["time"]])
    dataset = Dataset(inputs, source.index.to_numpy(), extras=_extras(source, schema, labelled), **ordering)
    if not labelled:
        return dataset
    return _with_targets(dataset, source[find_column(source, schema.target.name)], schema.target, part_of_more)


def _extras(source: pd.DataFrame, schema: Schema, labelled: bool) -> dict[str, np.ndarray]:
    extras: dict[str, np.ndarray] = {}
    for role in ("exposure", "offset", *["weight"] * labelled):
        if role not in schema.roles:
            continue
        try:
            cells = source[find_column(source, schema.roles[role])]
        except InputError:
            if labelled or role != "exposure":
                raise
            warn("no-exposure", f"There is no column {schema.roles[role]!r}, so predictions are for an exposure of 1.")
            continue
        values = to_numbers(cells, allow_missing=False)
        bad = values <= 0 if role == "exposure" else (values < 0) & (role == "weight")
        if bad.any():
            problem = "must be more than zero as an exposure" if role == "exposure" else "must not be negative"
            raise cell_error(cells, int(bad.argmax()), f"{problem}. Correct the cell or remove the row.")
        if role == "weight":
            extras["sample_weight"] = values
        else:
            extras["offset"] = extras.get("offset", 0) + (np.log(values) if role == "exposure" else values)
    return extras


def _with_targets(dataset: Dataset, cells: pd.Series, target: Column, part_of_more: bool = False) -> Dataset:
    classifies = target.kind == "category"
    targets = np.asarray(read_classes(cells, target.levels), object) if classifies else target.read(cells)
    known = ~pd.isna(targets)
    if not known.any() and not part_of_more:
        raise cell_error(cells, 0, "is no target, and nor has any other row one. Give labelled data.")
    if classifies and not part_of_more and not set(pd.unique(targets[known])) & set(target.levels):
        raise cell_error(cells, int(known.argmax()), f"is none of the training classes ({listing(target.levels)}).")
    dataset = replace(dataset, targets=targets)
    if known.all():
        return dataset
    count, first = int((~known).sum()), cells.index[known.argmin()]
    message = f"{target.name!r} is missing in {count:,} of the rows, first in row {first}. They were left out."
    warn("missing-target", message, count=count)
    return dataset.take(np.flatnonzero(known))


def _as_wide(matrix: sparse.csr_array, width: int) -> sparse.csr_array:
    if count := int(np.count_nonzero(matrix.indices >= width)):
        warn(
            "unseen-level", f"{count:,} values have an index that training did not see; they are ignored.", count=count
        )
    if matrix.shape[1] != width:
        matrix = matrix.copy()
        matrix.resize(matrix.shape[0], width)
    return matrix


def _groups(cells: pd.Series) -> np.ndarray:
    codes = to_labels(cells).codes
    if (codes < 0).any():
        raise cell_error(cells, int(codes.argmin()), "names no group. Fill the cell or remove the row.")
    return codes


def _times(cells: pd.Series) -> np.ndarray:
    dated = cells.dtype.kind == "M" or date_format(cells)
    return to_dates(cells, allow_missing=False) if dated else to_numbers(cells, allow_missing=False)
