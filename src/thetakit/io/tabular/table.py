"""A table's cells, its schema, and its cells as a Dataset under a schema."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from thetakit.core.errors import InputError
from thetakit.data.schema import Schema
from thetakit.io.options import TABLE_OPTIONS, ReadOptions
from thetakit.io.tabular._table_dataset import labelled_cells, needed_columns, to_dataset, unseen_levels, whole_rows
from thetakit.io.tabular._table_schema import ColumnOptions, infer_schema, named_columns, target_cells
from thetakit.io.tabular.batches import cell_batches
from thetakit.io.tabular.cells import cells_of, open_bytes, read_cells, source_name
from thetakit.io.tabular.libsvm import Source, SparseRows, is_libsvm, read_libsvm

__all__ = [
    "ColumnOptions",
    "Source",
    "batches_like",
    "infer_schema",
    "labelled_cells",
    "named_columns",
    "needed_columns",
    "read_like",
    "read_table",
    "target_cells",
    "to_dataset",
    "unseen_levels",
    "whole_rows",
]


def read_table(data: object, options: ReadOptions, *, empty_rows: bool = False) -> Source:
    """`data` is a path, "-", a DataFrame, an array or a sparse matrix."""
    options.refuse_all_but(TABLE_OPTIONS, "a table")
    if isinstance(data, pd.DataFrame) or (isinstance(data, str | os.PathLike) and Path(data).is_dir()):
        return read_cells(data, options)
    if isinstance(data, str | os.PathLike):
        with open_bytes(data) as stream:
            if options.sheet is not None or options.header is not None or not is_libsvm(stream.peek(4096)[:4096]):
                return cells_of(stream, source_name(data), options, empty_rows=empty_rows)
            options.refuse_all_but((), "a libsvm file")
            return read_libsvm(stream, source_name(data))
    if sparse.issparse(data):
        options.refuse_all_but((), "a sparse matrix")
        matrix = sparse.csr_array(data)
        return SparseRows(matrix, pd.Series(np.nan, range(matrix.shape[0]), name="target"), from_file=False)
    try:
        frame = pd.DataFrame(data) if np.ndim(cast(ArrayLike, data)) == 2 else None
    except ValueError:
        frame = None
    if frame is None or frame.empty:
        raise InputError("Give the path of a table, a DataFrame, or an array with one row a sample.")
    cells = read_cells(frame, options)
    cells.attrs["header"] = False
    return cells


def read_like(data: object, schema: Schema, options: ReadOptions) -> Source:
    """Another file for the model that `schema` belongs to: test rows, or rows to predict."""
    return read_table(data, _as_in_training(data, schema, options))


def batches_like(data: object, schema: Schema, options: ReadOptions) -> Iterator[Source]:
    """The rows to predict, empty ones too, in parts that take constant memory. A DataFrame is one part."""
    options = _as_in_training(data, schema, options)
    options.refuse_all_but(TABLE_OPTIONS, "a table")
    yield from cell_batches(data, options) or [read_table(data, options, empty_rows=True)]


def _as_in_training(data: object, schema: Schema, options: ReadOptions) -> ReadOptions:
    is_file = isinstance(data, str | os.PathLike) and not Path(data).is_dir()
    header = schema.header if is_file and options.header is None else options.header
    return replace(options, header=header)
