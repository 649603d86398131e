"""A DataFrame as the sparse matrix that a factorisation machine sees.

A machine is linear in each column, so it cannot bend a number or treat one as a code. Each number therefore comes
twice: standardised, and as the level of the band that it falls in.
"""

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype, is_numeric_dtype
from scipy import sparse

from thetakit.core.state import Tree
from thetakit.linear.encoding import Encoder, one_hot

# A column with this few values gets a band for each; any other is cut at quantiles.
_MOST_VALUES = 256
_MOST_QUANTILES = 32
_ROWS_A_VALUE, _ROWS_A_QUANTILE = 20, 100


def is_table(X: object) -> bool:
    """A frame of numbers without column names is only an array."""
    return isinstance(X, pd.DataFrame) and not (is_integer_dtype(X.columns) and all(map(is_numeric_dtype, X.dtypes)))


def fit_encoding(frame: pd.DataFrame) -> tuple[Tree, sparse.csr_array]:
    """The rules as arrays plus JSON, and the frame under them."""
    encoder = Encoder.fit(frame)
    matrix = encoder.matrix(frame, quiet=True)
    edges = [_edges(column) for column in matrix[:, : len(encoder.numeric)].toarray().T]
    return {"columns": encoder.state(), "edges": edges}, _with_bands(matrix, edges)


def encoded(frame: pd.DataFrame, encoding: Tree, *, quiet: bool) -> sparse.csr_array:
    return _with_bands(Encoder.from_state(encoding["columns"]).matrix(frame, quiet=quiet), encoding["edges"])


def _edges(column: np.ndarray) -> np.ndarray:
    """Where the bands meet: halfway between values, so that rounding cannot move a value across."""
    values = np.unique(column)
    halfway = (values[:-1].astype(float) + values[1:]) / 2
    if len(values) <= 2:
        return halfway[:0]
    if len(values) <= min(_MOST_VALUES, len(column) // _ROWS_A_VALUE):
        return halfway
    bands = min(_MOST_QUANTILES, len(column) // _ROWS_A_QUANTILE)
    cuts = np.quantile(column, np.linspace(0, 1, bands + 1)[1:-1], method="lower")
    return halfway[np.unique(np.searchsorted(values, cuts).clip(max=len(halfway) - 1))]


def _with_bands(matrix: sparse.csr_array, edges: list[np.ndarray]) -> sparse.csr_array:
    banded = [at for at, own in enumerate(edges) if len(own)]
    if not banded:
        return matrix
    numbers = matrix[:, banded].toarray().T
    codes = np.array([np.searchsorted(edges[at], column) for at, column in zip(banded, numbers, strict=True)])
    return sparse.hstack([matrix, one_hot(codes, [len(edges[at]) + 1 for at in banded])], "csr", np.float32)
